//! `tegralens-agent run`.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, bail};
use tegralens_agent::places::Places;
use tegralens_protocol::probe_socket;

use crate::probe_file;

const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";

/// Replaces this process with `command`, which so keeps the pid, the signals and the exit code.
pub(crate) fn become_traced(places: &Places, command: &[OsString]) -> anyhow::Result<Infallible> {
    let (program, arguments) = command.split_first().context("name a program after --")?;
    let probe = probe_file::install(&places.probe()?)?;

    if std::env::var_os(INJECTION_VARIABLE).is_some_and(|other| !other.is_empty() && other != probe) {
        eprintln!(
            "tegralens-agent: CUDA loads one tool only, so the one in {INJECTION_VARIABLE} is left out of this run."
        );
    }
    let has_agent = places
        .runtimes_to_search()
        .iter()
        .any(|directory| UnixStream::connect(directory.join(probe_socket::FILE_NAME)).is_ok());
    if !has_agent {
        eprintln!(
            "tegralens-agent: no agent is running, so kernels are counted as lost until you start `tegralens-agent serve`."
        );
    }

    let error = Command::new(program)
        .args(arguments)
        .env(INJECTION_VARIABLE, probe)
        .envs(places.chosen_runtime().map(|directory| (probe_socket::DIRECTORY_VARIABLE, directory)))
        .exec();
    bail!("cannot run {}: {error}. Check its name and that it is executable", program.display())
}
