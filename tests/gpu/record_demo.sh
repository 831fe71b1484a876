#!/usr/bin/env bash
# Records what `tegralens demo` replays; copy the result to gui/assets/demo.mcap. Needs what check.py needs.
# Usage: record_demo.sh [BINARIES [OUTPUT]]
here=$(dirname "$0")
# shellcheck source=tests/system/lib/common.sh
source "$here/../system/lib/common.sh" "${1:-$here/../../target/release}"
out=${2:-$repository/target/gpu}
mkdir -p "$out"

# The agent sees this machine's memory and cores and the workload, but no host name, boot id, user or other process.
mkdir -p "$work/root/proc/device-tree" "$work/root/etc"
ln -s /proc/meminfo /proc/stat /proc/buddyinfo "$work/root/proc"
echo "ResNet-50" >"$work/root/etc/hostname"
nvidia-smi --query-gpu=name --format=csv,noheader --id=0 >"$work/root/proc/device-tree/model"
agent+=(--root "$work/root")
start_agent

mapfile -t variables < <("${agent[@]}" env --trace kernels --nvtx)
(cd "$here/workloads" && exec env "${variables[@]}" python3 resnet50.py demo >"$work/ready") &
workload=$!
mkdir "$work/root/proc/$workload"
ln -s "/proc/$workload"/{stat,status,cmdline} "$work/root/proc/$workload"
wait_until test -s "$work/ready"
start_recording "$out/demo.mcap"
wait "$workload"
stop_recording
