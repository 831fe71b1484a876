#!/usr/bin/env bash
# Plants slow frames in OpenCL programs on PoCL, and expects each to be put down to its cause. Needs root, PoCL, ocl-icd
# with its headers, and jq. Usage: cpu.sh BINARIES PYTHON…
#
# A busy machine can add slow frames of its own, or turn one of the three planted ones into a wait for a core. So each
# cause must be found, and no function may be blamed but those that were planted.
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
programs=$repository/tests/system/programs/cpu
cd "$work"
export XDG_CACHE_HOME=$work/cache
cc -O2 -shared -fPIC -o libgpu.so "$programs/gpu.c" -lOpenCL
cc -O2 -fomit-frame-pointer -shared -fPIC -s -o libstripped.so "$programs/stripped.c"
cc -O2 -fomit-frame-pointer -pthread -o camera "$programs/camera.c" -L. -lgpu -lstripped -Wl,-rpath,"$work"
cc -O2 -o without_perf "$programs/without_perf.c"
cp "$programs/camera.py" .

# Usage: record NAME COMMAND…
record() {
    "${agent[@]}" run --output "$1.mcap" -- "${@:2}" 2>/dev/null
    "$bin/tegralens" report --json "$1.mcap" >"$1.json"
}

# Prints each cause of the frames that were at least 40 ms late, with its function and with who held what it waited for.
causes() {
    jq -r '[.findings[] | select(.figures.excess_ns > 4e7) | .cpu | values | select(.kind != "core" or .holder.name == "cc1plus")
        | [.kind, (select(.kind != "gil" and .kind != "garbage_collection") | .function.name), .holder.function.name // .holder.name]
        | map(values | sub("0x.*"; "0x")) | join(" ")] | unique | join(", ")' "$1.json"
}

line_of() { grep -n "$1" camera.py | cut -d: -f1; }

record native ./camera busy sleep lock stripped deep
expect "in C: a busy function, a sleep, a lock, a stripped library and a deep recursion" "$(causes native)" \
    "asleep read_frame, lock publish rebuild_map, running descend, running libstripped.so+0x, running sort_boxes"
expect "stacks that were too deep are counted" "$(jq '.cpu[0].cut_stacks >= 10' native.json)" true

record rival ./camera rival
expect "a rival on the core is named" "$(causes rival)" "core cc1plus"

record crowd ./camera threads fork busy
expect "among 500 threads, with forks and an exec" "$(causes crowd)" "running sort_boxes"
expect "what was left out is counted" "$(jq '.cpu[0] | .unsampled_threads > 450 and .forks >= 3' crowd.json)" true

record healthy ./camera
expect "without a fault nothing is blamed" "$(causes healthy)" ""

record filtered ./without_perf "$2" camera.py busy sleep
expect "a filter that would kill is not tried, and /proc tells Python's functions" "$(causes filtered)" \
    "asleep größe_lesen, running flush_detections"
record filtered_native ./without_perf ./camera busy sleep
expect "and where C sleeps" "$(causes filtered_native)" "asleep read_frame, running"
expect "but says why not where it runs" "$(grep -c 'too few samples.*system call filter' filtered_native.json)" 1

check_python() {
    record "$1" "$2" camera.py busy sleep lock gil garbage
    local version lines
    version=$("$2" --version)
    expect "$version: a busy function, a sleep, a lock, the GIL and the garbage collector" "$(causes "$1")" \
        "asleep größe_lesen, garbage_collection, gil plan_route, lock publish, running flush_detections"
    lines=$(jq -c '[.findings[].cpu.function | values | select(.name | test("^(flush|größe)")) | .line] | unique' "$1.json")
    expect "$version: with their lines" "$lines" "[$(line_of "The busy line"),$(line_of "The sleeping line")]"
}

# Each takes a fifth of a core, so two run at a time.
pythons=("${@:2}")
for ((index = 0; index < ${#pythons[@]}; index += 2)); do
    check_python "python$index" "${pythons[index]}" &
    if ((index + 1 < ${#pythons[@]})); then check_python "python$((index + 1))" "${pythons[index + 1]}"; fi
    wait $!
done

record deep "$2" camera.py deep
expect "Python's deep recursion" "$(causes deep)" "running flush_detections"
"$bin/tegralens" export python0.mcap --format perfetto --output trace.json 2>/dev/null
expect "no variable's value and no directory leaves the program" "$(grep -c -e correct-horse -e "$work" trace.json || true)" 0
