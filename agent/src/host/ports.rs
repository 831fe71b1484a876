//! Binds the agent's network ports, or says why it cannot.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::anyhow;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// Binds `address` with `bind`. `[::]` stands for all addresses, also on a kernel without IPv6.
pub(crate) fn bind<T>(
    address: SocketAddr,
    [protocol, flag]: [&str; 2],
    bind: impl Fn(SocketAddr) -> io::Result<T>,
) -> anyhow::Result<T> {
    let port = address.port();
    let lacks_ipv6 = |error: &io::Error| {
        address.ip() == Ipv6Addr::UNSPECIFIED && Errno::from_io_error(error) == Some(Errno::AFNOSUPPORT)
    };
    let bound = bind(address)
        .or_else(|error| if lacks_ipv6(&error) { bind((Ipv4Addr::UNSPECIFIED, port).into()) } else { Err(error) });
    bound.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!(
            "{protocol} port {port} is in use. Stop what holds it (`ss -tulpn sport = :{port}` tells), or choose another with {flag}"
        ),
        ErrorKind::AddrNotAvailable => {
            anyhow!("{} is no address of this machine. Use {flag} 0.0.0.0:{port} for all of them", address.ip())
        }
        _ => anyhow!("cannot listen on {address}: {error}. Choose another address or port with {flag}"),
    })
}

pub(crate) fn listen_on_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    const BACKLOG: i32 = 32;

    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // The last scrape's connection lingers for a minute after a restart.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
