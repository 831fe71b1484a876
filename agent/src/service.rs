//! Puts the agent together.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::anyhow;
use tegralens_link::{Listener, Ticket};
use tegralens_protocol::probe_socket;
use tokio::net::UnixListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::black_box::{self, BlackBox, BlackBoxOptions, Scribe};
use crate::control::{self, Request};
use crate::files::Root;
use crate::history::History;
use crate::intake::Probes;
use crate::keyring::Keyring;
use crate::places::Places;
use crate::sampler::{Publisher, Sampler};
use crate::sockets::{self, RuntimeDirectory};
use crate::status::Status;
use crate::viewers::Audience;
use crate::{address, intake, lock, monotonic_ns, sensors};

/// Samples a second, unless the user asks for another rate.
pub const DEFAULT_RATE_HZ: f64 = 10.0;

/// How to run an agent.
pub struct Config {
    /// Where `proc`, `sys`, `etc`, `var`, `run` and `dev` are read.
    pub root: PathBuf,
    /// Where its own files go.
    pub places: Places,
    /// The UDP address for viewers.
    pub listen: SocketAddr,
    /// From 1 to 200.
    pub rate_hz: f64,
    /// Whether the key and the secret are stored, so that a ticket outlasts this run.
    pub keeps_identity: bool,
    /// Unless it keeps none.
    pub black_box: Option<BlackBoxOptions>,
}

/// An agent that samples and has its sockets, but does not answer on them yet.
pub struct Agent {
    runtime: Runtime,
    parts: Parts,
    probes: UnixListener,
    control: UnixListener,
}

struct Parts {
    listener: Listener,
    bound: SocketAddr,
    keyring: Keyring,
    history: Arc<History>,
    probes: Arc<Probes>,
    sampler: Sampler,
    /// After the sampler, so that it gets the last readings.
    black_box: Option<BlackBox>,
    _directory: RuntimeDirectory,
}

impl Agent {
    /// Does all that can fail.
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let entered = runtime.enter();

        let state = config.keeps_identity.then(|| config.places.state()).transpose()?;
        let directory = RuntimeDirectory::claim(config.places.runtime_to_serve())?;
        let keyring = Keyring::open(state.as_deref())?;
        let listener = Listener::bind(config.listen, &keyring.identity.borrow())
            .map_err(|error| explain_bind(config.listen, &error))?;
        // Any user's program may be traced.
        let probes = directory.listen(probe_socket::FILE_NAME, 0o666, None)?;
        let control = directory.listen(control::FILE_NAME, 0o660, sockets::group_id(control::GROUP))?;

        let (history, started_ns) = (Arc::new(History::of_new_run()), monotonic_ns());
        let (root, period) = (Arc::new(Root::new(&config.root)), Duration::from_secs_f64(config.rate_hz.recip()));
        let sampler = Sampler::start(&sensors::ALL, root, period, Some(Publisher::new(Arc::clone(&history))))?;

        let black_box = config.black_box.map(|options| {
            let (directory, latest) = (black_box::directory(config.places.state()?), Arc::clone(&sampler.latest));
            anyhow::Ok(BlackBox::start(Scribe::new(directory, options, Arc::clone(&history), latest, started_ns))?)
        });
        let (black_box, registry) = (black_box.transpose()?, Arc::default());
        let bound = listener.address()?;
        drop(entered);
        let parts =
            Parts { listener, bound, keyring, history, probes: registry, sampler, black_box, _directory: directory };
        Ok(Self { runtime, parts, probes, control })
    }

    /// The address that it is bound to.
    pub fn address(&self) -> SocketAddr {
        self.parts.bound
    }

    /// What a viewer needs.
    pub fn ticket(&self) -> Ticket {
        self.parts.ticket()
    }

    /// Serves until SIGINT or SIGTERM.
    pub fn serve_until_signal(self) -> io::Result<()> {
        let entered = self.runtime.enter();
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        drop(entered);
        self.serve_until(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        Ok(())
    }

    /// Serves on a thread of its own.
    pub fn spawn(self) -> io::Result<RunningAgent> {
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("agent".into()).spawn(|| self.serve_until(stopped))?;
        Ok(RunningAgent(Some((stop, thread))))
    }

    fn serve_until(self, stop: impl Future) {
        let Self { runtime, parts, probes, control } = self;
        let audience = Audience::new(
            Arc::clone(&parts.history),
            Arc::clone(&parts.sampler.latest),
            Arc::clone(&parts.probes),
            parts.black_box.as_ref().map(|black_box| black_box.access.clone()),
            parts.keyring.identity.subscribe(),
        );
        runtime.block_on(async {
            tokio::select! {
                () = audience.serve(&parts.listener) => {}
                () = intake::serve(probes, &parts.history, &parts.probes) => {}
                () = control::serve(control, |request| parts.answer(request)) => {}
                _ = stop => {}
            }
            parts.listener.close().await;
        });
    }
}

impl Parts {
    fn ticket(&self) -> Ticket {
        Ticket::new(address::reachable(self.bound).to_string(), &self.keyring.identity.borrow())
    }

    fn answer(&self, request: Request) -> anyhow::Result<serde_json::Value> {
        match request {
            Request::Rotate => self.keyring.rotate()?,
            Request::SetTracing(order) => self.probes.order(order),
            _ => {}
        }
        Ok(match request {
            Request::Ticket | Request::Rotate => self.ticket().reveal().into(),
            Request::Status => serde_json::to_value(Status::of(&lock(&self.sampler.latest)))?,
            Request::Programs | Request::SetTracing(_) => serde_json::to_value(self.probes.programs())?,
        })
    }
}

/// An agent on a thread, which stops when this is dropped.
pub struct RunningAgent(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Drop for RunningAgent {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            drop(thread.join());
        }
    }
}

fn explain_bind(address: SocketAddr, error: &io::Error) -> anyhow::Error {
    let port = address.port();
    match error.kind() {
        ErrorKind::AddrInUse => anyhow!(
            "UDP port {port} is in use. Stop what holds it (`ss -ulpn sport = :{port}` tells), or choose another with --listen"
        ),
        ErrorKind::AddrNotAvailable => {
            anyhow!("{} is no address of this machine. Use --listen 0.0.0.0:{port} for all of them", address.ip())
        }
        _ => anyhow!("cannot listen on {address}: {error}. Choose another address or port with --listen"),
    }
}
