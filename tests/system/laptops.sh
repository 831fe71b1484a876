#!/usr/bin/env bash
# The app passes `cargo check` for macOS and Windows, without a warning. Nothing is linked or run. Needs zig.
# shellcheck source=deploy/cross.sh
source "$(dirname "$0")/../../deploy/cross.sh"

for target in aarch64-apple-darwin x86_64-pc-windows-gnu; do
    output=$(cross check $target --quiet -p tegralens 2>&1) || fail "$output"
    ! grep -A 12 '^warning' <<<"$output" || fail "there are warnings for $target"
    echo "ok $target"
done
