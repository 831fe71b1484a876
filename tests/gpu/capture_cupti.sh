#!/usr/bin/env bash
# Prints tests/data/fixtures/cupti-records.tsv anew. Needs a GPU and nvcc.
# Usage: capture_cupti.sh LIBCUPTI...
set -euo pipefail
here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cuda=${CUDA_HOME:-/usr/local/cuda}

nvcc -arch=native -o "$work/shapes" "$here/shapes.cu"
cc -shared -fPIC -I"$cuda/include" -I"$cuda/extras/CUPTI/include" -o "$work/capture.so" "$here/capture_cupti.c"
echo "# Captured by tests/gpu/capture_cupti.sh on $(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader --id=0)."
echo "# CUPTI's version, the record's bytes, the kernel's name, and the fields as NVIDIA's headers read them."
for library in "$@"; do
    for variant in NODES=1 WHOLE_GRAPHS=1; do
        env "$variant" LD_PRELOAD="$library" CUDA_INJECTION64_PATH="$work/capture.so" "$work/shapes" 2>&1 |
            sed -n 's/^record //p'
    done
done
