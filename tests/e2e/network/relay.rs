//! A UDP relay on loopback that can be cut, lossy or thin.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tegralens_link::Ticket;

/// What a thin link queues before it drops.
const MAX_QUEUE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Default)]
pub(crate) struct LinkQuality {
    /// Of the packets in each direction.
    pub(crate) loss: f64,
    /// Each packet is held for up to so long, and so overtaken.
    pub(crate) jitter: Duration,
    /// From the agent.
    pub(crate) bytes_per_second: Option<u32>,
}

pub(crate) struct Relay {
    /// The agent's ticket with the relay's address.
    pub(crate) ticket: String,
    /// With how many bytes from the agent it has let through.
    state: Arc<Mutex<(LinkQuality, usize)>>,
}

impl Relay {
    /// For one viewer at a time. It ends when it is dropped.
    pub(crate) fn to(ticket: &str) -> Self {
        let mut ticket: Ticket = ticket.parse().unwrap();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let agent: SocketAddr =
            std::mem::replace(&mut ticket.addresses[0], socket.local_addr().unwrap().to_string()).parse().unwrap();
        let state = Arc::new(Mutex::new((LinkQuality::default(), 0)));
        let alive = Arc::downgrade(&state);
        std::thread::spawn(move || {
            let (mut packet, mut viewer, mut random) = ([0; 65_536], agent, fastrand::Rng::with_seed(1));
            let (mut held, mut free_from) = (BTreeMap::<_, (Vec<u8>, SocketAddr)>::new(), Instant::now());
            while let Some(state) = alive.upgrade() {
                socket.set_read_timeout(Some(Duration::from_millis(if held.is_empty() { 100 } else { 1 }))).unwrap();
                let (received, now) = (socket.recv_from(&mut packet), Instant::now());
                let (quality, passed_bytes) = &mut *state.lock().unwrap();
                if let Some((bytes, from)) = received.ok().filter(|_| random.f64() >= quality.loss) {
                    viewer = if from == agent { viewer } else { from };
                    let rate = quality.bytes_per_second.filter(|_| from == agent);
                    let sent = rate.map_or(now, |rate| free_from.max(now) + Duration::from_secs(bytes as u64) / rate);
                    if rate.is_none() || free_from < now + MAX_QUEUE {
                        free_from = free_from.max(sent);
                        *passed_bytes += if from == agent { bytes } else { 0 };
                        let to = if from == agent { viewer } else { agent };
                        held.insert(sent + quality.jitter.mul_f64(random.f64()), (packet[..bytes].to_vec(), to));
                    }
                }
                for (_, (packet, to)) in held.extract_if(..=now, |_, _| true) {
                    drop(socket.send_to(&packet, to));
                }
            }
        });
        Self { ticket: ticket.reveal(), state }
    }

    pub(crate) fn set(&self, quality: LinkQuality) {
        self.state.lock().unwrap().0 = quality;
    }

    pub(crate) fn set_cut(&self, is_cut: bool) {
        self.set(LinkQuality { loss: is_cut.into(), ..LinkQuality::default() });
    }

    pub(crate) fn set_rate(&self, bytes_per_second: u32) {
        self.set(LinkQuality { bytes_per_second: Some(bytes_per_second), ..LinkQuality::default() });
    }

    pub(crate) fn passed_bytes(&self) -> usize {
        self.state.lock().unwrap().1
    }
}
