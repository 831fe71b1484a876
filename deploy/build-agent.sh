#!/usr/bin/env bash
# Builds what runs on a board, for glibc 2.17 or later, into dist/MACHINE/: the agent with its probe inside, and
# tegralens without its window.
# Usage: build-agent.sh [aarch64 | x86_64]
# shellcheck source=deploy/cross.sh
source "$(dirname "$0")/cross.sh"
machine=${1:-aarch64}
[[ $machine == aarch64 || $machine == x86_64 ]] || fail "name aarch64 or x86_64"
triple=$machine-unknown-linux-gnu
built=$CARGO_TARGET_DIR/$triple/board

# We use zstd's levels 1 and 3. The compressors of the higher ones would be in the agent, and again in its probe.
zstd_flags=$(printf -- '-DZSTD_EXCLUDE_%s_BLOCK_COMPRESSOR ' GREEDY LAZY LAZY2 BTLAZY2 BTOPT BTULTRA)
# The crate mcap switches on the decoders of zstd's formats from before 1.0, which nothing of ours has ever written.
zstd_flags+=" -UZSTD_LEGACY_SUPPORT -DZSTD_LEGACY_SUPPORT=0"
# Its second decoder gains only on matches that lie megabytes back, and our frames and chunks are smaller.
zstd_flags+=" -DZSTD_FORCE_DECOMPRESS_SEQUENCES_SHORT"
# Its second Huffman decoder gains only on long runs of literals, since it builds a larger table first.
export "CFLAGS_${triple//-/_}=$zstd_flags -DHUF_FORCE_DECOMPRESS_X1"

# The probe first and apart: the agent's build script would build it without zig.
cross zigbuild "$triple.2.17" --profile board -p tegralens-probe
TEGRALENS_PROBE_FILE=$built/libtegralens_probe.so cross zigbuild "$triple.2.17" --profile board -p tegralens-agent
# Built together, the agent would get the features that only tegralens needs of the crates that they share.
cross zigbuild "$triple.2.17" --profile board -p tegralens --no-default-features
install -D -t "dist/$machine" "$built/tegralens-agent" "$built/tegralens"
echo "Built dist/$machine/tegralens-agent and dist/$machine/tegralens"
