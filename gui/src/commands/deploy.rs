//! `tegralens deploy`: installs the agent over ssh, remembers the board, and proves the link.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, bail};
use tegralens_client::boards::{self, Boards};
use tegralens_client::deploy::{self, BoardReport, Login, parse_target};
use tegralens_client::greeting;
use tegralens_common::text::printable;
use tegralens_link::{LinkError, Ticket};

#[derive(clap::Args)]
pub(crate) struct Deploy {
    #[command(flatten)]
    login: LoginArguments,
    /// What to remember the board as [default: its host name]
    #[arg(long, value_parser = boards::parse_name)]
    name: Option<String>,
    /// Change a line of the service's configuration, such as watch=on, prometheus=7470 or rate=20
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// The agent to install. The `tegralens` beside it is installed too [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// Then open the window on the board
    #[arg(long)]
    pub(crate) open: bool,
    /// Remove the service and its programs instead. The key, the black box and any incidents stay
    #[arg(long, conflicts_with_all = ["name", "set", "open"])]
    uninstall: bool,
    /// Delete those and the configuration too, and forget the board
    #[arg(long, requires = "uninstall")]
    purge: bool,
}

#[derive(Clone, clap::Args)]
struct LoginArguments {
    /// The board, as you give it to ssh; a host of your ssh configuration works too
    #[arg(value_name = "USER@HOST", value_parser = parse_target)]
    target: String,
    /// ssh's port
    #[arg(long, short)]
    port: Option<u16>,
    /// ssh's private key
    #[arg(long, short, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// ssh's configuration, in place of your usual one
    #[arg(long, short = 'F', value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// Any other option of ssh, such as ProxyJump=gateway
    #[arg(long, short = 'o', value_name = "NAME=VALUE")]
    ssh_option: Vec<String>,
}

impl Deploy {
    /// Installs or removes the agent, and returns the ticket of what it has installed.
    pub(crate) fn run(&self, boards: &Boards) -> anyhow::Result<Option<Ticket>> {
        // A damaged list is better found before the board is changed.
        boards.list()?;
        let verb = if self.uninstall { "uninstall" } else { "install" };
        let flags = self.set.iter().map(|change| format!("--set={change}")).chain(self.purge.then(|| "--purge".into()));
        let arguments: Vec<_> = std::iter::once(verb.to_owned()).chain(flags).collect();
        let LoginArguments { target, port, identity, ssh_config, ssh_option } = self.login.clone();
        let login = Login { target, port, identity, ssh_config, ssh_option };
        let report = deploy::run(&login, self.agent.as_deref(), &arguments)?;
        if !self.uninstall {
            return self.connect(&report, boards).map(Some);
        }
        if let Some(ticket) = report.ticket.parse::<Ticket>().ok().filter(|_| self.purge) {
            super::boards::forget(boards, ticket.fingerprint)?;
        }
        Ok(None)
    }

    fn connect(&self, report: &BoardReport, boards: &Boards) -> anyhow::Result<Ticket> {
        let mut ticket: Ticket = report.ticket.parse().ok().context(
            "the agent is installed, but gave no ticket. `journalctl -u tegralens-agent` on the board says why",
        )?;
        let port = ticket.port();
        for host in report.hosts.iter().rev() {
            ticket.prefer(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") });
        }
        // The board is remembered before the link is tested, so that a firewall can be opened without deploying again.
        let name = match &self.name {
            Some(name) => boards.remember_as(name, &ticket).map(|()| name.clone()),
            None => boards.remember(&report.name, &ticket),
        }
        .context("the agent is installed and running")?;

        log::info!("Connecting to {}.", ticket.address());
        let greeted = greeting::greet(ticket);
        let (doctor, name) = (report.doctor.iter().map(|line| printable(line)).collect::<Vec<_>>(), printable(&name));
        writeln!(std::io::stdout(), "\n{}\n", doctor.join("\n").trim_end())?;
        match greeted {
            Ok((ticket, _)) => {
                boards.remember(&report.name, &ticket)?;
                writeln!(std::io::stdout(), "The link works. To watch the board:\n\n  tegralens {name}")?;
                Ok(ticket)
            }
            Err(LinkError::Unreachable(addresses)) => bail!(
                "the agent runs, and is remembered as {name}, but UDP is blocked: no answer from {addresses}. \
                 Open that port on the board (`sudo ufw allow {port}/udp`) and on the way; a jump host carries no UDP"
            ),
            Err(error) => bail!("the agent runs, and is remembered as {name}, but {error}"),
        }
    }
}
