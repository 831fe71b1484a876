#!/usr/bin/env bash
# A real Prometheus scrapes three agents on board trees, and answers each query of the dashboard. promtool checks the
# metrics and the rules. Needs prometheus, curl, jq and a C compiler. Usage: prometheus.sh [BINARIES]
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
cd "$work"
unset TEGRALENS_RUNTIME_DIR
fleet=$repository/deploy/fleet targets=()
get() { curl --silent --fail --noproxy '*' "$@"; }

for board in agx-orin-r36 nano-r32 agx-thor-r38; do
    "$bin/unpack-tree" $board $board
    # A load needs counters that move.
    ln -sf /proc/stat $board/proc/stat
    "$bin/tegralens-agent" --root $board --state-dir $board/state serve --listen 127.0.0.1:0 --prometheus 127.0.0.1:0 2>$board.log &
    wait_until grep -q /metrics $board.log
    targets+=("$(grep -o '127[0-9.:]*/metrics' $board.log | cut -d / -f 1)")
done
cc -shared -fPIC -pthread -o libcupti.so "$repository/tests/support/mocks/cupti.c"
cc -pthread -o program "$repository/tests/support/mocks/cuda_program.c" -L. -lcupti -ldl -Wl,-rpath,"$work"
while echo 'kernel a"b\c 100 50000'; do sleep 0.2; done |
    "$bin/tegralens-agent" --state-dir agx-orin-r36/state run -- ./program >/dev/null 2>&1 &

# A watcher with a budget that is always broken, and real recordings of a camera and of a language model for it to see.
TEGRALENS_RUNTIME_DIR=$work/agx-orin-r36/state/run "$bin/tegralens" watch --output incidents --max peak_board_memory=1MiB 2>/dev/null &
replay() { while "$bin/replay-probe" agx-orin-r36/state/run/probe.sock "$repository/tests/data/fixtures/$1.mcap" 2>/dev/null; do :; done; }
replay loops/three_rates &
replay loops/llm &

promtool check config "$fleet/prometheus.yml"
promtool test rules "$repository/tests/data/fixtures/alerts-test.yml"
sed "s/15s/1s/; s|alerts.yml|$fleet/&|; s/targets: .*/targets: [$(IFS=,; echo "${targets[*]}")]/" "$fleet/prometheus.yml" >prometheus.yml
prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:0 2>prometheus.log &
wait_until grep -q 'Listening on' prometheus.log
server=$(grep 'Listening on' prometheus.log | grep -o '127[0-9.:]*' | tail -n 1)
query() { get "$server/api/v1/query" --data-urlencode "query=$1" | jq -r '.data.result[].value[1]'; }
has_data() { [[ -n $(query "$1") ]]; }
gives() { [[ $(query "$1") == "$2" ]]; }

wait_until gives 'count(count_over_time(tegralens_cpu_load_ratio[1m]) > 2)' 3
echo "3,2,900,-;Out of memory: Killed process 77 (infer) total-vm:9kB, anon-rss:8kB, file-rss:0kB, shmem-rss:0kB" >>agx-orin-r36/dev/kmsg
wait_until gives 'ALERTS{alertname="TegralensOutOfMemoryKill", alertstate="firing"}' 1
expect "three boards are scraped, and one alert fires" "$(query 'sum(up)') $(query 'count(ALERTS{alertstate="firing", alertname!="TegralensFinding"})')" "3 1"
wait_until gives 'ALERTS{alertname="TegralensFinding", kind="oom_kill", severity="critical", alertstate="firing"}' 1
expect "each ledger adds up" "$(query 'count(sum by (instance) (tegralens_memory_ledger_bytes) == on (instance) tegralens_memory_size_bytes)')" 3
expect "a kernel's name stays one label" "$(query 'count(tegralens_kernel_executions_total{kernel="a\"b\\c"} > 0)')" 1
for target in "${targets[@]}"; do
    get "$target/metrics" | promtool check metrics
done

# shellcheck disable=SC2016 # They are Grafana's variables.
jq -r '.panels[].targets[]?.expr' "$fleet/dashboard.json" | sed 's/$instance/.*/g; s/$__rate_interval/1m/g; s/$board/'"${targets[0]}/g" >queries
while read -r expression; do
    wait_until has_data "$expression" || { echo "the dashboard gets nothing for: $expression" >&2; exit 1; }
done <queries
echo "ok each of the dashboard's $(wc -l <queries) queries has data"
expect "the rules use only metrics that exist" \
    "$(grep -o 'tegralens_[a-z_]*' "$fleet/alerts.yml" | grep -vwFf <(get "$server/api/v1/label/__name__/values" | jq -r '.data[]'))" ""
