//! The socket on which `ticket`, `status` and `trace` ask the running agent. A connection carries one request and one
//! answer, both as JSON.
//!
//! The socket's mode is the access check. It is open to root, the agent's owner and the group `tegralens`, but not from
//! within a container: one that is traced has the sockets' directory mounted, and most run as root.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tegralens_link::Ticket;
use tegralens_protocol::{SetTracing, TraceMode, Tracing};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use super::status::Status;
use crate::host::directories::Directories;
use crate::host::{accounts, sockets};

pub use crate::collect::intake::TracedProgram;

pub(crate) const FILE_NAME: &str = "control.sock";

const PATIENCE: Duration = Duration::from_secs(5);

/// This is enough for a status with 100,000 processes.
const MAX_ANSWER_BYTES: u64 = 16 << 20;

const MAX_REQUEST_BYTES: u64 = 1024;

/// An agent runs, but this user may not ask it.
#[derive(Debug)]
pub struct AccessDenied;

impl std::fmt::Display for AccessDenied {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "the agent belongs to another user. Run this with sudo, or join the group `{}`", accounts::SERVICE)
    }
}

impl std::error::Error for AccessDenied {}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Request {
    Ticket,
    Rotate,
    Status,
    /// For how many milliseconds the agent has run.
    Age,
    Programs,
    SetTracing(#[serde(with = "SetTracingFields")] SetTracing),
    SetCpuSampling {
        pid: Option<u32>,
        is_on: bool,
    },
}

// The protocol crate does without serde, so its types are described here.
#[derive(Serialize, Deserialize)]
#[serde(remote = "SetTracing")]
struct SetTracingFields {
    pid: Option<u32>,
    #[serde(with = "TracingFields")]
    tracing: Tracing,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Tracing")]
struct TracingFields {
    #[serde(with = "TraceModeVariants")]
    mode: TraceMode,
    nvtx: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TraceMode")]
enum TraceModeVariants {
    Off,
    Memory,
    Sampled,
    Graphs,
    Kernels,
    Full,
}

pub(crate) async fn serve(listener: UnixListener, answer: impl Fn(Request) -> anyhow::Result<serde_json::Value>) {
    loop {
        let mut stream = sockets::accept(&listener).await;
        let exchange = async {
            let is_from_container = is_in_container(stream.peer_cred()?.pid().unwrap_or(0));
            let mut request = Vec::new();
            (&mut stream).take(MAX_REQUEST_BYTES).read_to_end(&mut request).await?;
            let reply = match serde_json::from_slice(&request) {
                _ if is_from_container => {
                    Err(anyhow!("it takes no orders from within a container. Run this on the host"))
                }
                Ok(request) => answer(request),
                Err(_) => Err(anyhow!("it is of another release than this command. Restart it")),
            };
            stream.write_all(&serde_json::to_vec(&reply.map_err(|error| format!("{error:#}")))?).await
        };
        // Clients are served one at a time and briefly, so that one that stalls holds up the next for a second at most.
        drop(tokio::time::timeout(PATIENCE / 5, exchange).await);
    }
}

/// Whether the process is in a pid namespace below the agent's. A process that has gone counts as such, since it may
/// have been.
fn is_in_container(pid: i32) -> bool {
    let pids_of = |process: &str| {
        let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        Some(status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_ascii_whitespace().count())
    };
    // A peer above the agent's namespace shows as 0. Under another namespace's /proc, nothing can be told.
    pid != 0 && pids_of("self") == Some(1) && pids_of(&pid.to_string()) != Some(1)
}

/// Whether an agent of any release listens where this user would look for one.
pub(crate) fn is_agent_running(directories: &Directories) -> bool {
    connect(directories).is_ok()
}

/// The running agent's ticket, after a change of its secret if `rotate`.
pub fn ticket(directories: &Directories, rotate: bool) -> anyhow::Result<String> {
    ask(directories, if rotate { Request::Rotate } else { Request::Ticket })
}

/// The running agent's ticket for a viewer on this machine. It tries loopback first, which outlasts any network.
pub fn local_ticket(directories: &Directories) -> anyhow::Result<Ticket> {
    let mut ticket: Ticket = ticket(directories, false)?.parse()?;
    ticket.prefer(format!("127.0.0.1:{}", ticket.port()));
    Ok(ticket)
}

/// What the running agent sees, which may be more than this user can.
pub fn status(directories: &Directories) -> anyhow::Result<Status> {
    ask(directories, Request::Status)
}

/// Waits until the running agent has had the two reads of each sensor that a rate needs.
pub(crate) fn await_readings(directories: &Directories) -> anyhow::Result<()> {
    const ENOUGH: Duration = Duration::from_millis(2200);

    let age = Duration::from_millis(ask(directories, Request::Age)?);
    std::thread::sleep(ENOUGH.saturating_sub(age));
    let has_lasted = Duration::from_millis(ask::<u64>(directories, Request::Age)? + 1) >= ENOUGH;
    anyhow::ensure!(has_lasted, "the agent keeps restarting. `journalctl -u tegralens-agent` says why");
    Ok(())
}

/// Lists the programs that have the probe loaded, after passing `request` on to them.
pub fn programs(directories: &Directories, request: Option<SetTracing>) -> anyhow::Result<Vec<TracedProgram>> {
    ask(directories, request.map_or(Request::Programs, Request::SetTracing))
}

/// Starts or stops the sampling of the threads of one program, or of all.
pub fn sample_cpu(directories: &Directories, pid: Option<u32>, is_on: bool) -> anyhow::Result<Vec<TracedProgram>> {
    ask(directories, Request::SetCpuSampling { pid, is_on })
}

fn ask<T: DeserializeOwned>(directories: &Directories, request: Request) -> anyhow::Result<T> {
    let (mut stream, request) = (connect(directories)?, serde_json::to_vec(&request)?);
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

fn connect(directories: &Directories) -> anyhow::Result<UnixStream> {
    let mut was_denied = false;
    for directory in directories.runtimes_to_search() {
        match UnixStream::connect(directory.join(FILE_NAME)) {
            Ok(stream) => return Ok(stream),
            Err(error) => was_denied |= error.kind() == ErrorKind::PermissionDenied,
        }
    }
    if was_denied {
        bail!(AccessDenied);
    }
    bail!(
        "no agent is running. Start its service, or `tegralens-agent serve`; if it has a --state-dir, give the same one here"
    )
}
