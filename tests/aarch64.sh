#!/usr/bin/env bash
# Cross-builds the agent, and under qemu has it and its probe trace a program for the native viewer.
# Needs what deploy/build-aarch64.sh needs, qemu-user and an aarch64 C compiler. Usage: aarch64.sh [BINARIES]
# shellcheck source=tests/common.sh
source "$(dirname "$0")/common.sh"
cd "$work"

"$repository/deploy/build-aarch64.sh"
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
agent=(qemu-aarch64 "$repository/dist/aarch64/tegralens-agent" "${agent[@]:1}")
trace_mock_program aarch64-linux-gnu-gcc qemu-aarch64

newest=$(readelf -V "${agent[1]}" "$work/state/libtegralens_probe.so" | grep -o 'GLIBC_[0-9.]*' | sort -uV | tail -n 1)
[[ $newest == GLIBC_2.17 ]] || { echo "the build needs $newest" >&2; exit 1; }
echo "ok the aarch64 agent ($(stat -c %s "${agent[1]}") bytes) traces a program"
