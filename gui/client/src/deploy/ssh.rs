//! One login through the system's ssh, so that a password is asked for once, and the user's own configuration holds.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Take, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::anyhow;

/// A board prints a few kilobytes, so this limit only stops a flood.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// How to log in to a board.
pub struct Login {
    /// The user and the host, as ssh takes them.
    pub target: String,
    /// ssh's port.
    pub port: Option<u16>,
    /// ssh's private key.
    pub identity: Option<PathBuf>,
    /// A configuration file in place of the user's own.
    pub ssh_config: Option<PathBuf>,
    /// Further options, each as `NAME=VALUE`.
    pub ssh_option: Vec<String>,
}

/// Checks a target, so that ssh cannot take it for an option or a command.
pub fn parse_target(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "@._-+:/%[]\\".contains(letter));
    let is_target = is_plain && !text.is_empty() && !text.starts_with('-') && !text.starts_with("tegralens://");
    is_target.then(|| text.to_owned()).ok_or("write it like nvidia@192.168.55.1")
}

impl Login {
    fn command(&self, last_flags: &[&str]) -> Command {
        let valued = [
            ("-p", self.port.map(|port| OsString::from(port.to_string()))),
            ("-i", self.identity.clone().map(OsString::from)),
            ("-F", self.ssh_config.clone().map(OsString::from)),
        ];
        let mut command = Command::new("ssh");
        for (flag, value) in valued {
            if let Some(value) = value {
                command.arg(flag).arg(value);
            }
        }
        for option in &self.ssh_option {
            command.args(["-o", option]);
        }
        command.args(last_flags).args(["--", &self.target]);
        command
    }

    /// Starts a POSIX shell on the board, whichever its user's own is.
    pub(super) fn open(&self) -> anyhow::Result<Shell> {
        let resolved = self.command(&["-G"]).stdin(Stdio::null()).output().map_err(explain_spawn)?.stdout;
        let resolved = String::from_utf8_lossy(&resolved);
        let setting = |name: &str| resolved.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));

        // Options that are meant for a login by hand would be in the way, and a board that has gone must not be waited
        // for for ever.
        let mut flags = vec!["-T", "-C", "-oRemoteCommand=none", "-oClearAllForwardings=yes"];
        flags.extend(matches!(setting("connecttimeout"), None | Some("none")).then_some("-oConnectTimeout=20"));
        flags.extend((setting("serveraliveinterval") == Some("0")).then_some("-oServerAliveInterval=15"));
        let mut child = self
            .command(&flags)
            .arg("sh")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(explain_spawn)?;
        let output = child.stdout.take().map(|output| BufReader::new(output.take(MAX_OUTPUT_BYTES)));
        Ok(Shell { host: setting("hostname").map(str::to_owned), child, output })
    }
}

fn explain_spawn(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::NotFound => anyhow!("there is no ssh on this machine. Install OpenSSH's client"),
        _ => anyhow!("cannot run ssh: {error}"),
    }
}

/// A shell on the board. Dropping it ends the login.
pub(super) struct Shell {
    /// The name or the address that ssh connects to.
    pub(super) host: Option<String>,
    child: Child,
    output: Option<BufReader<Take<ChildStdout>>>,
}

impl Shell {
    /// Writes to the shell, and returns whether it is still there. If not, its last lines tell why.
    pub(super) fn send(&mut self, bytes: &[u8]) -> bool {
        self.child.stdin.as_mut().is_some_and(|input| input.write_all(bytes).is_ok())
    }

    pub(super) fn next_line(&mut self) -> Option<String> {
        let line = self.output.as_mut()?.split(b'\n').next()?.ok()?;
        Some(String::from_utf8_lossy(&line).trim_end().to_owned())
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // The script ends when its input does, and removes what it has been sent.
        drop((self.child.stdin.take(), self.output.take()));
        drop(self.child.wait());
    }
}

/// Quotes text as one word for a POSIX shell.
pub(super) fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_never_an_option_a_command_or_a_ticket() {
        for good in ["nvidia@192.168.55.1", "orin", "me@fe80::1%eth0", "ssh://me@orin:2222"] {
            assert_eq!(parse_target(good).as_deref(), Ok(good));
        }
        for bad in ["", "-oProxyCommand=id", "me@`id`", "me@orin reboot", "tegralens://orin:7470/abc"] {
            assert!(parse_target(bad).is_err(), "{bad}");
        }
    }

    #[test]
    #[cfg(unix)]
    fn a_word_reaches_the_shell_as_it_is() {
        let word = "a'; echo $(b) `c` \"d\"\n\\";
        let printed = Command::new("sh").args(["-c", &format!("printf %s {}", quoted(word))]).output().unwrap();
        assert_eq!(printed.stdout, word.as_bytes());
    }
}
