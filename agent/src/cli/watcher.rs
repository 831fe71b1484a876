//! Starts `tegralens watch` for the unit tegralens-watch, as the agent's configuration says.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use super::settings::{self, Settings, WatchSettings};
use crate::host::directories::{Directories, SYSTEM_STATE};
use crate::serve::{control, watcher};

/// Returns where `tegralens` is installed beside an agent. It is not in `bin`, where one with a window may be.
pub(super) fn program_beside(agent: &Path) -> PathBuf {
    agent.ancestors().nth(2).unwrap_or(agent).join("libexec/tegralens")
}

/// Returns the command that runs the watcher.
pub(super) fn command(program: &Path, settings: &WatchSettings) -> Command {
    let mut command = Command::new(program);
    command.args(["watch", "--output"]).arg(Path::new(SYSTEM_STATE).join(watcher::DIRECTORY_NAME));
    command.args(settings.exec.iter().flat_map(|exec| ["--exec", exec]));
    command.args(settings.flags.iter().flat_map(|flags| flags.split_whitespace()));
    // Other users can read a process's arguments, but not its environment.
    command.envs(settings.webhook.iter().map(|url| ("TEGRALENS_WEBHOOK", url)));
    command
}

#[derive(clap::Args)]
pub(super) struct StartWatcher {
    /// The agent's configuration file, which may have the watcher off.
    #[arg(long)]
    config: PathBuf,
}

impl StartWatcher {
    pub(super) fn execute(&self, directories: &Directories) -> anyhow::Result<()> {
        let settings = Settings::parse(&settings::read_text(&self.config)?, &self.config)?.watch;
        if !settings.is_on {
            return Ok(());
        }
        let (program, ticket) = (program_beside(&std::env::current_exe()?), control::local_ticket(directories)?);
        let error = command(&program, &settings).env("TEGRALENS_TICKET", ticket.reveal()).exec();
        Err(error).with_context(|| format!("cannot run {}. Install tegralens again", program.display()))
    }
}
