//! `install` and `uninstall`: the agent as a systemd service. `tegralens deploy` and the package's scripts call these.

mod account;
mod companion;
mod file_transaction;
mod system;
mod uninstall;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};

use self::system::{SERVICE, systemctl};
use super::probe_file;
use super::settings::{self, Change, Settings};
use crate::host::accounts;
use crate::host::directories::{Directories, SYSTEM_STATE, system_probe};
use crate::serve::control;
use file_transaction::FileTransaction;

pub(super) use self::uninstall::Uninstall;

pub(super) const DEFAULT_SETTINGS: &str = include_str!("../../../../deploy/service/agent.conf");

const SETTINGS: &str = "/etc/tegralens/agent.conf";
const PROGRAM: &str = "/usr/local/bin/tegralens-agent";

const PACKAGED_PROGRAM: &str = "/usr/bin/tegralens-agent";

/// The path and the text of each unit.
const UNITS: [(&str, &str); 3] = [
    ("/etc/systemd/system/tegralens-agent.service", include_str!("../../../../deploy/service/tegralens-agent.service")),
    (
        "/etc/systemd/system/tegralens-counters.service",
        include_str!("../../../../deploy/service/tegralens-counters.service"),
    ),
    ("/etc/systemd/system/tegralens-watch.service", include_str!("../../../../deploy/service/tegralens-watch.service")),
];

#[derive(clap::Args)]
pub(super) struct Install {
    /// Also change a line of /etc/tegralens/agent.conf, such as prometheus=7470
    #[arg(long, value_name = "NAME=VALUE", value_parser = Change::parse)]
    set: Vec<Change>,
    /// For the package's scripts, which may run where an image is built, and must not start what the owner has stopped.
    #[arg(long, hide = true, conflicts_with = "set")]
    for_package: bool,
}

/// Prints progress and ignores errors: the connection over which this runs may have dropped, and that must not stop it
/// halfway.
fn print_progress(progress: &str) {
    drop(writeln!(std::io::stdout(), "{progress}"));
}

fn is_packaged() -> bool {
    let has_unit = |directory| Path::new(directory).join("systemd/system").join(SERVICE).exists();
    Path::new(PACKAGED_PROGRAM).exists() && ["/lib", "/usr/lib"].into_iter().any(has_unit)
}

fn prepare_process() -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "this needs root. Run it with sudo");
    // The service's user must be able to read what is written, whatever the umask of whoever ran sudo.
    rustix::process::umask(0o022.into());
    Ok(())
}

impl Install {
    pub(super) fn execute(&self) -> anyhow::Result<()> {
        prepare_process()?;
        if self.for_package {
            return configure_package();
        }
        ensure!(
            system::runs_systemd(),
            "this board does not run systemd, so there is no service to install. \
             Have its init system run `tegralens-agent serve --black-box 256MiB --announce`"
        );
        let was_running = systemctl(&["is-active", SERVICE]).is_ok();
        ensure!(
            was_running || !control::is_agent_running(&Directories::default()),
            "an agent that was started by hand is running. Stop it; if it is root's, the service takes over its key"
        );
        let was_enabled = systemctl(&["is-enabled", SERVICE]).is_ok();
        let had_state = Path::new(SYSTEM_STATE).exists();

        let mut transaction = self.stage()?;
        let is_new = account::create()?;
        let outcome = transaction.apply().and_then(|()| start());
        let Err(error) = outcome else {
            print_progress(&format!("The service tegralens-agent {} is running.", env!("CARGO_PKG_VERSION")));
            return if is_packaged() { Ok(()) } else { companion::link() };
        };
        drop(systemctl(&["stop", SERVICE]));
        if !was_enabled {
            drop(systemctl(&["disable", SERVICE]));
        }
        let restored = transaction.undo().and_then(|()| systemctl(&["daemon-reload"])).and_then(|()| {
            drop(systemctl(&["reset-failed", SERVICE]));
            if !had_state {
                system::remove(SYSTEM_STATE)?;
            }
            if is_new {
                uninstall::remove_account()?;
            }
            was_running.then(|| systemctl(&["start", SERVICE])).transpose()
        });
        match restored {
            Ok(Some(())) => bail!("{error:#}. The earlier agent is back, and running"),
            Ok(None) => bail!("{error:#}. The board is as it was"),
            Err(second) => bail!("{error:#}. Going back failed too: {second:#}"),
        }
    }

