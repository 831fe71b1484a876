//! The board's command line.

mod child;
mod probe_file;
mod run;
mod sudo;
mod trace;
mod variables;

use std::io::{ErrorKind, IsTerminal, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use clap::{Parser, Subcommand};
use tegralens_agent::doctor::Diagnosis;
use tegralens_agent::places::Places;
use tegralens_agent::preflight::Preflight;
use tegralens_agent::status::Status;
use tegralens_agent::{Agent, BlackBoxOptions, Config, DEFAULT_RATE_HZ, capture, control};
use tegralens_link::DEFAULT_PORT;
use tegralens_protocol::TraceMode;
use tegralens_protocol::text::printable;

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
    /// Sample and serve viewers until stopped
    Serve {
        /// The UDP address for viewers: IP:PORT, an IP or a port
        #[arg(long, value_name = "ADDR", value_parser = parse_address, default_value_t = SocketAddr::new(ANY, DEFAULT_PORT))]
        listen: SocketAddr,
        /// Samples a second, from 1 to 200
        #[arg(long, value_name = "HZ", value_parser = parse_rate, default_value_t = DEFAULT_RATE_HZ)]
        rate: f64,
        /// Keep recordings of the recent past on the board, within this size, such as 256MiB; `tegralens pull` fetches them
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        black_box: Option<u64>,
        /// Keep every kernel in the black box, and not only totals by the second. That can be gigabytes a day
        #[arg(long, requires = "black_box")]
        black_box_all_kernels: bool,
    },
    /// Print the running agent's ticket, which lets a viewer in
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
        /// The tar file to write; it is compressed if its name ends in gz
        file: PathBuf,
    },
    /// Run an unmodified program, trace it, and print its top kernels; no running agent is needed
    Run(run::Run),
    /// Print the variables that load the probe, for a systemd unit, a container or a shell
    Env {
        /// What to record at first; `trace` and the window can change it
        #[arg(long, value_name = "MODE", value_parser = variables::mode_parser(), default_value = "memory")]
        trace: TraceMode,
        #[command(flatten)]
        extras: variables::Extras,
    },
    /// List the programs that have the probe loaded, or change what they record
    Trace(trace::Trace),
}

const ANY: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let from_ip = |_| text.parse().map(|ip| SocketAddr::new(ip, DEFAULT_PORT));
    let from_port = |_| text.trim_start_matches(':').parse().map(|port| SocketAddr::new(ANY, port));
    text.parse().or_else(from_ip).or_else(from_port).map_err(|_| "write it like 0.0.0.0:7470 or [::]:7470")
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (1.0..=200.0).contains(rate)).ok_or("give a number from 1 to 200")
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes
        .filter(|&bytes| bytes >= BlackBoxOptions::MIN_SIZE_BYTES)
        .ok_or("write it like 256MiB or 2GB, and give at least 256KiB")
}

fn main() -> ExitCode {
    match execute(Arguments::parse()) {
        Ok(code) => code,
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("tegralens-agent: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn execute(Arguments { root, state_dir, command }: Arguments) -> anyhow::Result<ExitCode> {
    let places = Places { state_directory: state_dir.map(std::path::absolute).transpose()? };
    let has_own_root = root.is_some();
    let root = root.unwrap_or_else(|| "/".into());
    ensure!(root.is_dir(), "--root {} is not a directory. Name one that holds proc and sys", root.display());

    let mut stdout = std::io::stdout();
    match command {
        Command::Serve { listen, rate, black_box, black_box_all_kernels: keeps_all_kernels } => {
            let black_box = black_box.map(|size_bytes| BlackBoxOptions { size_bytes, keeps_all_kernels });
            let agent = Agent::start(&Config { root, places, listen, rate_hz: rate, keeps_identity: true, black_box })?;
            eprintln!("Sampling at {rate} Hz and serving on UDP {}.", agent.address());
            // Anything but a terminal may be a log.
            if stdout.is_terminal() {
                writeln!(
                    stdout,
                    "On your laptop, run this or paste the ticket into the window:\n\n  tegralens {}\n",
                    agent.ticket().reveal()
                )?;
            } else {
                eprintln!("`tegralens-agent ticket` prints the ticket.");
            }
            agent.serve_until_signal()?;
        }
        Command::Ticket { rotate } => writeln!(stdout, "{}", control::ticket(&places, rotate)?)?,
        Command::Status { json } => {
            // The running agent may be reading another root.
            let from_agent = (!has_own_root).then(|| control::status(&places).ok()).flatten();
            let status = from_agent.map_or_else(|| Status::sample(&root), Ok)?;
            if json {
                writeln!(stdout, "{}", serde_json::to_string_pretty(&status)?)?;
            } else {
                write!(stdout, "{status}")?;
            }
        }
        Command::Doctor => write!(stdout, "{}", Diagnosis::of(&Status::sample(&root)?, &Preflight::check(&root)))?,
        Command::CaptureBoard { file } => writeln!(stdout, "{}", capture::write(&root, &file)?)?,
        Command::Run(run) => return run.execute(&places, &root).map(child::exit_like),
        Command::Env { trace, extras } => {
            write!(stdout, "{}", variables::as_lines(&variables::for_probe(&places, &root, trace, &extras)?)?)?;
        }
        Command::Trace(trace) => trace.execute(&places, &mut stdout)?,
    }
    Ok(ExitCode::SUCCESS)
}
