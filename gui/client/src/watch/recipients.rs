//! Gives one alert to a command or to a webhook, within a time limit.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::tls::{RootCerts, TlsConfig};

/// The variable that can hold the webhook's address, which other users cannot read as they can an argument.
pub const WEBHOOK_VARIABLE: &str = "TEGRALENS_WEBHOOK";

/// Who is told.
#[derive(Clone, PartialEq, Eq)]
pub enum Recipient {
    /// A line for the shell, as the user wrote it. The alert is only ever its standard input.
    Exec(String),
    /// An address that the alert is posted to. It is a secret, and stays out of messages.
    Webhook(String),
}

/// Why a try has failed.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Refusal {
    pub(super) reason: String,
    /// Whether the same alert would be refused again.
    pub(super) is_final: bool,
}

impl<T: ToString> From<T> for Refusal {
    fn from(reason: T) -> Self {
        Self { reason: reason.to_string(), is_final: false }
    }
}

impl Recipient {
    /// Checks a webhook's address.
    pub fn webhook(address: &str) -> Result<Self, &'static str> {
        let uri = address.trim().parse::<ureq::http::Uri>().ok();
        let is_sound = uri.is_some_and(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some_and(|it| !it.is_empty())
        });
        is_sound
            .then(|| Self::Webhook(address.trim().to_owned()))
            .ok_or("the webhook is no address. Write it like https://example.com/hook")
    }

    pub(super) fn name(&self) -> &'static str {
        if matches!(self, Self::Exec(_)) { "exec" } else { "webhook" }
    }

    pub(super) fn tell(&self, json: &Arc<str>, limit: Duration) -> Result<(), Refusal> {
        match self {
            Self::Exec(line) => run(line, json, limit),
            Self::Webhook(address) => post(address, json, limit),
        }
    }
}

#[allow(deprecated, reason = "the link has ring already, and a second library of ciphers would not fit on a board")]
fn post(address: &str, json: &str, limit: Duration) -> Result<(), Refusal> {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(RootCerts::PlatformVerifier);
    // A redirect would turn the post into a request without its body, which would then look delivered.
    let config = ureq::Agent::config_builder().tls_config(tls.build()).timeout_global(Some(limit)).max_redirects(0);
    let agent = config.http_status_as_error(false).build().new_agent();
    let status = match agent.post(address).content_type("application/json").send(json) {
        Ok(response) => response.status(),
        Err(ureq::Error::Timeout(_)) => return Err(format!("no answer within {} s", limit.as_secs()).into()),
        Err(ureq::Error::Io(error)) => return Err(error.into()),
        Err(error) => return Err(error.to_string().replace(address, "the address").into()),
    };
    let may_pass = status.is_server_error() || [408, 429].contains(&status.as_u16());
    status.is_success().then_some(()).ok_or(Refusal { reason: format!("it answered {status}"), is_final: !may_pass })
}

fn run(line: &str, json: &Arc<str>, limit: Duration) -> Result<(), Refusal> {
    let mut command = shell(line);
    command.env_remove(crate::source::TICKET_VARIABLE).env_remove(WEBHOOK_VARIABLE);
    let (mut child, started) = (command.stdin(Stdio::piped()).spawn()?, Instant::now());
    // A command need not read its input, and the time limit must hold then too.
    let (input, json) = (child.stdin.take(), Arc::clone(json));
    std::thread::spawn(move || input.map(|mut input| writeln!(input, "{json}")));
    while started.elapsed() < limit {
        if let Some(status) = child.try_wait()? {
            return status.success().then_some(()).ok_or_else(|| format!("it ended with {status}").into());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    kill(&mut child);
    child.wait()?;
    Err(format!("it did not end within {} s, and was killed", limit.as_secs()).into())
}

/// The command gets a process group of its own, so that all that it starts can be ended with it.
#[cfg(unix)]
fn shell(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    std::os::unix::process::CommandExt::process_group(command.args(["-c", line]), 0);
    command
}

#[cfg(unix)]
fn kill(child: &mut Child) {
    let _ = rustix::process::kill_process_group(rustix::process::Pid::from_child(child), rustix::process::Signal::KILL);
}

#[cfg(windows)]
fn shell(line: &str) -> Command {
    let mut command = Command::new("cmd");
    std::os::windows::process::CommandExt::raw_arg(command.arg("/C"), line);
    command
}

#[cfg(windows)]
fn kill(child: &mut Child) {
    drop(child.kill());
}
