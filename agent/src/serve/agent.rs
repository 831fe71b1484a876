//! Starts the sampler, the intake, the black box and the servers, and runs them together.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tegralens_common::probe_socket;
use tegralens_link::{Listener, Ticket};
use tegralens_protocol::SetCpuSampling;
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::black_box::{self, BlackBox, BlackBoxOptions, BlackBoxWriter};
use super::control::{self, Request};
use super::mdns;
use super::prometheus::Exporter;
use super::status::Status;
use super::viewers::ViewerServer;
use super::watcher::WatcherState;
use crate::collect::intake::{self, ProbeRegistry};
use crate::collect::sampler::{Publisher, Sampler};
use crate::collect::sensors;
use crate::history::History;
use crate::host::clock::monotonic_ns;
use crate::host::directories::Directories;
use crate::host::files::Root;
use crate::host::hardware_ids::HardwareIds;
use crate::host::identity_store::IdentityStore;
use crate::host::lock::lock;
use crate::host::ports::{bind, listen_on_tcp};
use crate::host::sockets::RuntimeDirectory;
use crate::host::{accounts, addresses};

/// Samples a second, unless the user asks for another rate.
pub const DEFAULT_RATE_HZ: f64 = 10.0;

/// How long viewers get for the last wire frames. This is enough for a local network, and is not felt in a restart.
const LAST_FRAMES_PATIENCE: Duration = Duration::from_millis(100);

/// How to run an agent.
pub struct Config {
    /// Where `proc`, `sys`, `etc`, `var`, `run` and `dev` are read.
    pub root: PathBuf,
    /// Where the agent's own files go.
    pub directories: Directories,
    /// The UDP address for viewers.
    pub listen: SocketAddr,
    /// Samples a second, from 1 to 200.
    pub rate_hz: f64,
    /// Whether the key and the secret are stored, so that a ticket outlasts this run.
    pub keeps_identity: bool,
    /// The black box, if there is to be one.
    pub black_box: Option<BlackBoxOptions>,
    /// Whether it can be found by mDNS.
    pub announces: bool,
    /// The TCP address of `/metrics`, if there is to be one.
    pub prometheus: Option<SocketAddr>,
    /// Whether a sampler of the hardware counters is to come.
    pub takes_counters: bool,
    /// Whether nvgpu's context switches are always traced, and not only when a viewer asks.
    pub measures_gpu_time: bool,
    /// Whether whole command lines are sent and kept, and not only what tells programs apart.
    pub shows_arguments: bool,
}

