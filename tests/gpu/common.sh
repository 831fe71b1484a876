# shellcheck shell=bash
# Sourced by the GPU scripts, which take the directory of the release binaries and one for their output.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
bin=$(realpath "${1:-$here/../../target/release}")
out=$(realpath -m "${2:-$here/../../target/gpu}")
work=$(mktemp -d)
mkdir -p "$out"
export TEGRALENS_CONFIG_DIR=$work/config
agent=("$bin/tegralens-agent" --state-dir "$work/state")
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT

wait_until() {
    for _ in $(seq 100); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    echo "gave up waiting for: $*" >&2
    return 1
}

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
