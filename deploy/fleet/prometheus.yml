# A start for a Prometheus of its own. Each board needs `tegralens deploy USER@HOST --set prometheus=7470`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: tegralens
    static_configs:
      - targets: ["orin-01:7470", "orin-02:7470"]
