//! `run --sudo`: runs this command again as root, and hands it the caller's environment.
//!
//! Even `sudo -E` drops `PATH`, `PYTHONPATH` and `LD_LIBRARY_PATH`, and variables on a command line would show in `ps`
//! and in sudo's log. So they go over a private socket, each ended by a zero byte and all by one more. After them, each
//! byte is a signal for the program, since the caller may not signal root's processes.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use nix::sys::signal::Signal;

use super::child::{self, Signals};

/// Linux allows a program about 2 MiB.
const MAX_ENVIRONMENT_BYTES: u64 = 8 << 20;

/// Runs this program again under sudo, with `extra` added to the environment.
pub(super) fn rerun(
    arguments: &[OsString],
    command: &[OsString],
    extra: Option<(&str, OsString)>,
) -> anyhow::Result<ExitStatus> {
    let mut signals = Signals::hold()?;
    let directory = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
    let socket = directory.path().join("caller.sock");
    let listener = UnixListener::bind(&socket).context("cannot make a socket. Set TMPDIR to a short, writable path")?;

    let variables = std::env::vars_os().chain(extra.map(|(name, value)| (name.into(), value)));
    let entries = variables.flat_map(|(name, value)| [name.into_vec(), b"=".into(), value.into_vec(), vec![0]]);
    let environment: Vec<u8> = entries.flatten().chain([0]).collect();
    let connected = Arc::new(OnceLock::new());
    let connection = Arc::clone(&connected);
    std::thread::Builder::new().spawn(move || {
        let (mut stream, _) = listener.accept()?;
        stream.write_all(&environment).map(|()| drop(connection.set(stream)))
    })?;

    let mut sudo = Command::new("sudo");
    sudo.arg("--").arg(std::env::current_exe()?).args(arguments).arg("--caller").arg(socket).arg("--").args(command);
    let sudo = signals.spawn(&mut sudo).context("cannot run sudo. Install it, or run this command as root")?;
    let sudo_id = sudo.id();
    Ok(signals.wait(&sudo, |signal| match connected.get() {
        Some(mut stream) => drop(stream.write_all(&[signal as u8])),
        None => child::signal(sudo_id, signal),
    })?)
}

/// The user who ran `run --sudo`, as root's side sees them.
pub(super) struct SudoUser {
    pub(super) environment: Vec<(OsString, OsString)>,
    pub(super) uid_and_gid: (u32, u32),
    stream: BufReader<UnixStream>,
}

impl SudoUser {
    pub(super) fn ask(socket: &Path) -> io::Result<Self> {
        let stream = UnixStream::connect(socket)?;
        let peer = rustix::net::sockopt::socket_peercred(&stream)?;
        let mut stream = BufReader::new(stream);
        let mut environment = Vec::new();
        for entry in (&mut stream).take(MAX_ENVIRONMENT_BYTES).split(0) {
            let mut name = entry?;
            let Some(equals) = name.iter().position(|&byte| byte == b'=') else { break };
            let value = name.split_off(equals).split_off(1);
            environment.push((OsString::from_vec(name), OsString::from_vec(value)));
        }
        Ok(Self { environment, uid_and_gid: (peer.uid.as_raw(), peer.gid.as_raw()), stream })
    }

    /// From now on, has this process take the signals that the caller is sent.
    pub(super) fn relay_signals(self) -> io::Result<()> {
        let relay = move || {
            let signals =
                self.stream.bytes().map_while(Result::ok).filter_map(|number| Signal::try_from(i32::from(number)).ok());
            // Once the caller has been killed, nobody could stop the program.
            signals.chain([Signal::SIGTERM]).for_each(|signal| child::signal(std::process::id(), signal));
        };
        std::thread::Builder::new().spawn(relay).map(drop)
    }
}
