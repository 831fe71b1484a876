# shellcheck shell=bash
# Sourced by the scripts that run the real binaries. Their first argument is the directory of those binaries.
set -euo pipefail
repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
bin=$(realpath -m "${1:-$repository/target/debug}")
work=$(mktemp -d)
export TEGRALENS_CONFIG_DIR=$work/config TEGRALENS_RUNTIME_DIR=$work/run
agent=("$bin/tegralens-agent" --state-dir "$work/state")
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT

wait_until() {
    for _ in $(seq 600); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    echo "gave up waiting for: $*" >&2
    return 1
}

# shellcheck disable=SC2120 # Its flags are optional.
start_agent() {
    "${agent[@]}" serve --listen 127.0.0.1:0 "$@" &
    wait_until "${agent[@]}" ticket
}

start_recording() {
    rm -f "$1"
    "$bin/tegralens" record "$("${agent[@]}" ticket)" --output "$1" &
    recorder=$!
    wait_until test -s "$1"
}

stop_recording() {
    sleep 1
    kill -TERM "$recorder"
    wait "$recorder"
}

# Builds the stand-ins for a CUDA program with the compiler $1, traces it (through the emulator $2, if given), and
# expects its kernels in the report.
trace_mock_program() {
    "$1" -shared -fPIC -pthread -o "$work/libcupti.so" "$repository/tests/mocks/cupti.c"
    "$1" -pthread -o "$work/program" "$repository/tests/mocks/cuda_program.c" -L"$work" -lcupti -ldl -Wl,-rpath,"$work"
    start_agent
    start_recording "$work/run.mcap"
    echo "kernel _Z5knownv 1234 500" | "${agent[@]}" run -- "${@:2}" "$work/program" >/dev/null
    stop_recording
    "$bin/tegralens" report "$work/run.mcap" >"$work/report"
    grep -E '^memory\.used ' "$work/report"
    grep -E ' 1234 .* known\(\)$' "$work/report"
}
