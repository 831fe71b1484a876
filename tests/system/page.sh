#!/usr/bin/env bash
# Opens exported pages in a real browser: they load nothing, run nothing, draw their charts and print with their
# evidence. The pictures stay in target/screenshots. Needs Chromium, pdftotext and ImageMagick. Usage: page.sh [BINARIES]
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
pictures=$repository/target/screenshots
mkdir -p "$pictures" "$work/site"
export TZ=UTC

"$bin/tegralens" export "$repository/gui/assets/demo.mcap" --format html --output "$work/site/demo.html"
hostile='<img src=leak onerror="document.title=1"><link rel=stylesheet href=leak>.mcap'
cp "$repository/tests/data/fixtures/layers/tensorrt.mcap" "$work/$hostile"
"$bin/tegralens" compare "$work/$hostile" "$repository/tests/data/fixtures/layers/tensorrt_slower.mcap" \
    --output "$work/site/compare.html" >/dev/null

python3 -u -m http.server 0 --bind 127.0.0.1 --directory "$work/site" >"$work/port" 2>"$work/requests" &
wait_until grep port "$work/port"
site=http://127.0.0.1:$(grep -oP 'port \K\d+' "$work/port")

browse() {
    local flags=(--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync --no-proxy-server --user-data-dir="$work/profile"
        --host-resolver-rules="MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    # Chromium does not start as root with its sandbox.
    ((EUID > 0)) || flags+=(--no-sandbox)
    timeout 120 "${CHROMIUM:-chromium}" "${flags[@]}" "$@" 2>/dev/null
}

for page in demo compare; do
    browse --window-size=1000,2000 --screenshot="$pictures/page-$page.png" "$site/$page.html"
done
expect "only the pages are asked for" "$(grep -oP 'GET \S+' "$work/requests" | sort -u | xargs)" "GET /compare.html GET /demo.html"
convert "$pictures/page-demo.png" -format %c histogram:info:"$work/colours"
expect "the charts have their usual frames" "$(grep -ci '#7FB0D8' "$work/colours")" 1

browse --dump-dom "$site/compare.html" >"$work/dom"
expect "a name makes no element" "$(grep -c '<img\|<link rel="stylesheet' "$work/dom" || true)" 0
expect "it is in the title as text" "$(grep -c '<title>.*&lt;img src=leak' "$work/dom")" 1

browse --no-pdf-header-footer --print-to-pdf="$pictures/page-demo.pdf" "$site/demo.html"
pdftotext -layout "$pictures/page-demo.pdf" "$work/printed"
for text in "took the GPU" "Longest gap within it" "layer4" "The board's settings"; do
    expect "the print has \"$text\"" "$(grep -c -m 1 "$text" "$work/printed")" 1
done
