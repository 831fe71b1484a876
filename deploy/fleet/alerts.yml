# Prometheus alert rules for boards that are scraped by a job named tegralens.
groups:
  - name: tegralens
    rules:
      - alert: TegralensAgentDown
        expr: up{job="tegralens"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: When it is back, `tegralens pull` fetches its last moments from the black box.

      - alert: TegralensMemoryLow
        expr: tegralens_memory_available_bytes / tegralens_memory_size_bytes < 0.05
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its memory left"
          description: The GPU shares that memory, so a CUDA allocation may fail next. See who holds it in the dashboard.

      - alert: TegralensMemoryRunningOut
        # Not in an agent's first hour, in which programs load their models.
        expr: >-
          predict_linear(tegralens_memory_available_bytes[1h], 4 * 3600) < 0
          and tegralens_memory_available_bytes / tegralens_memory_size_bytes < 0.3
          and tegralens_memory_available_bytes offset 1h
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will run out of memory within 4 hours"
          description: Its available memory has been falling steadily, as with a leak.

      - alert: TegralensOutOfMemoryKill
        expr: increase(tegralens_events_total{kind="oom_kill"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Linux has killed a process on {{ $labels.instance }} for lack of memory"
          description: "`tegralens pull BOARD --since 1h --output oom.mcap` shows which, and who held the memory."

      - alert: TegralensAllocationFailed
        expr: increase(tegralens_events_total{kind="allocation_failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An allocation has failed on {{ $labels.instance }}"
          description: The black box has the event, with its size and its program.

      - alert: TegralensGpuFault
        expr: increase(tegralens_events_total{kind="gpu_fault"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The GPU's driver has reported an error on {{ $labels.instance }}"
          description: The black box has the driver's line, and the kernels of a traced program before it.

      - alert: TegralensThrottling
        expr: tegralens_throttle_active_devices > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Heat holds down the clocks of {{ $labels.instance }}"
          description: Check its fan and its airflow, or choose a lower power mode.

      - alert: TegralensNearThrottlePoint
        expr: tegralens_throttle_point_celsius - tegralens_temperature_celsius < 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Zone {{ $labels.zone }} of {{ $labels.instance }} is within 5 °C of throttling"
          description: Check its fan and its airflow, or choose a lower power mode.

      - alert: TegralensOverCurrent
        expr: increase(tegralens_over_current_events_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been slowed down for drawing too much current"
          description: Check its power supply, or choose a lower power mode.

      - alert: TegralensBlackBoxPaused
        expr: >-
          tegralens_events_total{kind="black_box_paused"}
          > ignoring (kind) tegralens_events_total{kind="black_box_resumed"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The black box of {{ $labels.instance }} is not writing"
          description: Usually the disk is full. `journalctl -u tegralens-agent` on the board gives the reason.

      # The rules from here on need a watcher.
      - alert: TegralensFinding
        expr: tegralens_open_findings > 0
        labels: {severity: '{{ if eq $labels.severity "failure" }}critical{{ else }}warning{{ end }}'}
        annotations:
          summary: "{{ $labels.instance }} has a {{ $labels.kind }} {{ $labels.program }}"
          description: "`tegralens pull BOARD --incidents --output DIR` fetches its page and its recording."

      - alert: TegralensDroppingFrames
        expr: >-
          rate(tegralens_loop_dropped_frames_total[5m])
          > 0.01 * rate(tegralens_loop_frames_total[5m])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Loop {{ $labels.loop }} of {{ $labels.program }} on {{ $labels.instance }} drops over 1% of its frames"
          description: Its incident says why.

      - alert: TegralensWatcherDown
        expr: tegralens_watch_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The watcher of {{ $labels.instance }} has stopped"
          description: "`journalctl -u tegralens-watch` on the board gives the reason."

      - alert: TegralensIncidentsUnseen
        expr: >-
          tegralens_incidents_unsaved > 0
          or increase(tegralens_incidents_lost_total[1h]) > 0
          or increase(tegralens_alerts_undelivered_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The watcher of {{ $labels.instance }} cannot save or tell its incidents"
          description: Usually the disk is full or the webhook is dead. The page Incidents of `tegralens top` says which.
