//! `tegralens-agent serve`.

use std::io::{self, IsTerminal, Stdout, Write};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::path::PathBuf;

use tegralens_common::signals;
use tegralens_link::DEFAULT_PORT;

use super::counters;
use super::settings::{self, ALL_ADDRESSES, Settings};
use crate::collect::counters::supervisor;
use crate::host::directories::Directories;
use crate::serve::agent::{Agent, Config, DEFAULT_RATE_HZ};
use crate::serve::black_box::BlackBoxOptions;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("sized").multiple(true), group = clap::ArgGroup::new("counted").multiple(true))]
pub(super) struct Serve {
    #[command(flatten)]
    settings: Settings,
    /// Read these flags from a file of lines such as `rate = 20`. A flag that is given beats the file
    #[arg(long, value_name = "FILE", groups = ["sized", "counted"])]
    config: Option<PathBuf>,
    /// For the service, whose sampler is a unit of its own.
    #[arg(long, hide = true)]
    sampler_is_a_unit: bool,
}

impl Serve {
    pub(super) fn execute(self, directories: Directories, root: PathBuf, stdout: &mut Stdout) -> anyhow::Result<()> {
        let from_file = self.config.map(|path| anyhow::Ok(Settings::parse(&settings::read_text(&path)?, &path)?));
        // A service must start whatever its file asks for, so only counters from a flag are refused here. The sampler
        // refuses the others.
        if let Some(wanted) = self.settings.counters.as_ref().filter(|wanted| !wanted.is_default()) {
            counters::refuse_several_passes(&root, wanted)?;
        }
        let settings = self.settings.or(from_file.transpose()?.unwrap_or_default());
        let (rate_hz, keeps_all_kernels) = (settings.rate.unwrap_or(DEFAULT_RATE_HZ), settings.black_box_all_kernels);
        let sampler = settings.counters.as_ref().filter(|_| !self.sampler_is_a_unit);
        let sampler =
            sampler.map(|wanted| counters::sampler_command(&directories, &root, wanted, settings.counter_rate));
        let agent = Agent::start(&Config {
            root,
            directories,
            listen: settings.listen.unwrap_or(SocketAddr::new(ALL_ADDRESSES, DEFAULT_PORT)),
            rate_hz,
            keeps_identity: true,
            black_box: settings.black_box.map(|size_bytes| BlackBoxOptions { size_bytes, keeps_all_kernels }),
            announces: settings.announce,
            prometheus: settings.prometheus,
            takes_counters: settings.counters.is_some(),
            measures_gpu_time: settings.gpu_time,
            shows_arguments: settings.arguments,
        })?;
        if let Some(sampler) = sampler {
            supervisor::keep_running(sampler)?;
        }
        log::info!("Sampling at {rate_hz} Hz and serving on UDP {}.", agent.address());
        if let Some(address) = agent.metrics_address() {
            log::info!("Prometheus can scrape http://{address}/metrics");
        }
        // The ticket is printed only to a terminal, since anything else may be a log.
        if stdout.is_terminal() {
            let ticket = agent.ticket().reveal();
            writeln!(
                stdout,
                "On your laptop, paste this ticket into the window, or into `tegralens boards add -`:\n\n  {ticket}\n"
            )?;
        } else {
            log::info!("`tegralens-agent ticket` prints the ticket.");
        }
        if let Err(error) = notify_systemd() {
            log::warn!("cannot tell systemd that it is ready: {error}");
        }
        Ok(agent.serve_until_signal(!signals::is_ignored(nix::libc::SIGHUP))?)
    }
}

/// Tells systemd that the agent is ready, so that `systemctl start` returns only once the ticket can be had.
fn notify_systemd() -> io::Result<()> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match name.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => net::SocketAddr::from_abstract_name(name),
        None => net::SocketAddr::from_pathname(&name),
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address?).map(drop)
}
