#!/usr/bin/env bash
# The probe in a real Python, with stand-ins for libcupti and the driver. Needs jq, and no GPU. Each NVTX is a directory
# into which pip has installed a release of `nvtx`. Usage: python.sh BINARIES NVTX…
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
cd "$work"
program=$repository/tests/system/programs/python/program.py
export CUDA_HOME=$work/cuda-13.0 LD_LIBRARY_PATH=$work/driver MOCK_DRIVER_VERSION=13000
report() { "$bin/tegralens" report run.mcap --json | jq -c "$1"; }
traced() { "${agent[@]}" run --force --output run.mcap "$@"; }

python3 -m venv --without-pip venv
wheel=$(venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/nvidia/cu13/lib
mkdir -p driver "$CUDA_HOME/lib64" "$wheel"
cc -shared -fPIC -o driver/libcuda.so.1 "$repository/tests/support/mocks/driver.c"
cupti=(cc -shared -fPIC -pthread "-Wl,-soname,libcupti.so.13" "$repository/tests/support/mocks/cupti.c")
"${cupti[@]}" -o "$CUDA_HOME/lib64/libcupti.so.13"
echo 'void cuptiNewer(void) {}' | "${cupti[@]}" -x c - -o "$wheel/libcupti.so.13"
echo 'void cuptiNewer(void); void use(void) { cuptiNewer(); }' |
    cc -shared -fPIC -x c - -x none "$wheel/libcupti.so.13" "-Wl,-z,now,-rpath,$wheel" -o libtorch.so

traced -- venv/bin/python "$program" load ./libtorch.so 2>/dev/null
expect "a library that needs its environment's libcupti loads after CUDA has started" "$(report '[.programs[].modes, .untraced]')" '[["kernels"],[]]'
TEGRALENS_CUPTI=$CUDA_HOME/lib64/libcupti.so.13 fails_with "undefined symbol: cuptiNewer" traced -- venv/bin/python "$program" load ./libtorch.so

for packages in "${@:2}"; do
    export PYTHONPATH=$packages
    for mode in off memory kernels; do
        grown_mib=$(traced --trace $mode -- venv/bin/python "$program" ranges 400000 2>/dev/null)
        expect "with nvtx $(basename "$packages") in $mode, 400,000 names add $grown_mib MiB" "$((grown_mib < 4))" 1
    done
    traced --nvtx -- venv/bin/python "$program" ranges 30000 >/dev/null 2>&1
    expect "and with --nvtx each range arrives or is counted" \
        "$(report '[([.ranges[].count] | add) + .lost.kernels, any(.ranges[]; .name == "frame #")]')" '[30000,true]'
done
