#!/usr/bin/env bash
# Cross-builds the agent, with its probe inside, for every Jetson (glibc 2.17 or later), into dist/aarch64/.
# Needs cargo-zigbuild and zig, and either `rustup target add aarch64-unknown-linux-gnu` or Rust's library source.
set -euo pipefail
cd "$(dirname "$0")/.."
target=aarch64-unknown-linux-gnu
export CARGO_TARGET_DIR=$PWD/target/cross

command -v cargo-zigbuild >/dev/null || { echo "cargo-zigbuild is missing: pip install cargo-zigbuild ziglang" >&2; exit 1; }
build=(cargo zigbuild --locked --target "$target.2.17" --profile board)
sysroot=$(rustc --print sysroot)
if [[ ! -d $sysroot/lib/rustlib/$target ]]; then
    [[ -d $sysroot/lib/rustlib/src ]] || { echo "Rust has no library for the board: rustup target add $target" >&2; exit 1; }
    export RUSTC_BOOTSTRAP=1
    build+=("-Zbuild-std=std,panic_unwind")
fi

# The probe first and apart: the agent's build script would build it without the options above.
"${build[@]}" -p tegralens-probe
TEGRALENS_PROBE_FILE=$CARGO_TARGET_DIR/$target/board/libtegralens_probe.so "${build[@]}" -p tegralens-agent
install -D "$CARGO_TARGET_DIR/$target/board/tegralens-agent" dist/aarch64/tegralens-agent
echo "Built dist/aarch64/tegralens-agent"