impl Config {
    /// For an agent within another program: on a free loopback port, and with nothing that outlasts it.
    pub fn embedded(directories: Directories) -> Self {
        Self {
            root: "/".into(),
            directories,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            rate_hz: DEFAULT_RATE_HZ,
            keeps_identity: false,
            black_box: None,
            announces: false,
            prometheus: None,
            takes_counters: false,
            measures_gpu_time: false,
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
    identity_store: IdentityStore,
    history: Arc<History>,
    probes: Arc<ProbeRegistry>,
    watcher: Arc<WatcherState>,
    root: PathBuf,
    sampler: Sampler,
    /// Fields are dropped in order. The black box comes after the sampler, so that it gets the last readings.
    black_box: Option<BlackBox>,
    _directory: RuntimeDirectory,
}

impl Agent {
    /// Binds the sockets and starts sampling. Everything that can fail happens here.
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let entered = runtime.enter();

        let state = config.keeps_identity.then(|| config.directories.state()).transpose()?;
        let directory = RuntimeDirectory::claim(config.directories.runtime_to_serve())?;
        let root = Arc::new(Root::new(&config.root).showing_arguments(config.shows_arguments));
        let watcher = Arc::new(WatcherState::new(state.clone()));
        let identity_store = match state {
            Some(state) => IdentityStore::open(&state, HardwareIds::read(Arc::clone(&root)))?,
            None => IdentityStore::in_memory()?,
        };
        let listener = bind(config.listen, ["UDP", "--listen"], |address| {
            Listener::bind(address, &identity_store.identity.borrow())
        })?;
        let scrapes =
            config.prometheus.map(|address| bind(address, ["TCP", "--prometheus"], listen_on_tcp)).transpose()?;
        // Any user's program may be traced.
        let probes = directory.listen(probe_socket::FILE_NAME, 0o666, None)?;
        let control = directory.listen(control::FILE_NAME, 0o660, accounts::group_id(accounts::SERVICE))?;

        let (history, started_ns) = (Arc::new(History::of_new_run().noted_in(&directory.path)), monotonic_ns());
        let period = Duration::from_secs_f64(config.rate_hz.recip());
        let sampler = Sampler::start(sensors::ALL, root, period, Some(Publisher::new(Arc::clone(&history))))?;

        let black_box = config.black_box.map(|options| {
            let (directory, latest) = (black_box::directory(config.directories.state()?), Arc::clone(&sampler.latest));
            anyhow::Ok(BlackBox::start(BlackBoxWriter::new(
                directory,
                options,
                Arc::clone(&history),
                latest,
                started_ns,
            ))?)
        });
        let black_box = black_box.transpose()?;
        let registry = Arc::new(ProbeRegistry::new(sampler.counters(), Arc::clone(&sampler.latest)));
        if config.takes_counters {
            lock(&sampler.counters()).expect_sampler(started_ns);
        }
        if config.measures_gpu_time {
            lock(&sampler.gpu_time()).trace_always();
        }
        let export =
            || Exporter::start(&history, Arc::clone(&sampler.latest), Arc::clone(&registry), Arc::clone(&watcher));
        let metrics = scrapes.map(|scrapes| export().map(|exporter| (scrapes, exporter))).transpose()?;
        let (bound, announces) = (listener.address()?, config.announces);
        drop(entered);
        let parts = Parts {
            listener,
            bound,
            announces,
            started_ns,
            identity_store,
            history,
            probes: registry,
            watcher,
            root: config.root.clone(),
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

    /// The address of `/metrics`.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref()?.0.local_addr().ok()
    }

    /// The ticket that a viewer needs.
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
        RunningAgent::spawn(|stopped| self.serve_until(stopped))
    }

    fn serve_until(self, stop: impl Future) {
        let Self { runtime, parts, probes, control, metrics } = self;
        let mut viewer_server = ViewerServer::new(
            Arc::clone(&parts.history),
            Arc::clone(&parts.sampler.latest),
            Arc::clone(&parts.probes),
            parts.sampler.gpu_time(),
            parts.black_box.as_ref().map(|black_box| black_box.access.clone()),
            parts.identity_store.identity.subscribe(),
            parts.announces,
        );
        (viewer_server.watcher, viewer_server.root) = (Arc::clone(&parts.watcher), Some(parts.root.clone()));
        runtime.block_on(async {
            if let Some((scrapes, exporter)) = metrics {
                tokio::spawn(exporter.serve(scrapes));
            }
            let announcement = parts.announces.then(|| {
                let fingerprint = parts.identity_store.identity.borrow().fingerprint();
                Arc::new(mdns::Announcement::new(Arc::clone(&parts.sampler.latest), fingerprint, parts.bound.port()))
            });
            let announce = async {
                mdns::serve(parts.bound.ip(), announcement.as_ref()?).await;
                Some(())
            };
            tokio::select! {
                () = viewer_server.serve(&parts.listener) => {}
                () = intake::serve(probes, &parts.history, &parts.probes) => {}
                () = control::serve(control, |request| parts.answer(request)) => {}
                Some(()) = announce => {}
                _ = stop => {}
            }
            if let Some(announcement) = &announcement {
                mdns::say_goodbye(parts.bound.ip(), announcement).await;
            }
            // Viewers get the last wire frames, which they would otherwise have to count as lost.
            parts.sampler.stop();
            viewer_server.stop_batching();
            tokio::time::sleep(LAST_FRAMES_PATIENCE).await;
            parts.listener.close().await;
        });
    }
}

impl Parts {
    fn ticket(&self) -> Ticket {
        let ticket = Ticket::new(String::new(), &self.identity_store.identity.borrow());
        Ticket { addresses: addresses::reachable(self.bound), ..ticket }
    }

    fn answer(&self, request: Request) -> anyhow::Result<serde_json::Value> {
        match request {
            Request::Rotate => self.identity_store.rotate()?,
            Request::SetTracing(request) => self.probes.ask(request.pid, &request),
            Request::SetCpuSampling { pid, is_on } => self.probes.ask(pid, &SetCpuSampling { pid, is_on }),
            _ => {}
        }
        Ok(match request {
            Request::Ticket | Request::Rotate => self.ticket().reveal().into(),
            Request::Status => serde_json::to_value(Status::of(&lock(&self.sampler.latest)))?,
            Request::Age => ((monotonic_ns() - self.started_ns) / 1_000_000).into(),
            Request::Programs | Request::SetTracing(_) | Request::SetCpuSampling { .. } => {
                serde_json::to_value(self.probes.programs())?
            }
        })
    }
}

/// An agent on a thread, which stops when this is dropped.
pub struct RunningAgent(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl RunningAgent {
    /// Runs `serve` on a new thread. It must return when its argument resolves.
    pub(super) fn spawn(serve: impl FnOnce(oneshot::Receiver<()>) + Send + 'static) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("agent".into()).spawn(|| serve(stopped))?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for RunningAgent {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            drop(thread.join());
        }
    }
}
