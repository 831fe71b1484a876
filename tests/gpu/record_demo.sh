#!/usr/bin/env bash
# Records what `tegralens demo` opens; copy the result to gui/assets/demo.mcap. Needs what check.py needs.
# Usage: record_demo.sh [BINARIES [OUTPUT]]
here=$(dirname "$0")
# shellcheck source=tests/system/lib/common.sh
source "$here/../system/lib/common.sh" "${1:-$here/../../target/release}"
out=${2:-$repository/target/gpu}
mkdir -p "$out"

# The agent sees this machine's memory and cores and the workload, but no host name, boot id, user or other process.
mkdir -p "$work/root/proc/device-tree" "$work/root/etc"
ln -s /proc/meminfo /proc/stat /proc/buddyinfo "$work/root/proc"
echo "robot" >"$work/root/etc/hostname"
nvidia-smi --query-gpu=name --format=csv,noheader --id=0 >"$work/root/proc/device-tree/model"
agent+=(--root "$work/root")
start_agent

mapfile -t variables < <("${agent[@]}" env --trace kernels --nvtx --cpu)
# A relative path keeps this machine's folders out of the recording.
cp "$here/workloads/robot.py" "$work"
(cd "$work" && exec env "${variables[@]}" python3 robot.py perception start >perception.log) &
perception=$!
(cd "$work" && exec python3 robot.py map_update start >map_update.log) &
rival=$!
for pid in "$perception" "$rival"; do
    mkdir "$work/root/proc/$pid"
    ln -s "/proc/$pid"/{stat,status,cmdline} "$work/root/proc/$pid"
done
wait_until test -s "$work/perception.log" -a -s "$work/map_update.log"
# The loading must have left the readings, and the recording begins with idle seconds for the energy above idle.
sleep 8
start_recording "$out/demo.mcap"
sleep 2
touch "$work/start"
wait "$perception" "$rival"
stop_recording
