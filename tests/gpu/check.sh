#!/usr/bin/env bash
# The main job on a real NVIDIA GPU. Needs PyTorch with torchvision, and `cargo build --release --workspace`.
# Usage: check.sh [BINARIES [OUTPUT]]
here=$(dirname "$0")
# shellcheck source=tests/common.sh
source "$here/../common.sh" "${1:-$here/../../target/release}"
out=${2:-$repository/target/gpu}
mkdir -p "$out"

nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
start_agent
start_recording "$out/gpu.mcap"
"${agent[@]}" run -- python3 "$here/resnet50.py" plain >"$work/resnet50.json"
"${agent[@]}" run -- "$bin/known-launches" >"$work/known.json"
stop_recording

python3 "$here/resnet50.py" profiled >"$out/torch-profiler.json"
"$bin/tegralens" report "$out/gpu.mcap" --json >"$out/report.json"
python3 "$here/verify.py" "$out/report.json" "$work/known.json" "$work/resnet50.json" "$out/torch-profiler.json"
