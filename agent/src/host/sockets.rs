//! The runtime directory and the Unix sockets in it.

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::fs::OFlags;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;
use tokio::net::{UnixListener, UnixStream};

/// A runtime directory that no other agent uses while this lives.
pub(crate) struct RuntimeDirectory {
    pub(crate) path: PathBuf,
    _lock: File,
}

impl RuntimeDirectory {
    pub(crate) fn claim(path: PathBuf) -> anyhow::Result<Self> {
        let shown = path.display();
        let unusable =
            || format!("cannot use {shown} for the agent's sockets. Name another directory with --state-dir");
        super::directories::create_directory(&path).with_context(unusable)?;
        let owner = path.metadata().with_context(unusable)?.uid();
        if owner != geteuid().as_raw() && owner != 0 && !geteuid().is_root() {
            bail!("{shown} belongs to another user. Name a directory of your own with --state-dir");
        }
        // Only its owner can open it, so nobody else can keep the agent from starting.
        let flags = OFlags::CREATE | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let lock = File::from(rustix::fs::open(path.join("agent.lock"), flags, 0o600.into()).with_context(unusable)?);
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!(
                "another agent is running, with its sockets in {shown}. \
                 Use it (`tegralens-agent ticket`), stop it, or give this one its own --state-dir"
            ),
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    /// Listens only once the socket has its mode and group, so that nobody slips in before.
    pub(crate) fn listen(&self, name: &str, mode: u32, group: Option<u32>) -> anyhow::Result<UnixListener> {
        /// A short program's whole trace waits here while the agent is busy. Linux before 5.4 allows only 128.
        const BACKLOG: i32 = 4096;

        let path = self.path.join(name);
        let listen = || -> io::Result<UnixListener> {
            // The lock proves that an existing socket is left over from an agent that has gone.
            drop(std::fs::remove_file(&path));
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
            rustix::net::bind(&socket, &SocketAddrUnix::new(&path)?)?;
            // The service may not call chown, and has the group already.
            let has_group = group == Some(path.metadata()?.gid())
                || group.is_some() && std::os::unix::fs::chown(&path, None, group).is_ok();
            let is_private = !has_group && mode & 0o007 == 0;
            std::fs::set_permissions(&path, Permissions::from_mode(if is_private { mode & 0o700 } else { mode }))?;
            rustix::net::listen(&socket, BACKLOG)?;
            UnixListener::from_std(socket.into())
        };
        listen().with_context(|| {
            format!("cannot listen on {}. Name a directory with a shorter path in --state-dir", path.display())
        })
    }
}

/// The next connection. A lack of file descriptors or memory is waited out.
pub(crate) async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}
