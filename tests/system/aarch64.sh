#!/usr/bin/env bash
# Under qemu and an old glibc, the aarch64 agent out of its tarball streams a Jetson's tree to the native viewer, and its
# probe traces a program. Its tegralens runs there too. Needs deploy/package.sh's files, qemu-user, zig, jq, Debian's libc6-arm64-cross, and in
# TEGRALENS_OLD_GLIBC the root of an aarch64 glibc 2.17.
# Usage: aarch64.sh [BINARIES]
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
cd "$work"
tar -xzf "$repository"/dist/tegralens-agent-*-aarch64-linux.tar.gz --strip-components=1
test -e "${TEGRALENS_OLD_GLIBC:?}/lib64/libc-2.17.so"
printf '#!/bin/sh\nexec python3 -m ziglang cc -target aarch64-linux-gnu.2.17 -O1 "$@"\n' >cc && chmod +x cc
"$bin/unpack-tree" nano-r32 nano

# That old glibc cannot itself be loaded on larger pages.
for system in "4096 $TEGRALENS_OLD_GLIBC" "65536 /usr/aarch64-linux-gnu"; do
    read -r page_bytes glibc <<<"$system"
    # The Nano's core. With SVE and large pages, qemu refuses a copy from the end of the loader's last page.
    emulator=(qemu-aarch64 -cpu cortex-a57 -p "$page_bytes" -L "$glibc")
    agent=("${emulator[@]}" ./tegralens-agent --state-dir "$work/state" --root nano)
    trace_mock_program ./cc "${emulator[@]}"
    expect "the tree's GPU load arrives, with pages of $page_bytes bytes" \
        "$("$bin/tegralens" report run.mcap --json | jq '.metrics["gpu.load"].max')" "$(sed -n 's/^? gpu.load \([0-9.]*\).*/\1/p' "$repository/tests/data/boards/nano-r32.tree")"
    on_board=("${emulator[@]}" ./tegralens)
    expect "tegralens reports there what it does here" "$("${on_board[@]}" report run.mcap --json)" "$("$bin/tegralens" report run.mcap --json)"
    "${on_board[@]}" compare run.mcap run.mcap >/dev/null
    "${on_board[@]}" check run.mcap --forbid failure >/dev/null
    "${on_board[@]}" export run.mcap --format html --output - | grep -c '<h1>'
    fails_with "leaves out Parquet" "${on_board[@]}" export run.mcap --format parquet --output run.parquet
    fails_with "leaves out the traces" "${on_board[@]}" report "$repository/tests/data/fixtures/traces/stalled.json.gz"
    "${on_board[@]}" report "$repository/tests/data/jtop/4.3.2.csv" | grep -c power.total
    top_shows detectnet "${on_board[*]} top"
    echo "ok and its top shows the tree"
    kill %% && wait
done

files=(tegralens-agent tegralens state/run/libtegralens_probe.so)
expect "all need only glibc 2.17" "$(readelf -V "${files[@]}" | grep -o 'GLIBC_[0-9.]*' | sort -uV | tail -n 1)" GLIBC_2.17
expect "all load on 64 KiB pages" "$(readelf -lW "${files[@]}" | awk '$1 == "LOAD" { print $NF }' | sort -u)" 0x10000
bytes=$(stat -c %s tegralens-agent)
expect "the agent's $bytes bytes are at most 5 MiB" $((bytes <= 5 << 20)) 1
bytes=$(stat -c %s tegralens)
expect "the $bytes bytes of tegralens are at most 8 MiB" $((bytes <= 8 << 20)) 1
