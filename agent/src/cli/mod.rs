//! The board's command line.

mod capture;
mod counters;
mod doctor;
mod env;
mod install;
mod messages;
mod probe_file;
mod run;
mod serve;
mod settings;
mod trace;
mod variables;
mod watcher;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use clap::{CommandFactory, Parser, Subcommand};
use tegralens_common::text::printable_json;

use crate::cli::doctor::Diagnosis;
use crate::host::directories::Directories;
use crate::host::tracing_support::TracingSupport;
use crate::serve::control;
use crate::serve::status::Status;

const WRONG_USAGE: u8 = 2;

/// Samples this board's memory, GPU and CUDA kernels, and serves them to tegralens
#[derive(Parser)]
#[command(name = "tegralens-agent", version)]
struct Arguments {
    /// Where proc, sys, etc, var, run and dev are read [default: /]
    #[arg(long, global = true, value_name = "DIR")]
    root: Option<PathBuf>,
    /// One directory for the key, the sockets and the probe, in place of the usual ones
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Read the sensors and serve the data to tegralens, until stopped
    Serve(serve::Serve),
    /// Print the running agent's ticket, the password that tegralens needs to connect
    Ticket {
        /// First replace the secret: earlier tickets stop working, and their viewers are dropped
        #[arg(long)]
        rotate: bool,
    },
    /// Show where the memory is, and the board's load, power and heat; no running agent is needed
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check each source: whether it works, and if not, why and how to fix it
    Doctor,
    /// Pack the files that the sensors read, without personal data; unpacked, they work as --root
    CaptureBoard {
        /// The tar file to write, or - for standard output; it is compressed if its name ends in gz
        file: PathBuf,
    },
    /// Run an unmodified program, trace it, and print its top kernels; no running agent is needed
    Run(run::Run),
    /// Print the variables that make a program traceable, for a systemd unit, a container or a shell
    Env(env::Env),
    /// List the traced programs, or change what they record
    Trace(trace::Trace),
    /// Say whether some hardware counters can be sampled at once (in one pass), and why; no GPU is needed
    Passes(counters::Passes),
    /// What `serve --counters` and the unit tegralens-counters start.
    #[command(hide = true)]
    SampleCounters(counters::Sample),
    /// What the unit tegralens-watch starts.
    #[command(hide = true)]
    StartWatcher(watcher::StartWatcher),
    /// Install or upgrade this program as a systemd service, with the `tegralens` beside it, and start it; if that fails, all is put back
    Install(install::Install),
    /// Remove the service and its program. The key and the black box stay
    Uninstall(install::Uninstall),
}

/// The command line's definition, from which the manual and the completions are made.
pub fn command() -> clap::Command {
    Arguments::command()
}

/// Does what the command line says.
#[cfg(feature = "probe")]
pub fn run() -> ExitCode {
    tegralens_common::logging::init();
    execute(Arguments::parse()).unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe) {
            messages::complain(&error);
        }
        if error.is::<settings::BadSetting>() { WRONG_USAGE.into() } else { ExitCode::FAILURE }
    })
}

fn execute(Arguments { root, state_dir, command }: Arguments) -> anyhow::Result<ExitCode> {
    let directories = Directories { state_directory: state_dir.map(std::path::absolute).transpose()? };
    let has_own_root = root.is_some();
    let root = root.unwrap_or_else(|| "/".into());
    ensure!(root.is_dir(), "--root {} is not a directory. Name one that holds proc and sys", root.display());

    let mut stdout = std::io::stdout();
    match command {
        Command::Serve(serve) => serve.execute(directories, root, &mut stdout)?,
        Command::Ticket { rotate } => writeln!(stdout, "{}", control::ticket(&directories, rotate)?)?,
        Command::Status { json } => {
            // The running agent may be reading another root.
            let from_agent = (!has_own_root).then(|| control::status(&directories).ok()).flatten();
            let status = from_agent.map_or_else(|| Status::sample(&root), Ok)?;
            if json {
                writeln!(stdout, "{}", printable_json(&serde_json::to_string_pretty(&status)?))?;
            } else {
                write!(stdout, "{status}")?;
            }
        }
        Command::Doctor => {
            // What counts is what the service can read from within its sandbox.
            let ask = || control::await_readings(&directories).and_then(|()| control::status(&directories)).ok();
            let from_agent = (!has_own_root).then(ask).flatten();
            let is_agents = from_agent.is_some();
            let status = from_agent.map_or_else(|| Status::sample(&root), Ok)?;
            write!(stdout, "{}", Diagnosis::of(&status, is_agents, &TracingSupport::check(&root)))?;
        }
        Command::CaptureBoard { file } if file.as_os_str() == "-" => log::info!("{}", capture::print(&root)?),
        Command::CaptureBoard { file } => writeln!(stdout, "{}", capture::write(&root, &file)?)?,
        Command::Run(run) => return run.execute(&directories, &root).map(run::exit_like),
        Command::Env(env) => write!(stdout, "{}", env.text(&directories, &root)?)?,
        Command::Trace(trace) => trace.execute(&directories, &mut stdout)?,
        Command::Passes(passes) => passes.execute(&root, &mut stdout)?,
        Command::SampleCounters(sample) => return sample.execute(&directories, &root),
        Command::StartWatcher(start) => start.execute(&directories)?,
        Command::Install(_) | Command::Uninstall(_) if has_own_root || directories.chosen_runtime().is_some() => {
            anyhow::bail!("the service has its own places. Leave out --root, --state-dir and TEGRALENS_RUNTIME_DIR")
        }
        Command::Install(install) => install.execute()?,
        Command::Uninstall(uninstall) => uninstall.execute()?,
    }
    Ok(ExitCode::SUCCESS)
}