    /// Writes each file beside its place, so that a full disk or a bad setting changes nothing.
    fn stage(&self) -> anyhow::Result<FileTransaction> {
        let path = Path::new(SETTINGS);
        let old_text = path.exists().then(|| settings::read_text(path)).transpose()?;
        let start = old_text.clone().unwrap_or_else(|| DEFAULT_SETTINGS.to_owned());
        let text = self.set.iter().fold(start, |text, change| change.apply(&text));
        let watch = Settings::parse(&text, path)?.watch;

        let mut transaction = FileTransaction::default();
        if is_packaged() {
            ensure!(
                std::env::current_exe()? == Path::new(PACKAGED_PROGRAM).canonicalize()?,
                "this board has the agent from a package. Upgrade that, or remove it first"
            );
            companion::check_settings(&companion::packaged(), &watch)?;
        } else {
            let program = std::fs::read("/proc/self/exe").context("cannot read this program's own file")?;
            transaction.stage(PROGRAM.as_ref(), &program, 0o755)?;
            companion::check_settings(&companion::stage(&mut transaction)?, &watch)?;
            for (unit, text) in UNITS {
                transaction.stage(unit.as_ref(), text.replace(PACKAGED_PROGRAM, PROGRAM).as_bytes(), 0o644)?;
            }
        }
        let probe_directory = Path::new(system_probe());
        transaction.stage(&probe_directory.join(probe_file::FILE_NAME), &probe_file::bytes()?, 0o644)?;
        probe_file::refuse_if_others_can_write(&probe_directory.canonicalize()?)?;
        if old_text.as_ref() != Some(&text) || watch.webhook.is_some() {
            // A webhook's address is a secret, so then only the service's group may read the file.
            transaction.stage(path, text.as_bytes(), if watch.webhook.is_some() { 0o640 } else { 0o644 })?;
        }
        Ok(transaction)
    }
}

fn set_group_of_settings(group: &str) -> anyhow::Result<()> {
    let is_private = Path::new(SETTINGS).metadata().is_ok_and(|it| it.permissions().mode() & 0o004 == 0);
    is_private.then(|| system::run("chgrp", &[group, SETTINGS])).transpose().map(drop)
}

fn start() -> anyhow::Result<()> {
    print_progress("Starting the service.");
    set_group_of_settings(accounts::SERVICE)?;
    systemctl(&["daemon-reload"])?;
    systemctl(&["enable", SERVICE])?;
    system::restart_and(|| control::await_readings(&Directories::default()))
}

fn configure_package() -> anyhow::Result<()> {
    // What `deploy` has installed would hide the package's files.
    let takes_over = Path::new(PROGRAM).exists();
    if takes_over {
        UNITS.map(|(unit, _)| unit).into_iter().chain([PROGRAM]).try_for_each(system::remove)?;
        companion::remove()?;
    }
    let is_new = account::create()? || takes_over;
    set_group_of_settings(accounts::SERVICE)?;
    probe_file::install(system_probe().as_ref())?;
    let mut outcome = if is_new { systemctl(&["reenable", SERVICE]) } else { Ok(()) };
    if system::runs_systemd() {
        let is_wanted = is_new || systemctl(&["is-active", SERVICE]).is_ok();
        outcome = outcome.and_then(|()| systemctl(&["daemon-reload"]));
        outcome = outcome.and_then(|()| if is_wanted { system::restart_and(|| Ok(())) } else { Ok(()) });
    }
    // A failure is only reported, since a package that stays half configured would hold up every other.
    if let Err(error) = outcome {
        super::messages::complain(&error);
    }
    Ok(())
}
