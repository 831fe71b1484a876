//! A UDP relay on loopback that can be cut.

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tegralens_link::Ticket;

pub(crate) struct Relay {
    /// The agent's ticket with the relay's address.
    pub(crate) ticket: String,
    is_cut: Arc<AtomicBool>,
}

impl Relay {
    /// For one viewer at a time. It ends when it is dropped.
    pub(crate) fn to(ticket: &str) -> Self {
        let mut ticket: Ticket = ticket.parse().unwrap();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let agent = std::mem::replace(&mut ticket.address, socket.local_addr().unwrap().to_string()).parse().unwrap();
        let is_cut = Arc::new(AtomicBool::new(false));
        let alive = Arc::downgrade(&is_cut);
        std::thread::spawn(move || {
            let (mut packet, mut viewer) = ([0; 65_536], agent);
            while let Some(is_cut) = alive.upgrade() {
                if let Ok((bytes, from)) = socket.recv_from(&mut packet)
                    && !is_cut.load(Ordering::SeqCst)
                {
                    viewer = if from == agent { viewer } else { from };
                    drop(socket.send_to(&packet[..bytes], if from == agent { viewer } else { agent }));
                }
            }
        });
        Self { ticket: ticket.reveal(), is_cut }
    }

    pub(crate) fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::SeqCst);
    }
}
