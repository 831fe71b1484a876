# shellcheck shell=bash
# Sourced by the scripts that build for another system, or for an older glibc than this machine's. zig is their linker.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export CARGO_TARGET_DIR=$PWD/target/cross

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

command -v cargo-zigbuild >/dev/null || fail "cargo-zigbuild is missing: pip install cargo-zigbuild ziglang"

# Usage: cross VERB TARGET ARGUMENT…, where TARGET may end in a glibc version.
# Rust's library for the target comes from rustup, or else is built from its source.
cross() {
    local triple=${2%%.*} sysroot
    sysroot=$(rustc --print sysroot)
    if [[ ! -d $sysroot/lib/rustlib/$triple && $sysroot == "$(rustup show home 2>/dev/null)"/toolchains/* ]]; then
        rustup target add "$triple" || true
    fi
    if [[ -d $sysroot/lib/rustlib/$triple ]]; then
        cargo-zigbuild "$1" --locked --target "${@:2}"
    elif [[ -d $sysroot/lib/rustlib/src ]]; then
        RUSTC_BOOTSTRAP=1 cargo-zigbuild "$1" -Zbuild-std=std,panic_unwind --locked --target "${@:2}"
    else
        fail "Rust has no library for $triple. Run \`rustup target add $triple\`, or install your Rust's package rust-src"
    fi
}
