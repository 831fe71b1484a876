//! Announces the agent by multicast DNS (RFC 6762), beside Avahi or without it.
//!
//! It only answers, and remembers nothing that it hears. The responder of the crate mdns-sd, with which the laptop searches,
//! caches whatever the network sends, and takes no command while packets keep coming. Nothing can bound its memory.

mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::host::addresses::{self, InterfaceAddress};
use crate::host::clock::monotonic_ns;

pub(crate) use records::Announcement;

const PORT: u16 = 5353;
const GROUP_V4: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 251);
const GROUP_V6: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0xfb);

/// Interfaces are listed again this often, since cables are plugged in and leases change.
const RESCAN_PERIOD: Duration = Duration::from_secs(5);

/// This is the least that the RFC allows between two answers, and so all that a flood of queries can get.
const ANSWER_PAUSE: Duration = Duration::from_secs(1);

/// An answer waits for this long and up to 100 ms more, so that many boards do not all answer at once (6).
const LEAST_DELAY: Duration = Duration::from_millis(20);

/// A one-shot resolver is answered at its own address, which could be forged. So such answers are limited too.
const ONE_SHOT_ANSWERS_PER_PAUSE: u32 = 10;

const UNASKED_ANSWERS: u32 = 2;
const MAX_NETWORKS: usize = 16;
const MAX_ADDRESSES_OF_ONE: usize = 8;
const MAX_QUERY_BYTES: usize = 1500;

/// Each interface's addresses, by its index.
type Networks = BTreeMap<u32, BTreeSet<IpAddr>>;

fn networks(bound: IpAddr) -> Networks {
    let mut networks = Networks::new();
    for InterfaceAddress { index, ip, .. } in
        addresses::interface_addresses(bound).into_iter().filter(|address| address.has_carrier)
    {
        networks.entry(index).or_default().insert(ip);
    }
    networks.into_iter().take(MAX_NETWORKS).collect()
}

/// The socket of one address family on one interface.
struct Link {
    socket: UdpSocket,
    group: SocketAddr,
    /// The interface's addresses, of both families.
    ips: Vec<IpAddr>,
}

fn links(networks: &Networks) -> Vec<Link> {
    let mut links = Vec::new();
    for (&index, ips) in networks {
        let ips: Vec<_> = ips.iter().copied().take(MAX_ADDRESSES_OF_ONE).collect();
        for &ip in [IpAddr::is_ipv4, IpAddr::is_ipv6].iter().filter_map(|is_its| ips.iter().find(|ip| is_its(ip))) {
            match join(index, ip) {
                Ok((socket, group)) => links.push(Link { socket, group, ips: ips.clone() }),
                Err(error) => log::warn!("cannot announce itself on {ip}: {error}"),
            }
        }
    }
    links
}

/// Answers queries on each network, for ever.
pub(crate) async fn serve(bound: IpAddr, announcement: &Arc<Announcement>) {
    loop {
        let (known, mut responders) = (networks(bound), JoinSet::new());
        for link in links(&known) {
            responders.spawn(respond(link, Arc::clone(announcement)));
        }
        while networks(bound) == known && responders.try_join_next().is_none() {
            sleep(RESCAN_PERIOD).await;
        }
    }
}

/// Tells each network that the agent has stopped.
pub(crate) async fn say_goodbye(bound: IpAddr, announcement: &Announcement) {
    for link in links(&networks(bound)) {
        link.send(announcement.goodbye(&link.ips), link.group).await;
    }
}

impl Link {
    async fn send(&self, packet: simple_dns::Result<Vec<u8>>, to: SocketAddr) {
        // Sending fails on an interface that is going down or an address that is not yet usable. Whoever asked asks again.
        if let Ok(packet) = packet {
            drop(self.socket.send_to(&packet, to).await);
        }
    }
}

/// A socket that hears only the group on that interface, so that it takes no unicast packet away from Avahi.
fn join(index: u32, ip: IpAddr) -> io::Result<(UdpSocket, SocketAddr)> {
    const HOPS: u32 = 255;

    let socket = Socket::new(if ip.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 }, Type::DGRAM, None)?;
    let group: SocketAddr = match ip {
        IpAddr::V4(ip) => {
            socket.set_multicast_all_v4(false)?;
            socket.join_multicast_v4(&GROUP_V4, &ip)?;
            socket.set_multicast_if_v4(&ip)?;
            socket.set_multicast_ttl_v4(HOPS)?;
            (GROUP_V4, PORT).into()
        }
        IpAddr::V6(_) => {
            socket.join_multicast_v6(&GROUP_V6, index)?;
            socket.set_multicast_hops_v6(HOPS)?;
            SocketAddrV6::new(GROUP_V6, PORT, 0, index).into()
        }
    };
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&group.into())?;
    Ok((UdpSocket::from_std(socket.into())?, group))
}

async fn respond(link: Link, announcement: Arc<Announcement>) {
    let (mut owed, mut allowed, mut bytes) = (UNASKED_ANSWERS, Instant::now(), [0; MAX_QUERY_BYTES]);
    let (mut one_shots_left, mut one_shots_renewed) = (0, Instant::now());
    loop {
        tokio::select! {
            biased;
            () = sleep_until(allowed), if owed > 0 => {
                (owed, allowed) = (owed - 1, Instant::now() + ANSWER_PAUSE);
                link.send(announcement.answer(&link.ips), link.group).await;
            }
            received = link.socket.recv_from(&mut bytes) => {
                let Ok((length, sender)) = received else { return };
                let (Some(query), now) = (announcement.query(&bytes[..length]), Instant::now()) else { continue };
                if sender.port() != PORT {
                    if now >= one_shots_renewed {
                        (one_shots_left, one_shots_renewed) = (ONE_SHOT_ANSWERS_PER_PAUSE, now + ANSWER_PAUSE);
                    }
                    if one_shots_left > 0 {
                        one_shots_left -= 1;
                        link.send(announcement.one_shot_answer(&query, &link.ips), sender).await;
                    }
                } else if owed == 0 && !announcement.is_known_to(&query, &link.ips) {
                    // The last digits of a board's clock are random enough to keep boards apart.
                    let delay = LEAST_DELAY + Duration::from_millis(monotonic_ns() / 1000 % 100);
                    (owed, allowed) = (1, allowed.max(now + delay));
                }
            }
        }
    }
}
