#!/usr/bin/env bash
# Two boards and a laptop on a bridge, in network namespaces: tickets with several addresses, and mDNS.
# Needs root, nftables, avahi-daemon and jq. Usage: mdns.sh [BINARIES]
# shellcheck source=tests/system/lib/isolated.sh
source "$(dirname "$0")/lib/isolated.sh"
unset TEGRALENS_RUNTIME_DIR
sysctl -qw net.ipv6.conf.{all,default}.accept_dad=0
ip link add lan type bridge mcast_snooping 0 && ip link set lan up
ip address add 192.0.2.1/24 dev lan && ip address add 2001:db8::1/64 dev lan

# Usage: start_board NAME NUMBER TREE FLAG…
start_board() {
    ip netns add "$1" && ip netns exec "$1" sysctl -qw net.ipv6.conf.{all,default}.accept_dad=0
    ip link add "$1" up master lan type veth peer name eth0 netns "$1"
    ip -n "$1" -batch - <<END
link set lo up
link set eth0 up
address add 192.0.2.$2/24 dev eth0
address add 2001:db8::$2/64 dev eth0
link add docker0 up type bridge
address add 172.17.0.1/16 dev docker0
END
    "$bin/unpack-tree" "$3" "$1/root"
    ip netns exec "$1" "$bin/tegralens-agent" --root "$1/root" --state-dir "$1/state" serve "${@:4}" 2>"$1/log" &
    wait_until ticket_of "$1"
}
ticket_of() { "$bin/tegralens-agent" --state-dir "$1/state" ticket; }
record() { "$bin/tegralens" record "$1" --output run.mcap --force --duration 100ms 2>&1; }
first_address() { "$bin/tegralens" boards --json | jq -r '.boards[] | select(.name == "orin") | .addresses[0]'; }
questions_sent() { nft -j list counter inet watch questions | jq '.nftables[1].counter.packets'; }
nft -f - <<END
table inet watch {
    counter questions {}
    chain out { type filter hook output priority 0; udp dport 5353 counter name questions; }
}
END

start_board orin 10 agx-orin-r36 --announce
start_board nano 11 nano-r32
ticket=$(ticket_of orin)
expect "a ticket has each address but Docker's" "${ticket%/*}" "tegralens://192.0.2.10:7470,[2001:db8::10]:7470"
"$bin/tegralens" boards add "$(ticket_of nano)" --name nano
"$bin/tegralens" boards add - --name orin <<<"$ticket"
record nano && record orin
ip -n orin address del 192.0.2.10/24 dev eth0
record orin
echo "ok IPv6 stands in for IPv4"

ip -n nano address flush dev eth0 scope global && ip -n nano address add 192.0.2.10/24 dev eth0
fails_with "no answer from 192.0.2.11:7470, .2001:db8::11.:7470" record nano
expect "no board is looked for that answers, or that has not announced itself" "$(questions_sent)" 0

ip -n orin address flush dev eth0 scope global && ip -n orin address add 192.0.2.20/24 dev eth0
ip neigh flush dev lan && sleep 6
record orin
expect "a board that has moved is found, though another has its address" "$(first_address)" 192.0.2.20:7470

# The window's own test, which `cargo test` leaves out since it sends mDNS.
look_from_window() {
    TEGRALENS_ANNOUNCED_TICKET=$ticket "${TEGRALENS_WINDOW_TESTS:?name the test binary of the crate tegralens}" \
        --ignored on_this_network >window.log || true
    grep "1 passed" window.log || { cat window.log && false; }
}
look_from_window

ip -n orin address flush dev eth0 scope global && sleep 6
record orin
expect "and on a bare cable, by its link-local address" "$(first_address | cut -c 1-7)" "[fe80::"

# Avahi runs on most Jetsons, on the same port.
ip -n orin address add 192.0.2.20/24 dev eth0
printf '[server]\nenable-dbus=no\nhost-name=jetson\n' >avahi.conf
ip netns exec orin avahi-daemon -f "$work/avahi.conf" --no-drop-root --no-chroot --no-rlimits 2>avahi.log &
wait_until grep -q "startup complete" avahi.log
sleep 6
look_from_window
expect "Avahi runs beside it, and sees no conflict" "$(grep -ci conflict avahi.log)" 0

resolver() { python3 "$repository/tests/system/programs/mdns_resolver.py" 192.0.2.1 "$@"; }
expect "a one-shot resolver is answered at its own port" "$(resolver ask)" "192.0.2.20"
resolver await-goodbye >goodbye.log &
wait_until grep -q listening goodbye.log
pkill -TERM -f -- "--state-dir orin/state serve"
wait_until grep -q goodbye goodbye.log
echo "ok an agent that stops takes its records back"
