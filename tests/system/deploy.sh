#!/usr/bin/env bash
# Deploys with the app out of its tarball, through a real sshd to a real systemd, and has each step fail once.
# Needs deploy/package.sh's files, what machine.sh needs, nftables and jq.
# shellcheck source=tests/system/lib/machine.sh
source "$(dirname "$0")/lib/machine.sh"
tar -xzf "$repository"/dist/tegralens-[0-9]*.tar.gz --strip-components=1 -C "$work"
app=$work/tegralens real_agent=$work/tegralens-agent-$(uname -m) real_companion=$work/tegralens-$(uname -m)
deploy() { "$app" deploy -F "$work/ssh_config" "$@" </dev/null; }
ticket() { on_board tegralens-agent ticket; }
main_pid() { on_board systemctl show --value -p MainPID tegralens-agent; }
files_of_ours() { on_board find /etc /usr /var /run /tmp /home -name '*tegralens*' -not -path '/run/systemd/*' -prune; }
is_watchable() { "$app" record orin-07 --output live.mcap --force --duration 1s 2>/dev/null; }

# A network to be announced on, what only root may read, and a process of another user that holds GPU memory.
ip link add eth0 type veth peer name veth0 && ip link set veth0 up && ip link set eth0 up
ip address add 192.0.2.7/24 dev eth0
on_board systemd-run --quiet --unit holder --uid guest sleep 1000
holder=$(on_board systemctl show --value -p MainPID holder)
printf 'CLIENT PROCESS PID SIZE\nuser sleep %s 8192K\ntotal 8192K\n' "$holder" >clients
copy_to_board clients /sys/kernel/debug/nvmap/iovmm/clients
on_board mknod -m 600 /dev/kmsg c 1 11

fails_with "there is no terminal to ask on" deploy nvidia@board
fails_with "ssh could not start a shell" deploy -p 1 nvidia@board
fails_with "is for aarch64, and the board is" deploy --agent tegralens-agent-aarch64 easy@board
install -D "$app" alone/tegralens
fails_with "package for $(uname -m) is missing" alone/tegralens deploy -F ssh_config easy@board
fails_with "rate cannot be .0." deploy --set rate=0 easy@board
on_board mv /usr/bin/sudo /usr/bin/sudo.away
fails_with "cannot use sudo: it is not installed" deploy easy@board
on_board mv /usr/bin/sudo.away /usr/bin/sudo
on_board mv /run/systemd/system /run/systemd/system.away
fails_with "does not run systemd" deploy easy@board
on_board mv /run/systemd/system.away /run/systemd/system
for directory in /var/tmp /tmp /home/easy /dev/shm; do on_board mount -t tmpfs -o size=1m small $directory; done
fails_with "disk is full: neither" deploy easy@board
on_board umount /var/tmp /tmp /home/easy /dev/shm
fails_with "no address of this machine.*The board is as it was" deploy --set listen=198.51.100.1 easy@board

