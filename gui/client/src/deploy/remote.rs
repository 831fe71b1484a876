//! The laptop's side of the exchange with `remote.sh`, which runs on the board.

use std::collections::VecDeque;
use std::io::{IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use tegralens_common::text::{printable, size_or_dash};

use super::agent_file;
use super::ssh::{Login, Shell, quoted};

const SCRIPT: &str = include_str!("remote.sh");
const MARK: &str = "tegralens:";

/// What the board has reported. None of it is trusted.
#[derive(Default)]
pub struct BoardReport {
    /// Its host name.
    pub name: String,
    /// The board's addresses: first as ssh knows it, and then as the board has seen itself reached.
    pub hosts: Vec<String>,
    /// Its ticket, as text.
    pub ticket: String,
    /// What `tegralens-agent doctor` printed.
    pub doctor: Vec<String>,
}

/// What the lines without a mark are.
#[derive(PartialEq)]
enum Stage {
    /// Whatever a login prints.
    Login,
    Working,
    Doctor,
}

/// Has the board run `tegralens-agent` with these `arguments` as root.
pub fn run(login: &Login, named_agent: Option<&Path>, arguments: &[String]) -> anyhow::Result<BoardReport> {
    let target = &login.target;
    log::info!("Logging in to {target}.");
    let mut shell = login.open()?;
    let words: Vec<_> = arguments.iter().map(|word| quoted(word)).collect();
    // Git on Windows may have given the script other line ends.
    shell.send(format!("{}main {}; exit\n", SCRIPT.replace('\r', ""), words.join(" ")).as_bytes());

    let mut report = BoardReport { hosts: Vec::from_iter(shell.host.take()), ..BoardReport::default() };
    let (mut stage, mut machine, mut complaint) = (Stage::Login, String::new(), None);
    let mut programs = VecDeque::new();
    while let Some(line) = shell.next_line() {
        let Some(message) = line.strip_prefix(MARK) else {
            match (&stage, line.strip_prefix("tegralens-agent: ")) {
                (Stage::Doctor, _) => report.doctor.push(line),
                (Stage::Working, Some(error)) => complaint = Some(error.to_owned()),
                (Stage::Working, None) if !line.is_empty() => log::info!("{}", printable(&line)),
                _ => {}
            }
            continue;
        };
        match message.split_once(' ').unwrap_or((message, "")) {
            ("name", name) => report.name = name.to_owned(),
            ("machine", name) => machine = name.to_owned(),
            // An address with a zone is left out, since the zone names an interface of the board.
            ("connection", ends) => {
                report.hosts.extend(ends.split(' ').nth(2).filter(|ip| !ip.contains('%')).map(String::from))
            }
            ("password", attempt) => _ = shell.send((ask_password(target, attempt != "0")? + "\n").as_bytes()),
            ("packaged", version) => {
                log::info!("The board has {} from a package, which deploy leaves as it is.", printable(version))
            }
            ("size", _) => {
                let agent = agent_file::read(named_agent, &machine)?;
                let companion = agent_file::read_companion(&agent.0, &machine);
                programs = [agent].into_iter().chain(companion).collect();
                for (path, bytes) in &programs {
                    let size = size_or_dash(Some(bytes.len() as u64));
                    log::info!("Copying {} ({size}).", printable(&path.display().to_string()));
                }
                let [agent_bytes, companion_bytes] = [0, 1].map(|index| programs.get(index).map_or(0, |it| it.1.len()));
                shell.send(format!("{agent_bytes} {companion_bytes}\n").as_bytes());
            }
            ("send", _) => programs.pop_front().into_iter().for_each(|(_, bytes)| copy(&mut shell, &bytes)),
            ("working", _) => stage = Stage::Working,
            ("ticket", ticket) => report.ticket = ticket.to_owned(),
            ("doctor", _) => stage = Stage::Doctor,
            ("finished", _) => return Ok(report),
            ("not-installed", _) => {
                log::info!("No agent is installed there.");
                return Ok(report);
            }
            ("failed", _) => bail!(complaint.unwrap_or_else(|| "the agent has failed on the board; see above".into())),
            (fault, detail) => return Err(explain(fault, detail, target)),
        }
    }
    if machine.is_empty() {
        bail!("ssh could not start a shell on the board; its reason is above. Check that `ssh {target}` logs you in");
    }
    bail!("the connection to the board has ended. An installation that had begun finishes there; run this again")
}

fn explain(fault: &str, detail: &str, target: &str) -> anyhow::Error {
    let by_hand = "copy the agent there, and have it run `tegralens-agent serve`";
    match fault {
        "no-systemd" => anyhow!(
            "the board does not run systemd, so there is no service to install, and nothing was changed. \
             For another init system, {by_hand}"
        ),
        "no-sudo" => anyhow!(
            "installing needs root, and {target} cannot use sudo: {}. Log in as root, or as a user who can. \
             To do without root and GPU memory by process, {by_hand}",
            detail.trim_start_matches("sudo: ").trim_end_matches('.')
        ),
        "full" => anyhow!(
            "the board's disk is full: neither /var/tmp, /tmp nor the home directory has room for the agent. \
             Make some; nothing was changed"
        ),
        "no-stage" => {
            anyhow!("the board lets no program run from /var/tmp, /tmp or the home directory. Install the package")
        }
        "does-not-run" => anyhow!(
            "a program does not run on the board ({detail}), and nothing was changed. \
             It needs glibc, and those from deploy/build-agent.sh fit every release of that"
        ),
        _ => anyhow!("the board has said `{fault}`, which makes no sense here. Check what its login prints"),
    }
}

fn ask_password(target: &str, was_wrong: bool) -> anyhow::Result<String> {
    let prompt = format!("{}Password for sudo on {target}: ", if was_wrong { "That was wrong. " } else { "" });
    rpassword::prompt_password(prompt).ok().with_context(|| {
        format!(
            "sudo on {target} wants a password, and there is no terminal to ask on. Run this in one, or log in as root"
        )
    })
}

fn copy(shell: &mut Shell, program: &[u8]) {
    let pieces = program.chunks(64 << 10);
    let (count, shows_progress) = (pieces.len(), std::io::stderr().is_terminal());
    for (index, _) in pieces.take_while(|piece| shell.send(piece)).enumerate().filter(|_| shows_progress) {
        drop(write!(std::io::stderr(), "{:3}%\r", 100 * (index + 1) / count));
    }
    drop(write!(std::io::stderr(), "{}", if shows_progress { "    \r" } else { "" }));
}
