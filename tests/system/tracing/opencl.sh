#!/usr/bin/env bash
# Traces unmodified OpenCL programs on PoCL, through the agent and QUIC. Needs PoCL, ocl-icd with its headers, jq, and a
# python3 with PyOpenCL. Usage: opencl.sh [BINARIES]
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
cd "$work"
export XDG_CACHE_HOME=$work/cache PYOPENCL_CTX=portable
report() { "$bin/tegralens" report run.mcap --json | jq -c "$1"; }
counts='[.kernels[] | [.name, .count]] | sort'
start_agent

start_recording run.mcap
"${agent[@]}" run -- python3 "$repository/tests/system/programs/opencl/script.py"
stop_recording
expect "PyOpenCL's kernels are all there" "$(report "[($counts), .lost.kernels]")" '[[["add_one",3000],["negate",77]],0]'
expect "with their work sizes" "$(report '[.kernels | sort_by(.name)[].launch | .global_size, .local_size]')" '[[4096,1,1],[64,1,1],[64,64,1],null]'
expect "its transfers" "$(report '[.transfers[] | [.name, .bytes]] | sort')" '[["[OpenCL memcpy DtoH]",16384],["[OpenCL memcpy HtoD]",16384]]'
expect "and its buffer" "$(report '.programs[0].cuda_memory.peak_bytes')" 16384

cc -O1 -pthread -o program "$repository/tests/system/programs/opencl/program.c" -lOpenCL
whole='[["at_once",5000],["late",5000],["never",5000],["no_event",5000]]'
start_recording run.mcap
env "$("${agent[@]}" env | grep ^OPENCL_LAYERS=)" ./program Portable whole 5000
stop_recording
expect "one variable is enough, whenever events are released" "$(report "[($counts), .lost.kernels]")" "[$whole,0]"

cc -O1 -o unloading "$repository/tests/system/programs/opencl/unloading.c" -ldl
"${agent[@]}" run --force --output run.mcap -- ./unloading 2>/dev/null
expect "a program may unload its loader, and load it again" "$(report '[.transfers[].count]')" '[2]'

cc -O1 -o svm "$repository/tests/system/programs/opencl/svm.c" -lOpenCL
"${agent[@]}" run --force --output run.mcap -- ./svm 2>/dev/null
expect "shared virtual memory is freed in each of three ways" "$(report '.programs[0].cuda_memory.kinds.managed | [.bytes, .frees]')" '[8192,3]'

"${agent[@]}" run --trace full --force --output run.mcap -- ./program Portable whole 5000 2>/dev/null
expect "each has its call" "$(report '.calls[] | select(.name == "clEnqueueNDRangeKernel") | [.count, .gpu_count]')" '[20000,20000]'
expect "one of four buffers is never released" "$(report '.programs[0].cuda_memory.kinds.device.allocations')" 4
"$bin/tegralens" export run.mcap --format csv --table kernels --output kernels.csv
expect "on the board's clock, none starts before its call" "$(python3 -c '
import csv
rows = list(csv.DictReader(open("kernels.csv")))
calls = {row["correlation"]: float(row["start_s"]) for row in rows if row["kind"] == "call"}
print(sum(0 <= float(row["start_s"]) - calls[row["correlation"]] < 60 for row in rows if row["kind"] == "kernel"))')" 20000
