//! Takes away what `install` has put there.

use std::path::Path;

use anyhow::ensure;
use tegralens_common::probe_socket;

use super::system::{self, SERVICE, remove, systemctl};
use super::{
    DEFAULT_SETTINGS, PROGRAM, SETTINGS, UNITS, account, companion, is_packaged, prepare_process, print_progress,
    set_group_of_settings,
};
use crate::cli::probe_file;
use crate::host::directories::{SYSTEM_PROBES, SYSTEM_STATE};

#[derive(clap::Args)]
pub(in crate::cli) struct Uninstall {
    /// Also delete the key, the black box, the incidents and the configuration
    #[arg(long)]
    purge: bool,
    /// For the package's scripts. dpkg removes the files that it has brought.
    #[arg(long, hide = true, conflicts_with = "purge")]
    for_package: bool,
}

impl Uninstall {
    pub(in crate::cli) fn execute(&self) -> anyhow::Result<()> {
        prepare_process()?;
        ensure!(
            self.for_package || !is_packaged(),
            "this board has the agent from a package. Remove that: `sudo apt remove tegralens-agent`, or purge it"
        );
        if systemctl(&["is-active", SERVICE]).is_ok() {
            systemctl(&["stop", SERVICE])?;
        }
        // Each command fails where there is nothing to do. A service that waits to restart is not active, but must
        // stop.
        ["stop", "disable", "reset-failed"].into_iter().for_each(|verb| drop(systemctl(&[verb, SERVICE])));
        for directory in SYSTEM_PROBES.map(Path::new) {
            remove(directory.join(probe_file::FILE_NAME))?;
            // The package tegralens has its files in one of these.
            drop(std::fs::remove_dir(directory));
        }
        remove_account()?;
        if self.for_package {
            return Ok(());
        }
        UNITS.into_iter().try_for_each(|(unit, _)| remove(unit))?;
        companion::remove()?;
        if system::runs_systemd() {
            systemctl(&["daemon-reload"])?;
        }

        let directory = Path::new(SETTINGS).parent().unwrap_or(SETTINGS.as_ref());
        if self.purge {
            [SYSTEM_STATE.as_ref(), directory].into_iter().try_for_each(remove)?;
            UNITS.into_iter().try_for_each(|(unit, _)| remove(format!("{unit}.d")))?;
        } else if std::fs::read(SETTINGS).is_ok_and(|text| text == DEFAULT_SETTINGS.as_bytes()) {
            remove(SETTINGS)?;
            drop(std::fs::remove_dir(directory));
        }
        // The program goes last, so that this can be run again if it has failed.
        remove(PROGRAM)?;
        print_progress("The agent is removed.");
        for (path, what) in
            [(SYSTEM_STATE, "Its key, its black box and any incidents stay"), (SETTINGS, "Your settings stay")]
        {
            if Path::new(path).exists() {
                print_progress(&format!("{what} in {path}, unless you add --purge."));
            }
        }
        Ok(())
    }
}

/// Removes the account, with what systemd has made for it. The next user to get its id must not get its key.
pub(super) fn remove_account() -> anyhow::Result<()> {
    remove(probe_socket::SYSTEM_DIRECTORY)?;
    if Path::new(SYSTEM_STATE).exists() {
        system::run("chown", &["-R", "-h", "0:0", &format!("{SYSTEM_STATE}/")])?;
        drop(std::fs::remove_dir(SYSTEM_STATE));
    }
    set_group_of_settings("0")?;
    account::delete()
}
