#!/usr/bin/env bash
# Boots a virtual machine of 512 MiB with the package installed, and has it run out of memory 200 times. The service must
# last, and tell of the kills. A kernel of its own is what machine.sh lacks: for OOM scores, memory caps and debugfs.
# Needs deploy/package.sh's files, root, qemu-system-x86, machine_image.sh's image, and Debian's cloud kernel.
# Usage: oom_storm.sh BINARIES KERNEL
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
kernel=$(realpath "$2")
cd "$work"
cp -a "${TEGRALENS_BOARD_IMAGE:?}" board
cp "$repository"/dist/tegralens-agent_*_amd64.deb board/agent.deb
chroot board dpkg --install /agent.deb >/dev/null

cat >board/storm <<'END'
#!/bin/bash
ip link set lo up
sleep 10
pid=$(systemctl show --value -p MainPID tegralens-agent)
for _ in {1..10}; do
    for _ in {1..20}; do (echo 0 >/proc/self/oom_score_adj && exec tail /dev/zero) & done
    wait
done 2>/dev/null
sleep 15
echo "result lasted $([[ $(systemctl show --value -p MainPID tegralens-agent) == "$pid" ]] && echo yes)"
echo "result score $(<"/proc/$pid/oom_score_adj")"
echo "result cap $(</sys/fs/cgroup/system.slice/tegralens-agent.service/memory.max)"
echo "result $(grep VmHWM "/proc/$pid/status")"
echo "result kills $(grep -w oom_kill /proc/vmstat)"
exec 3<>/dev/tcp/127.0.0.1/7470 && printf 'GET /metrics HTTP/1.0\n\n' >&3
grep -E '^tegralens_(events_total.*oom_kill|kernel_log_lost|metric_unavailable.*needs_root)' <&3 | sed 's/^/result /'
systemctl poweroff --force
END
chmod +x board/storm
sed -i 's/^prometheus = off/prometheus = 127.0.0.1/' board/etc/tegralens/agent.conf
cat >board/etc/systemd/system/storm.service <<'END'
[Unit]
After=tegralens-agent.service
[Service]
ExecStart=/storm
OOMPolicy=continue
OOMScoreAdjust=-1000
StandardOutput=tty
TTYPath=/dev/ttyS0
END
ln -s ../storm.service board/etc/systemd/system/multi-user.target.wants
mke2fs -q -t ext4 -d board disk 1G >/dev/null

timeout 900 qemu-system-x86_64 -m 512 -smp 2 -nographic -no-reboot -nic none -kernel "$kernel" \
    -drive file=disk,format=raw,if=none,id=disk -device nvme,drive=disk,serial=1 \
    -append 'root=/dev/nvme0n1 rw rootwait console=ttyS0 loglevel=0 panic=-1' </dev/null | tr -d '\r' >console
grep -ao 'result .*' console | cut -d ' ' -f 2- | tee results
expect "the service has lasted" "$(grep -E '^(lasted|score|cap)' results | xargs)" "lasted yes score -900 cap $((128 << 20))"
expect "it has told of each kill" "$(sed -n 's/.*oom_kill"} //p' results)" "$(sed -n 's/^kills oom_kill //p' results)"
expect "it lacks no privilege" "$(grep -c needs_root results)" 0
