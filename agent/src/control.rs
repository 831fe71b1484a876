//! The socket on which `ticket`, `status` and `trace` ask the running agent: a request, then JSON until the end.
//!
//! Its mode is the access check. It is open to root, the agent's owner and the group `tegralens`, but not from within a
//! container: one that is traced has the sockets' directory mounted, and most run as root.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;
use tegralens_protocol::{Frame, Payload, SetTracing};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

pub use crate::intake::TracedProgram;
use crate::places::Places;
use crate::status::Status;
use crate::{accounts, sockets};

pub(crate) const FILE_NAME: &str = "control.sock";

const PATIENCE: Duration = Duration::from_secs(5);

/// A status with 100,000 processes.
const MAX_ANSWER_BYTES: u64 = 16 << 20;

const MAX_ORDER_BYTES: u64 = 1024;

#[derive(Clone, Copy)]
pub(crate) enum Request {
    Ticket,
    Rotate,
    Status,
    Age,
    Programs,
    SetTracing(SetTracing),
}

impl Request {
    /// A letter, and for a change of mode the frame that says it.
    fn to_bytes(self) -> anyhow::Result<Vec<u8>> {
        Ok(match self {
            Self::Ticket => b"t".into(),
            Self::Rotate => b"r".into(),
            Self::Status => b"s".into(),
            Self::Age => b"a".into(),
            Self::Programs => b"p".into(),
            Self::SetTracing(order) => [b"m", order.to_frame(0)?.as_bytes()].concat(),
        })
    }

    async fn read(stream: &mut tokio::net::UnixStream) -> std::io::Result<Option<Self>> {
        Ok(match stream.read_u8().await? {
            b't' => Some(Self::Ticket),
            b'r' => Some(Self::Rotate),
            b's' => Some(Self::Status),
            b'a' => Some(Self::Age),
            b'p' => Some(Self::Programs),
            b'm' => {
                let mut bytes = Vec::new();
                stream.take(MAX_ORDER_BYTES).read_to_end(&mut bytes).await?;
                Frame::from_bytes(&bytes).and_then(|frame| SetTracing::from_frame(&frame)).ok().map(Self::SetTracing)
            }
            _ => None,
        })
    }
}

pub(crate) async fn serve(listener: UnixListener, answer: impl Fn(Request) -> anyhow::Result<serde_json::Value>) {
    loop {
        let mut stream = sockets::accept(&listener).await;
        let exchange = async {
            let reply = match Request::read(&mut stream).await? {
                _ if is_in_container(stream.peer_cred()?.pid().unwrap_or(0)) => {
                    Err(anyhow!("it takes no orders from within a container. Run this on the host"))
                }
                Some(request) => answer(request),
                None => Err(anyhow!("it is older than this command. Restart it")),
            };
            stream.write_all(&serde_json::to_vec(&reply.map_err(|error| format!("{error:#}")))?).await
        };
        // One at a time, and briefly: a client that has gone or stalls is its own problem.
        drop(tokio::time::timeout(PATIENCE / 5, exchange).await);
    }
}

/// Whether the process is in a pid namespace below the agent's. One that has gone may have been.
fn is_in_container(pid: i32) -> bool {
    let pids_of = |process: &str| {
        let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        Some(status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_ascii_whitespace().count())
    };
    // A peer above the agent's namespace shows as 0. Under another namespace's /proc, nothing can be told.
    pid != 0 && pids_of("self") == Some(1) && pids_of(&pid.to_string()) != Some(1)
}

/// The running agent's ticket, after a change of its secret if `rotate`.
pub fn ticket(places: &Places, rotate: bool) -> anyhow::Result<String> {
    ask(places, if rotate { Request::Rotate } else { Request::Ticket })
}

/// What the running agent sees, which may be more than this user can.
pub fn status(places: &Places) -> anyhow::Result<Status> {
    ask(places, Request::Status)
}

/// Waits until the running agent has had the two reads of each sensor that a rate needs.
pub(crate) fn await_readings(places: &Places) -> anyhow::Result<()> {
    const ENOUGH: Duration = Duration::from_millis(2200);

    let age = Duration::from_millis(ask(places, Request::Age)?);
    std::thread::sleep(ENOUGH.saturating_sub(age));
    let has_lasted = Duration::from_millis(ask::<u64>(places, Request::Age)? + 1) >= ENOUGH;
    anyhow::ensure!(has_lasted, "the agent keeps restarting. `journalctl -u tegralens-agent` says why");
    Ok(())
}

/// The programs that have the probe loaded, after passing `order` on to them.
pub fn programs(places: &Places, order: Option<SetTracing>) -> anyhow::Result<Vec<TracedProgram>> {
    ask(places, order.map_or(Request::Programs, Request::SetTracing))
}

fn ask<T: DeserializeOwned>(places: &Places, request: Request) -> anyhow::Result<T> {
    let (mut stream, request) = (connect(places)?, request.to_bytes()?);
    let mut reply = Vec::new();
    let mut exchange = || {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(&request)?;
        stream.shutdown(std::net::Shutdown::Write)?;
        (&stream).take(MAX_ANSWER_BYTES).read_to_end(&mut reply)
    };
    exchange().context("the running agent does not answer. Restart it")?;
    match serde_json::from_slice::<Result<T, String>>(&reply)
        .context("the running agent's answer is unreadable. Restart it")?
    {
        Ok(answer) => Ok(answer),
        Err(reason) => bail!("the running agent refused: {reason}"),
    }
}

fn connect(places: &Places) -> anyhow::Result<UnixStream> {
    let mut was_denied = false;
    for directory in places.runtimes_to_search() {
        match UnixStream::connect(directory.join(FILE_NAME)) {
            Ok(stream) => return Ok(stream),
            Err(error) => was_denied |= error.kind() == ErrorKind::PermissionDenied,
        }
    }
    if was_denied {
        bail!("the agent belongs to another user. Run this with sudo, or join the group `{}`", accounts::SERVICE);
    }
    bail!(
        "no agent is running. Start its service, or `tegralens-agent serve`; if it has a --state-dir, give the same one here"
    )
}
