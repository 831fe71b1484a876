#!/usr/bin/env bash
# Opens the real window under Xvfb on each kind of source, in each view and theme, and drives it with real keys against a
# real agent. The pictures stay in target/screenshots. Needs Xvfb, Mesa, xdotool and ImageMagick. Usage: window.sh [BINARIES]
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
pictures=$repository/target/screenshots
mkdir -p "$pictures" "$TEGRALENS_CONFIG_DIR"
echo '{"format": 1, "window_size": [1280, 720]}' >"$TEGRALENS_CONFIG_DIR/window.json"

# Large, so that the pointer in its middle is beside the window.
Xvfb -displayfd 3 -noreset -screen 0 5400x3000x24 3>"$work/display" 2>/dev/null &
wait_until test -s "$work/display"
DISPLAY=:$(<"$work/display")
export DISPLAY
unset WAYLAND_DISPLAY

# The picture $1 must have the colour $2, which only that view draws.
expect_colour() {
    convert "$1" -format %c histogram:info:"$work/colours"
    grep -qi "#$2" "$work/colours" || { echo "$1 lacks the colour $2" >&2; return 1; }
    echo "ok $1"
}

shoot() {
    local picture=$pictures/$1.png colour=$2
    shift 2
    timeout 120 "$bin/tegralens" "$@" --screenshot "$picture" --force
    expect_colour "$picture" "$colour"
}

button=262A32 memory=6CC4F5 gpu=1FB88C
shoot start $button
shoot local $memory local
shoot demo $gpu demo
shoot recording $gpu "$repository/gui/assets/demo.mcap"
shoot log $gpu "$repository/tests/data/tegrastats/orin.log"
WINIT_X11_SCALE_FACTOR=2 shoot hidpi $gpu "$repository/tests/data/fixtures/jax.mcap" --view kernels
[[ $(identify -format %wx%h "$pictures/hidpi.png") == 2560x1440 ]]

(cd "$repository" && cargo build --quiet --workspace --examples)
mkfifo "$work/input"
"$repository/target/debug/examples/busy-orin" <"$work/input" >"$work/ticket" &
exec 4>"$work/input"
wait_until test -s "$work/ticket"
ticket=$(<"$work/ticket")
for case in overview,dark,$gpu memory,dark,4A6FF0 kernels,dark,$gpu power,dark,D9531E \
    overview,light,009470 memory,light,2141B0 kernels,light,009470 power,light,B83C00; do
    IFS=, read -r view theme colour <<<"$case"
    shoot "orin-$view-$theme" "$colour" "$ticket" --view "$view" --theme "$theme"
done

# Without a session bus and zenity the window asks for a typed path, which the keys can give.
(cd "$work" && PATH=/nowhere DBUS_SESSION_BUS_ADDRESS=unix:path=/nowhere exec "$bin/tegralens" orin-01 4>&-) &
window=$!
timeout 60 xdotool search --sync --onlyvisible --name '^tegralens$' windowmove 0 0 windowfocus --sync
press() { xdotool "$@" && sleep 2; }
sleep 3
press mousemove 500 260
press key n
press type "from the keyboard"
press key Return
press key ctrl+s
press key Return
wait_until compgen -G "$work/orin-01-*.mcap"
"$bin/tegralens" report "$work"/orin-01-*.mcap | grep "from the keyboard"
kill "$window"
exec 4>&-
wait %2
