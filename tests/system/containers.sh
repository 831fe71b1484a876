#!/usr/bin/env bash
# The service traces a program in mount and pid namespaces, whose image holds only that program and libc, and which is
# given only what `env --docker` prints. Needs what machine.sh needs, a C compiler and jq. Usage: containers.sh [BINARIES]
# shellcheck source=tests/system/lib/machine.sh
source "$(dirname "$0")/lib/machine.sh"
copy_to_board "$bin/tegralens-agent" /root/tegralens-agent
on_board /root/tegralens-agent install
ticket=$(on_board tegralens-agent ticket)

cc -shared -fPIC -pthread -o libcupti.so "$repository/tests/support/mocks/cupti.c"
copy_to_board libcupti.so /usr/local/cuda/lib64/libcupti.so.12
cc -pthread -o program -DCUPTI_PATH='"/opt/tegralens/libcupti.so"' "$repository"/tests/support/mocks/{cuda_program,late_cupti}.c -ldl
copy_to_board program /image/program
# libgcc_s is for a probe that was built without zig.
on_board bash -c 'cp --parents -L /lib*/ld-linux* /lib/*/lib{c.so.6,dl.so.2,pthread.so.0,gcc_s.so.1} /image'

# What Docker does with those flags.
cat >docker-run <<'END'
#!/bin/bash -e
variables=()
while (($#)); do
    if [[ $1 == -e ]]; then variables+=("$2"); else
        IFS=: read -r outer inner mode <<<"$2"
        if [[ -d $outer ]]; then mkdir -p "/image$inner"; else install -D /dev/null "/image$inner"; fi
        mount --bind -o "$mode" "$outer" "/image$inner"
    fi
    shift 2
done
mkdir -p /image/proc && mount -t proc proc /image/proc
exec env -i "${variables[@]}" /usr/sbin/chroot /image /program
END
copy_to_board docker-run /root/docker-run
read -ra flags <<<"$(on_board runuser -u guest -- tegralens-agent env --docker --trace kernels --cpu)"
expect "Compose gets the same" \
    "$(on_board tegralens-agent env --compose vision --trace kernels --cpu | sed -n 's/^      - /-v /p; s/^      \([A-Z].*\): /-e \1=/p' | xargs)" "${flags[*]}"

"$bin/tegralens" record "$ticket" --output run.mcap &
recorder=$!
wait_until test -s run.mcap
mkfifo orders
on_board unshare --mount --pid --fork /root/docker-run "${flags[@]}" <orders >/dev/null &
exec 4>orders
is_traced() { on_board tegralens-agent trace | grep ": kernels"; }
wait_until is_traced
host_pid=$(on_board bash -c 'grep -slx program /proc/[0-9]*/comm || true' | cut -d / -f 3)
expect "it is pid 1 to itself" "$(on_board grep ^NSpid "/proc/$host_pid/status" | cut -f 3)" 1
rows() { "$bin/tegralens" report run.mcap --json | jq -c '[.kernels[] | [.name, .pid, .count]] | sort'; }
has_rows() { [[ $(rows) == "$1" ]]; }

echo "kernel before 100 500" >&4
wait_until has_rows "[[\"before\",$host_pid,100]]"
on_board systemctl restart tegralens-agent
wait_until is_traced
echo "kernel after 200 500" >&4
wait_until has_rows "[[\"after\",$host_pid,200],[\"before\",$host_pid,100]]"
echo "ok its kernels have the host's pid, before and after a restart of the service"
is_named() {
    "$bin/tegralens" report run.mcap --json |
        jq -e "any(.cpu[] | select(.pid == $host_pid) | .functions[]; .name == \"main\" and .file == \"program\")" >/dev/null
}
wait_until is_named
echo "ok its functions have their names, though the host has no such path"

fails_with "no orders from within a container" on_board unshare --pid --fork tegralens-agent ticket
exec 4>&-
kill "$recorder"
