//! The socket on which `ticket`, `status` and `trace` ask the running agent: a request, then JSON until the end.
//!
//! Its mode is the access check. It is open to root, the agent's owner and the group `tegralens`.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;
use tegralens_protocol::{Frame, Payload, SetTracing};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

pub use crate::intake::TracedProgram;
use crate::places::Places;
use crate::sockets;
use crate::status::Status;

pub(crate) const FILE_NAME: &str = "control.sock";
pub(crate) const GROUP: &str = "tegralens";

const PATIENCE: Duration = Duration::from_secs(5);

/// A status with 100,000 processes.
const MAX_ANSWER_BYTES: u64 = 16 << 20;

const MAX_ORDER_BYTES: u64 = 1024;

#[derive(Clone, Copy)]
pub(crate) enum Request {
    Ticket,
    Rotate,
    Status,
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
            Self::Programs => b"p".into(),
            Self::SetTracing(order) => [b"m", order.to_frame(0)?.as_bytes()].concat(),
        })
    }

    async fn read(stream: &mut tokio::net::UnixStream) -> std::io::Result<Option<Self>> {
        Ok(match stream.read_u8().await? {
            b't' => Some(Self::Ticket),
            b'r' => Some(Self::Rotate),
            b's' => Some(Self::Status),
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
            let request = Request::read(&mut stream).await?;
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
        bail!("the agent belongs to another user. Run this with sudo, or join the group `{GROUP}`");
    }
    bail!(
        "no agent is running. Start one with `tegralens-agent serve`; if it has a --state-dir, give the same one here"
    )
}
