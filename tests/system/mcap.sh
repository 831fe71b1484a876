#!/usr/bin/env bash
# Has the reference MCAP reader read what each of our writers makes. Needs Python with mcap. Usage: mcap.sh [BINARIES]
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

start_agent --black-box 1MiB
server=$!
start_recording "$work/recorded.mcap"
"${agent[@]}" run --trace off --output "$work/run.mcap" -- sleep 1 2>/dev/null
stop_recording
"$bin/tegralens" pull "$("${agent[@]}" ticket)" --output "$work/pulled.mcap"
kill -TERM "$server"
wait "$server"
python3 "$repository/tests/system/programs/mcap_reader.py" "$work"/*.mcap "$work"/state/black-box/* \
    "$repository"/tests/data/golden/1/{recording.mcap,black-box/*} "$repository/gui/assets/demo.mcap"
