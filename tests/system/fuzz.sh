#!/usr/bin/env bash
# Runs fuzz targets, with overflow checks, from the golden files on. Needs cargo-fuzz, Python and a C++ compiler.
# Corpora and findings go to target/fuzz. Usage: fuzz.sh [SECONDS_EACH [TARGET…]]
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:-300}
targets=("${@:2}")
[[ $# -gt 1 ]] || targets=(frames recording intake tegrastats jtop pytorch nsight)
work=$(realpath -m ../target/fuzz)
# No target runs the probe, so none need be built.
export TEGRALENS_PROBE_FILE=$PWD/system/fuzz.sh
[[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm

mkdir -p "$work"
rm -f "$work/seed.sqlite"
python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript("PRAGMA page_size = 512;" + sys.stdin.read())' \
    "$work/seed.sqlite" <data/cases/nsight-export.sql

for target in "${targets[@]}"; do
    most_bytes=8192
    case $target in
        frames | intake) seeds=(data/golden/1/{frames,label-frames}.bin) ;;
        recording) seeds=(data/golden/1/recording.mcap data/golden/1/black-box/*) ;;
        jtop) seeds=(data/jtop/*.csv) ;;
        pytorch) seeds=(data/cases/pytorch-*.json) ;;
        nsight) seeds=("$work/seed.sqlite") most_bytes=32768 ;;
        *) seeds=(data/tegrastats/*.log) ;;
    esac
    mkdir -p "$work/corpus/$target"
    cp "${seeds[@]}" "$work/corpus/$target"
    # The sanitizers need a nightly compiler, and this code has no unsafe block.
    cargo fuzz run --fuzz-dir fuzz --target-dir "$work" --sanitizer none --codegen-units 16 --debug-assertions --release \
        "$target" "$work/corpus/$target" -- -max_total_time="$seconds" -timeout=5 -max_len=$most_bytes -malloc_limit_mb=128 \
        -artifact_prefix="$work/$target-"
done
