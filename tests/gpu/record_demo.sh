#!/usr/bin/env bash
# Records what `tegralens demo` replays; copy the result to gui/assets/demo.mcap. Needs what check.sh needs.
# Usage: record_demo.sh [BINARIES [OUTPUT]]
here=$(dirname "$0")
# shellcheck source=tests/common.sh
source "$here/../common.sh" "${1:-$here/../../target/release}"
out=${2:-$repository/target/gpu}
mkdir -p "$out"

# The agent sees this machine's memory and cores, itself and the workload, but no host name, boot id or other process.
mkdir -p "$work/root/proc/device-tree" "$work/root/etc"
ln -s /proc/meminfo /proc/stat "$work/root/proc"
echo "ResNet-50" >"$work/root/etc/hostname"
nvidia-smi --query-gpu=name --format=csv,noheader --id=0 >"$work/root/proc/device-tree/model"
agent+=(--root "$work/root")
start_agent
ln -s "/proc/$!" "$work/root/proc"

"${agent[@]}" run -- python3 "$here/resnet50.py" demo >"$work/ready" &
workload=$!
ln -s "/proc/$workload" "$work/root/proc"
wait_until test -s "$work/ready"
start_recording "$out/demo.mcap"
wait "$workload"
stop_recording
