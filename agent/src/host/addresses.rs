//! At which of the board's addresses a laptop can reach it. They are looked up anew each time.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use if_addrs::IfOperStatus;
use tegralens_link::Ticket;

/// Only containers and virtual machines on the board can reach interfaces whose names start like these.
const INNER_PREFIXES: [&str; 12] =
    ["docker", "br-", "veth", "virbr", "cni", "podman", "flannel", "cali", "cilium", "lxc", "lxd", "kube-"];

/// The name of a Jetson's USB bridge. It exists, with a default route, also when no cable is plugged in.
const USB_BRIDGE: &str = "l4tbr0";

/// One address of one interface.
pub(crate) struct InterfaceAddress {
    pub(crate) name: String,
    pub(crate) index: u32,
    pub(crate) ip: IpAddr,
    pub(crate) has_carrier: bool,
}

/// The addresses on which a socket that is bound to `bound` receives from other machines.
pub(crate) fn interface_addresses(bound: IpAddr) -> Vec<InterfaceAddress> {
    let table = std::fs::read_to_string("/proc/net/if_inet6").unwrap_or_default();
    let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter().map(|interface| InterfaceAddress {
        ip: interface.ip(),
        index: interface.index.unwrap_or_default(),
        has_carrier: interface.oper_status == IfOperStatus::Up,
        name: interface.name,
    });
    all.filter(|address| address.serves(bound) && (address.ip == bound || !is_temporary(address.ip, &table))).collect()
}

impl InterfaceAddress {
    fn serves(&self, bound: IpAddr) -> bool {
        let is_inner = INNER_PREFIXES.iter().any(|prefix| self.name.starts_with(prefix));
        let is_covered = bound.is_unspecified() && (bound.is_ipv6() || self.ip.is_ipv4());
        !self.ip.is_loopback() && (self.ip == bound || is_covered && !is_inner)
    }
}

/// Whether `ip` is one of IPv6's temporary addresses, which last a day, or is deprecated.
fn is_temporary(ip: IpAddr, if_inet6: &str) -> bool {
    const TEMPORARY_OR_DEPRECATED: u32 = 0x01 | 0x20;

    let flags_of = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let is_its = ip == Ipv6Addr::from_bits(u128::from_str_radix(fields.next()?, 16).ok()?);
        u32::from_str_radix(fields.nth(3).filter(|_| is_its)?, 16).ok()
    };
    if_inet6.lines().find_map(flags_of).is_some_and(|flags| flags & TEMPORARY_OR_DEPRECATED != 0)
}

/// The addresses for a ticket, the likeliest first. There is at least one.
pub(crate) fn reachable(bound: SocketAddr) -> Vec<String> {
    if !bound.ip().is_unspecified() {
        return vec![bound.to_string()];
    }
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    choose(interface_addresses(bound.ip()), &routes)
        .into_iter()
        .map(|ip| SocketAddr::new(ip, bound.port()).to_string())
        .collect()
}

fn choose(mut interface_addresses: Vec<InterfaceAddress>, routes: &str) -> Vec<IpAddr> {
    let has_default_route =
        |name: &str| routes.lines().any(|route| route.split_ascii_whitespace().take(2).eq([name, "00000000"]));
    // A link-local address needs a zone, which only the laptop knows.
    interface_addresses.retain(|address| !matches!(address.ip, IpAddr::V6(ip) if ip.is_unicast_link_local()));
    interface_addresses
        .sort_by_key(|it| (it.ip.is_ipv6(), it.name == USB_BRIDGE, !it.has_carrier, !has_default_route(&it.name)));
    interface_addresses.dedup_by(|next, one| next.ip.is_ipv6() && one.ip.is_ipv6() && next.name == one.name);
    // Two places stay free for the addresses by which `deploy` knows the board.
    let ips: Vec<_> =
        interface_addresses.into_iter().map(|address| address.ip).take(Ticket::MAX_ADDRESSES - 2).collect();
    if ips.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { ips }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routed_then_others_then_usb_then_ipv6_and_never_docker() {
        let all = [
            ("lo", "127.0.0.1"),
            ("docker0", "172.17.0.1"),
            ("l4tbr0", "192.168.55.1"),
            ("eth0", "fe80::1"),
            ("eth0", "2001:db8::1"),
            ("eth0", "2001:db8::2"),
            ("eth0", "192.0.2.1"),
            ("wlan0", "192.0.2.2"),
        ];
        let routes = "l4tbr0\t00000000\t6437A8C0\neth0\t000200C0\t00000000\nwlan0\t00000000\t010200C0\n";
        let among = |count, bound: &str| {
            let interface_addresses = all.iter().take(count).map(|(name, ip)| InterfaceAddress {
                name: name.to_string(),
                index: 0,
                ip: ip.parse().unwrap(),
                has_carrier: true,
            });
            format!(
                "{:?}",
                choose(interface_addresses.filter(|address| address.serves(bound.parse().unwrap())).collect(), routes)
            )
        };
        assert_eq!(among(8, "::"), "[192.0.2.2, 192.0.2.1, 192.168.55.1, 2001:db8::1]");
        assert_eq!(among(7, "0.0.0.0"), "[192.0.2.1, 192.168.55.1]");
        assert_eq!(among(2, "::"), "[127.0.0.1]");
    }

    #[test]
    fn a_temporary_address_is_passing() {
        let table =
            "20010db8000000000000000000000001 02 40 00 00 eth0\n20010db8000000000000000000000002 02 40 00 01 eth0\n";
        let passing = ["2001:db8::1", "2001:db8::2", "192.0.2.1"].map(|ip| is_temporary(ip.parse().unwrap(), table));
        assert_eq!(passing, [false, true, false]);
    }
}
