//! The board's own tools.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};

pub(super) const SERVICE: &str = "tegralens-agent.service";

/// A command that ssh starts may lack the sbin directories.
const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) fn runs_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub(super) fn has(tool: &str) -> bool {
    std::env::split_paths(SEARCH_PATH).any(|directory| directory.join(tool).exists())
}

/// Runs a tool, and returns what it has printed.
pub(super) fn run(tool: &str, arguments: &[&str]) -> anyhow::Result<String> {
    let output = Command::new(tool).args(arguments).env("PATH", SEARCH_PATH).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {tool}. Install the package that has it"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!(
            "`{tool} {}` failed: {}",
            arguments.join(" "),
            complaint.lines().next().unwrap_or_default().trim_end_matches('.')
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(super) fn systemctl(arguments: &[&str]) -> anyhow::Result<()> {
    run("systemctl", arguments).map(drop)
}

/// Restarts the service and runs `check`. If either fails, the error has the agent's own last message.
pub(super) fn restart_and(check: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let since = format!("--since=@{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let Err(error) = systemctl(&["restart", SERVICE]).and_then(|()| check()) else { return Ok(()) };
    // The journal lags a little.
    std::thread::sleep(Duration::from_millis(300));
    let journal =
        run("journalctl", &["--identifier=tegralens-agent", "--output=cat", "--lines=20", &since]).unwrap_or_default();
    match journal.lines().rev().find_map(|line| line.strip_prefix("tegralens-agent: ")) {
        Some(reason) if reason.contains(super::SETTINGS) => bail!("the service does not start: {reason}"),
        Some(reason) => bail!("the service does not start: {reason} (its flags are in {})", super::SETTINGS),
        None => bail!("the service does not start: {error:#}. `journalctl -u tegralens-agent` says more"),
    }
}

/// Removes a file or a directory, if it is there.
pub(super) fn remove(path: impl AsRef<Path>) -> anyhow::Result<()> {
    let path = path.as_ref();
    let removed = if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
