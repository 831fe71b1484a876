//! `tegralens watch`, and `tegralens pull --incidents`.

use std::io::Write;
use std::path::PathBuf;

use tegralens_client::boards::Boards;
use tegralens_client::incidents::{self, Pulled};
use tegralens_client::source;
use tegralens_client::stop::StopRequest;
use tegralens_client::watch::{Recipient, Rules, WEBHOOK_VARIABLE, Watch};
use tegralens_common::text::printable;
use tegralens_link::Ticket;

use super::arguments::{BoardArgument, FrameArguments, UsageError, path_parser};
use super::gates::DemandArguments;
use super::saving::cancellable;

#[derive(clap::Args)]
pub(crate) struct WatchArguments {
    #[command(flatten)]
    board: BoardArgument,
    /// The directory for the incidents: of each a recording, a page and a JSON file
    #[arg(long, short, value_name = "DIR", value_parser = path_parser())]
    output: PathBuf,
    /// The most that they may take. Beyond it, the oldest are deleted
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    size: u64,
    /// Run this shell command for each alert, which it gets as JSON on its standard input
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    exec: Option<String>,
    /// Post each alert to this address as JSON, with a `text` that chat services show [default: $TEGRALENS_WEBHOOK,
    /// which other users cannot read]
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    #[command(flatten)]
    demands: DemandArguments,
    #[command(flatten)]
    frames: FrameArguments,
    /// For `tegralens-agent install`: only refuse flags that are wrong.
    #[arg(long, hide = true)]
    check_flags: bool,
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|&bytes| bytes >= 256 << 10).ok_or("write it like 256MiB or 2GB, and give at least 256KiB")
}

impl WatchArguments {
    pub(crate) fn run(self, boards: &Boards) -> anyhow::Result<()> {
        let address = self.webhook.or_else(|| std::env::var(WEBHOOK_VARIABLE).ok().filter(|it| !it.is_empty()));
        // clap would repeat the address in its message.
        let webhook = address.map(|address| Recipient::webhook(&address)).transpose().map_err(UsageError)?;
        if self.check_flags {
            return Ok(());
        }
        let (stop, is_this_machine) =
            (StopRequest::from_signals()?, self.board.board.is_none() && source::ticket_variable().is_none());
        #[cfg(target_os = "linux")]
        let (ticket, _own_agent) = if is_this_machine { this_machine()? } else { (self.board.ticket(boards)?, None) };
        #[cfg(not(target_os = "linux"))]
        let ticket = self.board.ticket(boards)?;
        let key = if is_this_machine { incidents::THIS_MACHINE.to_owned() } else { ticket.fingerprint.to_hex() };
        let watch = Watch {
            ticket,
            directory: self.output.clone(),
            size_bytes: self.size,
            recipients: self.exec.map(Recipient::Exec).into_iter().chain(webhook).collect(),
            rules: Rules { demands: self.demands.into(), frames: self.frames.options() },
        };
        // The service has no home to note this in, and needs none, since the agent lists its incidents.
        watch.run(&stop, || drop(incidents::remember_directory(boards, &key, &self.output)))
    }
}

/// An agent of its own would miss the programs that report to a service which this user may not ask, so that is an error.
#[cfg(target_os = "linux")]
fn this_machine() -> anyhow::Result<(Ticket, Option<tegralens_client::local::OwnAgent>)> {
    tegralens_client::local::running_agent()?;
    let (ticket, own_agent) = tegralens_client::local::agent()?;
    own_agent.iter().for_each(|agent| log::info!("{}", agent.notice));
    Ok((ticket, own_agent))
}

pub(crate) fn pull_incidents(ticket: Ticket, directory: PathBuf) -> anyhow::Result<()> {
    let Pulled { records, fetched_files, is_watched, problem } =
        incidents::pull_all(ticket, &directory, &*cancellable()?)?;
    for record in &records {
        let (name, outcome, headline) = (printable(&record.incident), record.outcome(), record.text("headline"));
        writeln!(std::io::stdout(), "{name}  {headline} ({outcome})")?;
    }
    problem.iter().for_each(|problem| log::info!("Warning: {}", printable(problem)));
    match (records.len(), is_watched) {
        (0, true) => log::info!("The board has no incidents."),
        (0, false) => log::info!("The board has no incidents, and no watcher. Deploy it with --set watch=on."),
        (count, _) => {
            log::info!("{} has the board's {count} incidents; {fetched_files} files were new.", directory.display())
        }
    }
    Ok(())
}
