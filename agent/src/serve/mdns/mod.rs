//! Announces the agent by multicast DNS (RFC 6762), beside Avahi or without it.
//!
//! It only answers, and remembers nothing that it hears: a full responder would cache whatever the network sends.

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

pub(crate) use records::Announcement;

const PORT: u16 = 5353;
const GROUP_V4: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 251);
const GROUP_V6: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0xfb);

/// Interfaces are listed again this often, since cables are plugged in and leases change.
const RESCAN_PERIOD: Duration = Duration::from_secs(5);

/// This is the least that the RFC allows between two answers, and so all that a flood of queries can get.
const ANSWER_PAUSE: Duration = Duration::from_secs(1);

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

/// Answers queries on each network, for ever.
pub(crate) async fn serve(bound: IpAddr, announcement: Announcement) {
    let announcement = Arc::new(announcement);
    loop {
        let (known, mut responders) = (networks(bound), JoinSet::new());
        for (&index, ips) in &known {
            let ips: Vec<_> = ips.iter().copied().take(MAX_ADDRESSES_OF_ONE).collect();
            for &ip in [IpAddr::is_ipv4, IpAddr::is_ipv6].iter().filter_map(|is_its| ips.iter().find(|ip| is_its(ip))) {
                match join(index, ip) {
                    Ok((socket, group)) => {
                        drop(responders.spawn(respond(socket, group, ips.clone(), announcement.clone())))
                    }
                    Err(error) => log::warn!("cannot announce itself on {ip}: {error}"),
                }
            }
        }
        while networks(bound) == known && responders.try_join_next().is_none() {
            sleep(RESCAN_PERIOD).await;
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

async fn respond(socket: UdpSocket, group: SocketAddr, ips: Vec<IpAddr>, announcement: Arc<Announcement>) {
    let (mut owed, mut allowed, mut query) = (UNASKED_ANSWERS, Instant::now(), [0; MAX_QUERY_BYTES]);
    loop {
        tokio::select! {
            biased;
            () = sleep_until(allowed), if owed > 0 => {
                (owed, allowed) = (owed - 1, Instant::now() + ANSWER_PAUSE);
                if let Ok(answer) = announcement.answer(&ips) {
                    // Sending fails on an interface that is going down or an address that is not yet usable. Whoever
                    // asked asks again.
                    drop(socket.send_to(&answer, group).await);
                }
            }
            received = socket.recv(&mut query) => {
                let Ok(bytes) = received else { return };
                if owed == 0 && announcement.is_asked_for(&query[..bytes]) {
                    owed = 1;
                }
            }
        }
    }
}
