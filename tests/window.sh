#!/usr/bin/env bash
# Opens the real window under Xvfb on each kind of source, and leaves the pictures in target/screenshots.
# Needs xvfb-run, Mesa and ImageMagick. Usage: window.sh [BINARIES]
# shellcheck source=tests/common.sh
source "$(dirname "$0")/common.sh"
pictures=$repository/target/screenshots
mkdir -p "$pictures"

# The picture must have the colour $2, which only that view draws.
shoot() {
    local picture=$pictures/$1.png colour=$2
    shift 2
    rm -f "$picture"
    timeout 120 xvfb-run -a -s '-screen 0 1400x900x24' "$bin/tegralens" "$@" --screenshot "$picture"
    convert "$picture" -format %c histogram:info:"$work/colours"
    grep -qi "#$colour" "$work/colours" || { echo "$picture lacks the colour $colour" >&2; return 1; }
    echo "ok $picture"
}

button=262A33 memory=56B4E9 gpu=1FC092 cpu=E69F00 shared_memory=9D9BF5
shoot start $button
shoot local $memory local
shoot demo $gpu demo
shoot recording $gpu "$repository/gui/assets/demo.mcap"
shoot memory $shared_memory local --view memory
shoot power $cpu local --view power
shoot kernels $gpu "$repository/tests/fixtures/jax.mcap" --view kernels
start_agent
shoot live $memory "$("${agent[@]}" ticket)"
