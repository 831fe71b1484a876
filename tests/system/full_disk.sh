#!/usr/bin/env bash
# Fills a real, small file system under a recorder, the black box and a watcher. Needs user namespaces.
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
"$bin/tegralens" watch "$("${agent[@]}" ticket)" --output "$work/state/incidents" --max peak_board_memory=1MiB --exec "cat >'$work/alert'" &
wait_until grep "It is not saved yet.*No space left\|It is not saved yet.*no storage space" "$work/alert"
pull_incidents() { "$bin/tegralens" pull "$("${agent[@]}" ticket)" --incidents --output "$work/incidents" 2>&1 | grep "$1"; }
wait_until pull_incidents "Not saved: 1.*peak_board_memory"
rm "$work/state/filler"
wait_until pull_incidents "over_budget  peak_board_memory"
wait_until ls "$work"/state/incidents/*.mcap
wait_until grep "The black box writes again" "$work/agent.log"
"$bin/tegralens" pull "$("${agent[@]}" ticket)" --output "$work/pulled.mcap"
"$bin/tegralens" report --json "$work/pulled.mcap" >"$work/report"
grep -F '"kind": "black_box_paused"' "$work/report"
grep -F '"readings": 0' "$work/report"
