//! The socket on which `ticket` and `status` ask the running agent: one byte of request, then JSON until the end.
//!
//! Its mode is the access check. It is open to root, the agent's owner and the group `tegralens`.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::places::Places;
use crate::sockets;
use crate::status::Status;

pub(crate) const FILE_NAME: &str = "control.sock";
pub(crate) const GROUP: &str = "tegralens";

const PATIENCE: Duration = Duration::from_secs(5);

/// A status with 100,000 processes.
const MAX_ANSWER_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    Ticket = b't' as isize,
    Rotate = b'r' as isize,
    Status = b's' as isize,
}

pub(crate) async fn serve(listener: UnixListener, answer: impl Fn(Request) -> anyhow::Result<serde_json::Value>) {
    loop {
        let mut stream = sockets::accept(&listener).await;
        let exchange = async {
            let byte = stream.read_u8().await?;
            let request =
                [Request::Ticket, Request::Rotate, Request::Status].into_iter().find(|&request| request as u8 == byte);
            let reply = request.context("it is older than this command. Restart it").and_then(&answer);
            stream.write_all(&serde_json::to_vec(&reply.map_err(|error| format!("{error:#}")))?).await
        };
        // One at a time, and briefly: a client that has gone or stalls is its own problem.
        drop(tokio::time::timeout(PATIENCE / 5, exchange).await);
    }
}

/// The running agent's ticket, after a change of its secret if `rotate`.
pub fn ticket(places: &Places, rotate: bool) -> anyhow::Result<String> {
    ask(places, if rotate { Request::Rotate } else { Request::Ticket })
}

/// What the running agent sees, which may be more than this user can.
pub fn status(places: &Places) -> anyhow::Result<Status> {
    ask(places, Request::Status)
}

fn ask<T: DeserializeOwned>(places: &Places, request: Request) -> anyhow::Result<T> {
    let mut stream = connect(places)?;
    let mut reply = Vec::new();
    let mut exchange = || {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(&[request as u8])?;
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
        bail!("the agent belongs to another user. Run this with sudo, or join the group `{GROUP}`");
    }
    bail!(
        "no agent is running. Start one with `tegralens-agent serve`; if it has a --state-dir, give the same one here"
    )
}
