//! `tegralens-agent serve`.

use std::io::{self, IsTerminal, Stdout, Write};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::path::PathBuf;

use nix::sys::signal::Signal;
use tegralens_link::DEFAULT_PORT;
use tegralens_protocol::print_message;

use super::settings::{self, ALL_ADDRESSES, Settings};
use super::{child, counters};
use crate::counters::supervisor;
use crate::places::Places;
use crate::{Agent, BlackBoxOptions, Config, DEFAULT_RATE_HZ};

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
    pub(super) fn execute(self, places: Places, root: PathBuf, stdout: &mut Stdout) -> anyhow::Result<()> {
        let from_file = self.config.map(|path| anyhow::Ok(Settings::parse(&settings::read_text(&path)?, &path)?));
        // A service must go on whatever its file asks for, so there the sampler refuses.
        if let Some(wanted) = self.settings.counters.as_ref().filter(|wanted| !wanted.is_default()) {
            counters::refuse_several_passes(&root, wanted)?;
        }
        let settings = self.settings.or(from_file.transpose()?.unwrap_or_default());
        let (rate_hz, keeps_all_kernels) = (settings.rate.unwrap_or(DEFAULT_RATE_HZ), settings.black_box_all_kernels);
        let sampler = settings.counters.as_ref().filter(|_| !self.sampler_is_a_unit);
        let sampler = sampler.map(|wanted| counters::sampler_command(&places, &root, wanted, settings.counter_rate));
        let agent = Agent::start(&Config {
            root,
            places,
            listen: settings.listen.unwrap_or(SocketAddr::new(ALL_ADDRESSES, DEFAULT_PORT)),
            rate_hz,
            keeps_identity: true,
            black_box: settings.black_box.map(|size_bytes| BlackBoxOptions { size_bytes, keeps_all_kernels }),
            announces: settings.announce,
            prometheus: settings.prometheus,
            takes_counters: settings.counters.is_some(),
            shows_arguments: settings.arguments,
        })?;
        sampler.map(supervisor::keep_running).transpose()?;
        print_message!("Sampling at {rate_hz} Hz and serving on UDP {}.", agent.address());
        agent
            .metrics_address()
            .iter()
            .for_each(|address| print_message!("Prometheus can scrape http://{address}/metrics"));
        // Anything but a terminal may be a log.
        if stdout.is_terminal() {
            let ticket = agent.ticket().reveal();
            writeln!(
                stdout,
                "On your laptop, paste this ticket into the window, or into `tegralens boards add -`:\n\n  {ticket}\n"
            )?;
        } else {
            print_message!("`tegralens-agent ticket` prints the ticket.");
        }
        if let Err(error) = tell_systemd() {
            print_message!("tegralens-agent: cannot tell systemd that it is ready: {error}");
        }
        Ok(agent.serve_until_signal(!child::is_ignored(Signal::SIGHUP))?)
    }
}

/// So `systemctl start` returns only once the ticket can be had, and fails if it cannot.
fn tell_systemd() -> io::Result<()> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match name.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => net::SocketAddr::from_abstract_name(name),
        None => net::SocketAddr::from_pathname(&name),
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address?).map(drop)
}
