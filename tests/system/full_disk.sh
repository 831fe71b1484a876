#!/usr/bin/env bash
# Fills a real, small file system under a recorder and under the black box. Needs user namespaces.
# Usage: full_disk.sh [BINARIES]
[[ -n ${IN_OWN_MOUNTS:-} ]] || IN_OWN_MOUNTS=1 exec unshare --map-root-user --mount "$0" "$@"
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
mkdir "$work/state"
mount -t tmpfs -o size=4m,mode=755 tegralens "$work/state"
trap 'jobs -p | xargs -r kill; wait; umount "$work/state"; rm -rf "$work"' EXIT

start_agent --black-box 1MiB --rate 100 2>"$work/agent.log"
start_recording "$work/state/run.mcap" 2>"$work/recorder.log"
sleep 2
cat /dev/zero >"$work/state/filler" 2>/dev/null || true
if wait "$recorder"; then exit 1; fi
grep "No space left on device" "$work/recorder.log"
"$bin/tegralens" report "$work/state/run.mcap" | grep '^  memory\.used '

wait_until grep "The black box paused" "$work/agent.log"
rm "$work/state/filler"
wait_until grep "The black box writes again" "$work/agent.log"
"$bin/tegralens" pull "$("${agent[@]}" ticket)" --output "$work/pulled.mcap"
"$bin/tegralens" report --json "$work/pulled.mcap" >"$work/report"
grep -F '"kind": "black_box_paused"' "$work/report"
grep -F '"readings": 0' "$work/report"
