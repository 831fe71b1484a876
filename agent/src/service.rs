//! Puts the agent together.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tegralens_link::{Listener, Ticket};
use tegralens_protocol::probe_socket;
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::black_box::{self, BlackBox, BlackBoxOptions, Scribe};
use crate::control::{self, Request};
use crate::files::Root;
use crate::hardware::Hardware;
use crate::history::History;
use crate::intake::Probes;
use crate::keyring::Keyring;
use crate::places::Places;
use crate::ports::{bind, listen_on_tcp};
use crate::prometheus::Exporter;
use crate::sampler::{Publisher, Sampler};
use crate::sockets::RuntimeDirectory;
use crate::status::Status;
use crate::viewers::Audience;
use crate::{accounts, address, announcer, intake, lock, monotonic_ns, sensors};

/// Samples a second, unless the user asks for another rate.
pub const DEFAULT_RATE_HZ: f64 = 10.0;

/// Enough for a local network, and not felt in a restart.
const LAST_FRAMES_PATIENCE: Duration = Duration::from_millis(100);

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
    /// Whether it can be found by mDNS.
    pub announces: bool,
    /// The TCP address of `/metrics`, if there is to be one.
    pub prometheus: Option<SocketAddr>,
    /// Whether a sampler of the hardware counters is to come.
    pub takes_counters: bool,
    /// Whether whole command lines are sent and kept, and not only what tells programs apart.
    pub shows_arguments: bool,
}

impl Config {
    /// For an agent within another program: on a free loopback port, and with nothing that outlasts it.
    pub fn embedded(places: Places) -> Self {
        Self {
            root: "/".into(),
            places,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            rate_hz: DEFAULT_RATE_HZ,
            keeps_identity: false,
            black_box: None,
            announces: false,
            prometheus: None,
            takes_counters: false,
            shows_arguments: false,
        }
    }
}

/// An agent that samples and has its sockets, but does not answer on them yet.
pub struct Agent {
    runtime: Runtime,
    parts: Parts,
    probes: UnixListener,
    control: UnixListener,
    metrics: Option<(TcpListener, Exporter)>,
}

struct Parts {
    listener: Listener,
    bound: SocketAddr,
    announces: bool,
    started_ns: u64,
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
        let root = Arc::new(Root::new(&config.root).showing_arguments(config.shows_arguments));
        let keyring = match state {
            Some(state) => Keyring::open(&state, Hardware::read(Arc::clone(&root)))?,
            None => Keyring::in_memory()?,
        };
        let listener =
            bind(config.listen, ["UDP", "--listen"], |address| Listener::bind(address, &keyring.identity.borrow()))?;
        let scrapes =
            config.prometheus.map(|address| bind(address, ["TCP", "--prometheus"], listen_on_tcp)).transpose()?;
        // Any user's program may be traced.
        let probes = directory.listen(probe_socket::FILE_NAME, 0o666, None)?;
        let control = directory.listen(control::FILE_NAME, 0o660, accounts::group_id(accounts::SERVICE))?;

        let (history, started_ns) = (Arc::new(History::of_new_run().noted_in(&directory.path)), monotonic_ns());
        let period = Duration::from_secs_f64(config.rate_hz.recip());
        let sampler = Sampler::start(&sensors::ALL, root, period, Some(Publisher::new(Arc::clone(&history))))?;

        let black_box = config.black_box.map(|options| {
            let (directory, latest) = (black_box::directory(config.places.state()?), Arc::clone(&sampler.latest));
            anyhow::Ok(BlackBox::start(Scribe::new(directory, options, Arc::clone(&history), latest, started_ns))?)
        });
        let black_box = black_box.transpose()?;
        let registry = Arc::new(Probes::feeding(sampler.counters(), Arc::clone(&sampler.latest)));
        if config.takes_counters {
            lock(&sampler.counters()).expect_sampler(started_ns);
        }
        let export = || Exporter::start(&history, Arc::clone(&sampler.latest), Arc::clone(&registry));
        let metrics = scrapes.map(|scrapes| export().map(|exporter| (scrapes, exporter))).transpose()?;
        let (bound, announces) = (listener.address()?, config.announces);
        drop(entered);
        let parts = Parts {
            listener,
            bound,
            announces,
            started_ns,
            keyring,
            history,
            probes: registry,
            sampler,
            black_box,
            _directory: directory,
        };
        Ok(Self { runtime, parts, probes, control, metrics })
    }

    /// The address that it is bound to.
    pub fn address(&self) -> SocketAddr {
        self.parts.bound
    }

    /// That of `/metrics`.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref()?.0.local_addr().ok()
    }

    /// What a viewer needs.
    pub fn ticket(&self) -> Ticket {
        self.parts.ticket()
    }

    /// Serves until SIGINT or SIGTERM, or with `stops_at_hangup` until SIGHUP.
    pub fn serve_until_signal(self, stops_at_hangup: bool) -> io::Result<()> {
        let entered = self.runtime.enter();
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut hangup = stops_at_hangup.then(|| signal(SignalKind::hangup())).transpose()?;
        drop(entered);
        self.serve_until(async {
            tokio::select! {
                Some(()) = async { hangup.as_mut()?.recv().await } => {}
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
        let Self { runtime, parts, probes, control, metrics } = self;
        let audience = Audience::new(
            Arc::clone(&parts.history),
            Arc::clone(&parts.sampler.latest),
            Arc::clone(&parts.probes),
            parts.black_box.as_ref().map(|black_box| black_box.access.clone()),
            parts.keyring.identity.subscribe(),
            parts.announces,
        );
        runtime.block_on(async {
            if let Some((scrapes, exporter)) = metrics {
                tokio::spawn(exporter.serve(scrapes));
            }
            if parts.announces {
                let (latest, fingerprint) =
                    (Arc::clone(&parts.sampler.latest), parts.keyring.identity.borrow().fingerprint());
                let subject = announcer::Subject::new(latest, fingerprint, parts.bound.port());
                tokio::spawn(announcer::serve(parts.bound.ip(), subject));
            }
            tokio::select! {
                () = audience.serve(&parts.listener) => {}
                () = intake::serve(probes, &parts.history, &parts.probes) => {}
                () = control::serve(control, |request| parts.answer(request)) => {}
                _ = stop => {}
            }
            // Viewers get the last frames, which they would otherwise have to count as lost.
            parts.sampler.stop();
            tokio::time::sleep(LAST_FRAMES_PATIENCE).await;
            parts.listener.close().await;
        });
    }
}

impl Parts {
    fn ticket(&self) -> Ticket {
        let ticket = Ticket::new(String::new(), &self.keyring.identity.borrow());
        Ticket { addresses: address::reachable(self.bound), ..ticket }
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
            Request::Age => ((monotonic_ns() - self.started_ns) / 1_000_000).into(),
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
