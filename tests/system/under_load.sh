#!/usr/bin/env bash
# Runs the README's tests beside busy loops, to find those that depend on the machine's speed.
# Usage: under_load.sh [LOOPS_PER_CORE [ARGUMENT OF CARGO TEST…]]
set -euo pipefail
cd "$(dirname "$0")/../.."
cargo test --workspace --no-run
cargo build --workspace --bins
trap 'jobs -p | xargs -r kill' EXIT
for _ in $(seq $((${1:-4} * $(nproc)))); do
    while :; do :; done &
done
cargo test --workspace --no-fail-fast "${@:2}"
