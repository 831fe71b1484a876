# shellcheck shell=bash
# Sourced by the scripts that run the real binaries. Their first argument is the directory of those binaries.
set -euo pipefail
repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../.." && pwd)
bin=$(realpath -m "${1:-$repository/target/debug}")
work=$(mktemp -d)
export TEGRALENS_CONFIG_DIR=$work/config TEGRALENS_RUNTIME_DIR=$work/run
agent=("$bin/tegralens-agent" --state-dir "$work/state")
clean_up() { :; }
trap 'clean_up; jobs -p | xargs -r kill 2>/dev/null || true; wait; rm -rf "$work"' EXIT
set -o errtrace
trap '((BASH_SUBSHELL > 0)) || echo "${BASH_SOURCE[0]}:$LINENO: failed: $BASH_COMMAND" >&2' ERR

# Usage: expect WHAT FOUND WANTED
expect() {
    [[ $2 == "$3" ]] || { printf 'not so: %s\n  found:  %s\n  wanted: %s\n' "$@" >&2 && exit 1; }
    echo "ok $1"
}

# Usage: fails_with PATTERN COMMAND…
fails_with() {
    local output
    if output=$("${@:2}" 2>&1) || ! grep -q -- "$1" <<<"$output"; then
        printf 'no failure with "%s" from: %s\n%s\n' "$1" "${*:2}" "$output" >&2
        exit 1
    fi
    echo "ok $(grep -m 1 -- "$1" <<<"$output")"
}

# Runs a line that starts `top` in a terminal, until that shows a pattern. The words after the line run it elsewhere.
# Usage: top_shows PATTERN LINE [COMMAND…]
top_shows() {
    rm -f "$work/screen"
    # shellcheck disable=SC2094 # It reads the screen while that is written.
    { wait_until grep -qs "$1" "$work/screen"; echo q; } |
        "${@:3}" env TERM=vt100 script --quiet --return --flush -c "$2" /dev/null >"$work/screen"
    grep -q "$1" "$work/screen"
}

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
    "$1" -shared -fPIC -pthread -o "$work/libcupti.so" "$repository/tests/support/mocks/cupti.c"
    "$1" -pthread -o "$work/program" "$repository/tests/support/mocks/cuda_program.c" -L"$work" -lcupti -ldl -Wl,-rpath,"$work"
    start_agent
    start_recording "$work/run.mcap"
    echo "kernel _Z5knownv 1234 500" | "${agent[@]}" run -- "${@:2}" "$work/program" >/dev/null
    stop_recording
    "$bin/tegralens" report "$work/run.mcap" >"$work/report"
    grep -E '^  memory\.used ' "$work/report"
    grep -E ' 1234 .* known$' "$work/report"
}
