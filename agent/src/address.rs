//! Which of the board's addresses goes into the ticket.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Interfaces that only containers and virtual machines on the board can reach.
const INNER_PREFIXES: [&str; 6] = ["docker", "br-", "veth", "virbr", "cni", "podman"];

/// The address at which a laptop most likely reaches a socket bound to `bound`. It is asked anew for each ticket.
pub(crate) fn reachable(bound: SocketAddr) -> SocketAddr {
    if !bound.ip().is_unspecified() {
        return bound;
    }
    let interfaces = if_addrs::get_if_addrs()
        .unwrap_or_default()
        .into_iter()
        .map(|interface| (interface.name.clone(), interface.ip()));
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    SocketAddr::new(choose(interfaces, &routes), bound.port())
}

fn choose(interfaces: impl Iterator<Item = (String, IpAddr)>, routes: &str) -> IpAddr {
    let has_default_route =
        |name: &str| routes.lines().any(|route| route.split_ascii_whitespace().take(2).eq([name, "00000000"]));
    interfaces
        .filter(|(name, ip)| {
            ip.is_ipv4() && !ip.is_loopback() && !INNER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        })
        // A Jetson's USB bridge is there, with a default route, also when no cable is.
        .min_by_key(|(name, _)| (name == "l4tbr0", !has_default_route(name)))
        .map_or(Ipv4Addr::LOCALHOST.into(), |(_, ip)| ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_routed_interface_beats_usb_and_docker() {
        let all = [
            ("lo", "127.0.0.1"),
            ("docker0", "172.17.0.1"),
            ("l4tbr0", "192.168.55.1"),
            ("eth0", "192.0.2.1"),
            ("wlan0", "192.0.2.2"),
        ];
        let routes = "l4tbr0\t00000000\t6437A8C0\neth0\t000200C0\t00000000\nwlan0\t00000000\t010200C0\n";
        let among = |count| {
            choose(all.iter().take(count).map(|(name, ip)| (name.to_string(), ip.parse().unwrap())), routes).to_string()
        };
        assert_eq!([5, 4, 3, 2].map(among), ["192.0.2.2", "192.0.2.1", "192.168.55.1", "127.0.0.1"]);
    }
}