# Usage: with_passwords USER PASSWORD…, which are typed at the prompts of a terminal.
with_passwords() {
    rm -f typescript
    for ((prompts = 1; prompts < $#; prompts++)); do
        wait_until bash -c "(( \$(grep -c 'Password for' typescript) >= $prompts ))" && sleep 0.2
        printf '%s\n' "${@:prompts+1:1}"
    done | script --quiet --return --flush -c "$app deploy -F ssh_config $1@board" typescript
}
fails_with "cannot use sudo: guest is not in the sudoers file" with_passwords guest "it's secret"
expect "a failure leaves nothing" "$(files_of_ours; on_board getent passwd tegralens)" ""

with_passwords nvidia wrong "it's secret" >output
grep -q "That was wrong" output
grep -Eq "^GPU memory by process +working" output
grep -Eq "^Kernel log +working" output
grep -q "tegralens orin-07" output
expect "the password is not shown" "$(grep -c secret output)" 0
expect "ssh's address comes first" "$("$app" boards --json | jq -c '.boards[] | [.name, .addresses, .announces]')" \
    '["orin-07",["127.0.0.1:7470","192.0.2.7:7470"],true]'
expect "it announces itself" "$(ss -Hunl 'sport = 5353' | grep -c 224.0.0.251)" 1
is_watchable
on_board cmp /usr/local/bin/tegralens - <"$real_companion"
as_member() { on_board runuser -u guest -G tegralens -g guest -- env HOME=/tmp/guest "$@"; }
as_member tegralens record --output /tmp/own.mcap --duration 1s
as_member tegralens check /tmp/own.mcap --max peak_board_memory=1000GiB
top_shows "8.00.*MiB" "tegralens top" as_member
top_shows usermod "tegralens top" on_board runuser -u guest --
on_board rm -rf /tmp/own.mcap /tmp/guest /tmp/tegralens-"$(on_board id -u guest)"
echo "ok a member of the group needs no ticket and no sudo, and another user is told how to become one"
expect "another user's GPU memory is seen" \
    "$("$app" report live.mcap --json | jq ".processes[] | select(.pid == $holder) | .peak_gpu_bytes")" $((8 << 20))

status=$(on_board cat "/proc/$(main_pid)/status")
expect "it is not root" "$(awk '/^Uid/ { print $3 }' <<<"$status")" "$(on_board id -u tegralens)"
expect "it has three capabilities, and a filter" "$(awk '/^(CapEff|CapBnd|NoNewPrivs|Seccomp):/ { print $2 }' <<<"$status" | xargs)" \
    "0000000400080004 0000000400080004 1 2"
expect "it can write only its own" \
    "$(on_board nsenter -m -t "$(main_pid)" find /usr/local/lib/tegralens /etc /home /var/lib/tegralens -maxdepth 0 -writable)" /var/lib/tegralens
fails_with "join the group" on_board runuser -u guest tegralens-agent ticket
first_ticket=$(on_board runuser -u guest -G tegralens -g guest tegralens-agent ticket)

# An upgrade that does not start: the same program with another unit inside.
sed 's/ --config / --c0nfig /' "$real_agent" >broken-agent
fails_with "does not start.*The earlier agent is back" deploy --agent broken-agent easy@board
on_board cmp /usr/local/bin/tegralens-agent - <"$real_agent"
is_watchable
cat "$real_agent" - <<<"a later release" >later-agent
on_board cp /usr/local/bin/tegralens-agent /root
on_board mount -t tmpfs -o "size=$(($(stat -c %s "$real_agent") * 3 / 2))" small /usr/local/bin && on_board cp /root/tegralens-agent /usr/local/bin
pid=$(main_pid)
fails_with "disk is full: there is no room" deploy --agent later-agent easy@board
expect "a full disk does not even stop it" "$(main_pid)" "$pid"
on_board umount /usr/local/bin

on_board sh -c 'echo "rate = 20" >>/etc/tegralens/agent.conf'
fails_with "agent.conf, line 47: line 7 has set rate already" deploy easy@board
on_board sed -i '/^rate = 20/d' /etc/tegralens/agent.conf
recordings=$(on_board ls /var/lib/tegralens/black-box)
cp later-agent tegralens-agent-later
cat "$real_companion" - <<<"a later release" >tegralens-later
deploy --agent tegralens-agent-later --set prometheus=127.0.0.1 root@board >/dev/null
on_board cmp /usr/local/bin/tegralens-agent - <later-agent
on_board cmp /usr/local/bin/tegralens - <tegralens-later
expect "an upgrade keeps the key" "$(ticket)" "$first_ticket"
expect "and the recordings" "$(on_board ls /var/lib/tegralens/black-box | grep -Fx "$recordings")" "$recordings"
expect "and takes a setting" "$(curl -s --noproxy '*' 127.0.0.1:7470/metrics | grep -c '^tegralens_board_info{board="orin-07"')" 1

has_counters() { curl -s --noproxy '*' 127.0.0.1:7470/metrics | grep -x 'tegralens_counter_sm_active_ratio 0.9'; }
sampler() { on_board systemctl show --value -p "$1" tegralens-counters; }
expect "with counters off there is no sampler" "$(sampler ActiveState)" inactive
for mock in pm_cupti:libcupti.so driver:libcuda.so.1; do
    cc -shared -fPIC -o "${mock#*:}" "$repository/tests/support/mocks/${mock%:*}.c"
    copy_to_board "${mock#*:}" "/usr/lib/${mock#*:}"
done
on_board ldconfig
deploy --agent later-agent --set counters=on root@board >/dev/null
wait_until has_counters
expect "with them on, root samples in a unit of its own, and the agent loads no CUPTI" \
    "$(on_board stat -c %U "/proc/$(sampler MainPID)"; on_board grep -c libcupti "/proc/$(main_pid)/maps")" $'root\n0'

watcher() { on_board systemctl show --value -p "$1" tegralens-watch; }
has_metric() { curl -s --noproxy '*' 127.0.0.1:7470/metrics | grep -x "tegralens_$1"; }
expect "with watch off there is no watcher" "$(watcher ActiveState)" inactive
fails_with "cannot take its settings.*no figure" on_board tegralens-agent install --set watch=on --set "watch-flags=--max speed=1"
on_board tegralens-agent install --set watch=on --set "watch-flags=--max peak_board_memory=1MiB" \
    --set "watch-exec=/usr/bin/tee -a /var/lib/tegralens/incidents/told" --set watch-webhook=http://127.0.0.1:9/secret
wait_until on_board grep -q '"kind":"over_budget"' /var/lib/tegralens/incidents/told
wait_until has_metric 'open_findings{kind="over_budget",severity="warning"} 1'
pid=$(watcher MainPID)
expect "the watcher has no capability, and a filter" \
    "$(on_board cat "/proc/$pid/status" | awk '/^(CapEff|CapBnd|NoNewPrivs|Seccomp):/ { print $2 }' | xargs)" "0000000000000000 0000000000000000 1 2"
expect "it can write only incidents, and cannot read the key" \
    "$(on_board nsenter -m -t "$pid" sh -c 'find /etc /var/lib/tegralens /var/lib/tegralens/* -maxdepth 0 -type d -writable; cat /var/lib/tegralens/identity')" /var/lib/tegralens/incidents
expect "no other user can read the webhook's address" \
    "$(on_board runuser -u guest -- grep -ls secret /etc/tegralens/agent.conf "/proc/$pid/cmdline" "/proc/$pid/environ")" ""
pull_incidents() { "$app" pull orin-07 --incidents --output incidents; }
shows_dead_webhook() { pull_incidents | grep "peak_board_memory.*not told by webhook"; }
wait_until shows_dead_webhook

nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in udp dport 7470 drop'
fails_with "remembered as orin-07, but UDP is blocked" deploy easy@board
nft delete table inet wall

pid=$(main_pid)
on_board sh -c "kill -KILL $pid"
wait_until is_watchable
wait_until has_counters
cut_power && boot
wait_until is_watchable
wait_until has_counters
echo "ok it comes back after a kill and a power cut"
wait_until has_metric 'open_findings{kind="over_budget",severity="warning"} 1'
rm -r incidents && pull_incidents
expect "and so does its watcher, with the one incident whole" "$("$app" report incidents/*-over_budget.mcap --json | jq .complete)" true

first_ticket=$(on_board tegralens-agent ticket --rotate)
fails_with "it has been rotated" "$app" record orin-07 --output refused.mcap
deploy --uninstall easy@board
expect "uninstalling leaves only what is the owner's" "$(files_of_ours | xargs; on_board getent group tegralens)" "/etc/tegralens /var/lib/tegralens"
deploy easy@board >/dev/null
expect "which the next installation takes up" "$(ticket)" "$first_ticket"
deploy --uninstall --purge easy@board
expect "purging leaves nothing" "$(files_of_ours; "$app" boards 2>/dev/null; ss -Hunl)" ""
deploy --uninstall easy@board

# Debian may give /usr/local to a group.
on_board chmod g+w /usr/local/lib
deploy easy@board >/dev/null
expect "root's probe keeps out of a directory that others can write to" \
    "$(on_board find /usr -name libtegralens_probe.so)" /usr/lib/tegralens/libtegralens_probe.so
deploy --uninstall --purge easy@board
expect "and is removed from there too" "$(files_of_ours)" ""
