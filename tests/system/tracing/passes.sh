#!/usr/bin/env bash
# Holds `passes` to what NVIDIA's real libcupti is known to answer. Needs jq, and no GPU. As pip installs them, NEW has the
# packages nvidia-cuda-cupti 13.0.85 and -cu12 12.6.68, and OTHERS has -cu11 11.8 and nvidia-cuda-cupti 13.2.75.
# Usage: passes.sh BINARIES NEW OTHERS
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
libraries=${2:?name the directories with the packages}/nvidia other_libraries=${3:?name the one with the others too}/nvidia
export TEGRALENS_CUPTI=$libraries/cu13/lib/libcupti.so.13
passes() { "${agent[@]}" passes "$@"; }

# By ranges and then by sampling, each on Orin, Thor and Hopper; - where a metric cannot be read so.
row() {
    for chip in orin GB10B gh100; do
        passes --json --chip $chip "$@" 2>/dev/null || echo '{}'
    done | jq -rs '[.[].ranges.passes, .[].sampling.passes] | map(. // "-") | join(" ")'
}

inst=smsp__inst_executed_op patched=smsp__sass_inst_executed_op_global_ld sectors=l1tex__t_sectors_pipe_lsu_mem_global_op
of_peak=.avg.pct_of_peak_sustained_elapsed
while IFS=: read -r wanted metrics; do
    expect "$metrics" "$(row "$metrics")" "$wanted"
done <<END
1 1 1 - - -:${inst}_global_ld
1 1 1 - - -:$patched
1 1 1 1 - -:${sectors}_ld
1 1 1 - - -:${inst}_global_ld,${sectors}_ld
1 1 1 - - -:${inst}_global_ld,${inst}_global_st
2 2 2 - - -:${inst}_global_ld,$patched,${sectors}_ld
1 1 1 1 - -:${sectors}_ld,${sectors}_st
2 2 2 - - -:${sectors}_ld,l1tex__t_requests_pipe_lsu_mem_global_op_ld
2 2 2 - - -:$(echo ${inst}_{global,local,shared}_{ld,st})
1 1 1 1 1 1:sm__cycles_active.avg,sm__warps_active.avg,sm__inst_executed,gpu__time_duration
1 1 1 1 1 1:lts__t_sectors
- - 1 - - 1:dram__bytes_read
1 1 - 1 1 -:mcc__dram_throughput_op_read$of_peak,mcc__dram_throughput_op_write$of_peak
6 9 8 15 20 19:sm__throughput
END

passes --chip orin ${inst}_global_ld $patched ${sectors}_ld >"$work/explained"
expect "one of three patches the code, and shares with neither" \
    "$(grep -c "patches the kernel's code" "$work/explained") $(grep -c 'patched code would' "$work/explained")" "1 2"
grep -q "One pass: ${inst}_global_ld.sum,${sectors}_ld.sum$" "$work/explained"

default_set() { passes --json --chip "$1" default | jq -r '"\(.metrics | length) in \(.sampling.passes)"'; }
expect "the default set has five in one pass" "$(for chip in orin thor hopper; do default_set $chip; done | uniq)" "5 in 1"

# The sampler loads the same libraries and looks up the same metrics, which is most of its memory.
cc -shared -fPIC -o "$work/resident.so" "$repository/tests/support/mocks/resident.c"
held_mib=$(LD_PRELOAD=$work/resident.so passes --chip orin default 2>&1 >/dev/null)
expect "with NVIDIA's tables it holds $held_mib MiB" "$((held_mib > 0 && held_mib < 80))" 1

"$bin/unpack-tree" agx-orin-r36 "$work/orin"
fails_with "on GA10B this set takes 15 passes" "${agent[@]}" --root "$work/orin" serve --listen 127.0.0.1:0 --counters sm__throughput
fails_with "no PM sampling" passes --chip xavier default
fails_with "knows no chip AB123" passes --chip ab123 default
fails_with "knows no metric sm__typo" passes --chip orin sm__typo

TEGRALENS_CUPTI=$libraries/cuda_cupti/lib/libcupti.so.12
expect "CUPTI 12.6 lacks Orin's memory counters" "$(default_set orin)" "3 in 1"
fails_with "knows no chip GB10B" passes --chip thor default
TEGRALENS_CUPTI=$other_libraries/cuda_cupti/lib/libcupti.so.11.8
fails_with "older than CUPTI 12.6" passes --chip orin default
if ! /sbin/ldconfig -p | grep -q libcuda.so.1; then
    TEGRALENS_CUPTI=$other_libraries/cu13/lib/libcupti.so.13
    fails_with "nvidia-cuda-cupti==13.0.85" passes --chip orin default
fi
