#!/usr/bin/env bash
# Checks the import against traces that others have published, whose values were counted with SQLite and Python's json.
# The directory has nsys-h100.sqlite.gz, which is tests/fixtures/h100_2gpu_1s.sqlite of GindaChen/nsys-ai at ab196ea2, and
# torch-alexnet.json.gz and torch-simple-add.json.gz from tests/data/critical_path of
# facebookresearch/HolisticTraceAnalysis at f4d0062c. Needs jq. Usage: traces.sh BINARIES DIRECTORY
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
traces=${2:?name the directory with the traces}

# Usage: expect_of FILE WHAT QUERY WANTED
expect_of() { expect "${1##*/}: $2" "$("$bin/tegralens" report "$1" --json | jq -c "$3")" "$4"; }
kernels='[.complete, ([.kernels[].count] | add), ([.kernels[].total_ns] | add)]'
copies='[.transfers[] | select(.name | contains("memcpy"))] | [(map(.count) | add), (map(.bytes) | add)]'
memsets='[.transfers[] | select(.name | contains("memset")) | .count] | add'

gunzip <"$traces/nsys-h100.sqlite.gz" >"$work/nsys-h100.sqlite"
for file in "$traces/nsys-h100.sqlite.gz" "$work/nsys-h100.sqlite"; do
    expect_of "$file" kernels "$kernels" '[true,3442,44829522]'
    expect_of "$file" "kernels by pid" '.kernels | group_by(.pid) | map([.[0].pid, (map(.count) | add)])' '[[111,1721],[112,1721]]'
    expect_of "$file" copies "$copies" '[904,110318980178]'
    expect_of "$file" "memsets and calls" "[($memsets), ([.calls[].count] | add)]" '[22,5796]'
    expect_of "$file" ranges '[([.ranges[].count] | add), ([.ranges[].name] | unique | length)]' '[16782,176]'
    expect_of "$file" "launches with their call" '[.calls[] | select(.name | contains("Launch")) | .gpu_count] | add' 1632
done
expect "the first kernel's time of day" \
    "$(TZ=UTC "$bin/tegralens" export "$file" --format csv --table kernels --output - 2>/dev/null | grep -m 1 ',kernel,' | grep -o '[^,]*$')" \
    2026-05-24T13:42:50.336012+00:00
head -c 2000000 "$file" >"$work/cut.sqlite"
expect_of "$work/cut.sqlite" "it gives what it has" '[.complete, ([.kernels[].count] | add > 0)]' '[false,true]'

for case in alexnet:10692000 simple-add:10728000; do
    file=$traces/torch-${case%:*}.json.gz
    expect_of "$file" kernels "$kernels" "[true,79,${case#*:}]"
    expect_of "$file" "names, memsets and launches" \
        "[(.kernels | length), ($memsets), ([.calls[] | select(.name | contains(\"Launch\")) | .gpu_count] | add)]" '[16,3,79]'
    expect_of "$file" copies "$copies" '[16,244403360]'
    expect_of "$file" annotations '[.ranges[] | select(.name | startswith("[param")) | .count] | add' 8
    expect_of "$file" "two passes of a model are no loop, and have no warning" '[.frames, .findings]' '[[],[]]'
done
