//! Installs `tegralens` beside the agent, for `top`, `watch` and the other commands that need no window.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::file_transaction::FileTransaction;
use super::{PACKAGED_PROGRAM, PROGRAM, print_progress, system};
use crate::cli::settings::WatchSettings;
use crate::cli::watcher;

const LINK: &str = "/usr/local/bin/tegralens";
const PACKAGED_LINK: &str = "/usr/bin/tegralens";

fn installed() -> PathBuf {
    watcher::program_beside(PROGRAM.as_ref())
}

/// Stages the `tegralens` that has come with this agent, and returns it. An agent that comes alone leaves the old one.
pub(super) fn stage(transaction: &mut FileTransaction) -> anyhow::Result<PathBuf> {
    let agent = std::env::current_exe()?;
    // Beside an installed agent lies only the link, or a `tegralens` of the user's own.
    let source = if agent == Path::new(PROGRAM) { installed() } else { agent.with_file_name("tegralens") };
    if !source.exists() {
        print_progress("There is no `tegralens` beside this agent, so only the agent is installed.");
        return Ok(installed());
    }
    // It will be run by root and by the service, so it must not be what another user has left in /tmp.
    let [own_uid, its_uid] =
        [&agent, &source].map(|path| path.metadata().map(|it| std::os::unix::fs::MetadataExt::uid(&it)).ok());
    ensure!(
        its_uid == own_uid || its_uid == Some(0),
        "{} belongs to another user than this agent does. Unpack both into a directory of your own",
        source.display()
    );
    let program = std::fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
    transaction.stage(&installed(), &program, 0o755)?;
    Ok(source)
}

/// Has `tegralens` judge the watcher's settings, of which the agent knows only the form.
pub(super) fn check_settings(program: &Path, settings: &WatchSettings) -> anyhow::Result<()> {
    if !settings.is_on {
        return Ok(());
    }
    let output = watcher::command(program, settings).arg("--check-flags").output();
    let output = output.context("watch=on needs `tegralens` beside the agent. Install from the agent's tarball")?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.lines().next().unwrap_or_default().trim_start_matches("error: ");
        bail!("the watcher cannot take its settings, so nothing was changed: {complaint}");
    }
    Ok(())
}

/// Makes it the command `tegralens`, unless the board has one already. That one may have a window.
pub(super) fn link() -> anyhow::Result<()> {
    if !installed().exists() || Path::new(PACKAGED_LINK).exists() {
        return Ok(());
    }
    match std::os::unix::fs::symlink(installed(), LINK) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        linked => linked.with_context(|| format!("the service runs, but {LINK} cannot be made")),
    }
}

pub(super) fn packaged() -> PathBuf {
    watcher::program_beside(PACKAGED_PROGRAM.as_ref())
}

pub(super) fn remove() -> anyhow::Result<()> {
    if std::fs::read_link(LINK).is_ok_and(|target| target == installed()) {
        system::remove(LINK)?;
    }
    system::remove(installed())?;
    // Debian and Ubuntu have no /usr/local/libexec of their own. One that holds anything else stays.
    installed().parent().into_iter().for_each(|directory| drop(std::fs::remove_dir(directory)));
    Ok(())
}
