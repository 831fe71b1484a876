#!/usr/bin/env bash
# Has the reference MCAP reader read what each of our writers makes, and reads what the reference writer makes of that.
# Needs jq, and Python with mcap. Usage: mcap.sh [BINARIES]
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
python3 "$repository/tests/system/programs/mcap_reader.py" --in-time-order "$work"/*.mcap "$work"/state/black-box/*
# In the files of release 0.1.0, a message's time can fall.
python3 "$repository/tests/system/programs/mcap_reader.py" \
    "$repository"/tests/data/golden/1/{recording.mcap,black-box/*} "$repository/gui/assets/demo.mcap"

summary() { "$bin/tegralens" report "$1" --json | jq -c '[.complete, .warnings, .metrics]'; }
for options in "lz4 crc" "lz4 no-crc" "zstd no-crc" "none no-crc"; do
    read -r compression checksums <<<"$options"
    python3 "$repository/tests/system/programs/mcap_rewriter.py" "$repository/gui/assets/demo.mcap" "$work/rewritten" "$compression" "$checksums"
    expect "a file that was rewritten with $options reads the same" \
        "$(summary "$work/rewritten" | md5sum)" "$(summary "$repository/gui/assets/demo.mcap" | md5sum)"
done
