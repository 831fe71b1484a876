#!/usr/bin/env bash
# Records what `tegralens demo` replays; copy the result to gui/assets/demo.mcap. Needs what check.sh needs.
# Usage: record_demo.sh [BINARIES [OUTPUT]]
# shellcheck source=tests/gpu/common.sh
source "$(dirname "$0")/common.sh"

# The agent sees this machine's memory and cores, itself and the workload, but no host name, boot id or other process.
mkdir -p "$work/root/proc/device-tree" "$work/root/etc"
ln -s /proc/meminfo /proc/stat "$work/root/proc"
echo "ResNet-50" >"$work/root/etc/hostname"
nvidia-smi --query-gpu=name --format=csv,noheader --id=0 >"$work/root/proc/device-tree/model"
start_agent --root "$work/root"
ln -s "/proc/$!" "$work/root/proc"

# Once before, so that the recording is not of a cold disk.
python3 -c "import torchvision"
start_recording "$out/demo.mcap"
"${agent[@]}" run -- python3 "$here/resnet50.py" demo &
ln -s "/proc/$!" "$work/root/proc"
wait $!
stop_recording
