//! `tegralens-agent passes`, and the sampler's own command.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::anyhow;
use tegralens_common::text::printable_json;

use super::messages::notify;
use super::settings::{self, BadSetting, Settings};
use crate::collect::counters::{self, CounterSelection, MAX_RATE_HZ, sampler};
use crate::host::directories::Directories;

#[derive(clap::Args)]
pub(super) struct Passes {
    /// orin, thor, hopper, or NVIDIA's name, such as AD102 [default: this machine's]
    #[arg(long, value_name = "NAME", value_parser = parse_chip)]
    chip: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// For `serve`: print only why `--counters` cannot take them, if that is so.
    #[arg(long, hide = true)]
    refusal: bool,
    /// NVIDIA's names, with or without their roll-up, or `default`
    #[arg(required = true, value_name = "METRIC")]
    metrics: Vec<String>,
}

fn parse_chip(text: &str) -> Result<String, &'static str> {
    let is_plain = (1..=16).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_alphanumeric());
    is_plain.then(|| text.to_owned()).ok_or("write it like orin or GA10B")
}

impl Passes {
    pub(super) fn execute(&self, root: &Path, stdout: &mut impl Write) -> anyhow::Result<()> {
        let wanted = CounterSelection::parse(&self.metrics.join(",")).map_err(|fix| BadSetting(fix.to_owned()))?;
        let explanation = counters::explain(root, self.chip.as_deref(), &wanted).map_err(|gap| anyhow!(gap.detail))?;
        match (self.refusal, self.json) {
            (true, _) => write!(stdout, "{}", explanation.refusal().unwrap_or_default()),
            (_, true) => writeln!(stdout, "{}", printable_json(&serde_json::to_string_pretty(&explanation)?)),
            _ => write!(stdout, "{explanation}"),
        }?;
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Sample {
    #[arg(long, value_parser = CounterSelection::parse, required_unless_present = "config")]
    counters: Option<CounterSelection>,
    #[arg(long, value_parser = settings::parse_counter_rate)]
    counter_rate: Option<u32>,
    /// The agent's configuration file, which may have counters off.
    #[arg(long, conflicts_with_all = ["counters", "counter_rate"])]
    config: Option<PathBuf>,
}

impl Sample {
    pub(super) fn execute(self, directories: &Directories, root: &Path) -> anyhow::Result<ExitCode> {
        let (wanted, rate_hz) = match self.config {
            Some(path) => {
                Settings::parse(&settings::read_text(&path)?, &path).map(|it| (it.counters, it.counter_rate))?
            }
            None => (self.counters, self.counter_rate),
        };
        let Some(wanted) = wanted else { return Ok(ExitCode::SUCCESS) };
        let (code, fault) =
            sampler::run(root, &directories.runtime_to_serve(), &wanted, rate_hz.unwrap_or(MAX_RATE_HZ))?;
        // The agent logs the fault too, but not in this unit's journal.
        if let Some(gap) = fault
            && std::env::var_os("INVOCATION_ID").is_some()
        {
            notify(&gap.to_string());
        }
        Ok(code.into())
    }
}

/// A command that runs this very program, even if an upgrade has replaced its file.
fn own_command(root: &Path, subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    std::os::unix::process::CommandExt::arg0(&mut command, "tegralens-agent").arg(subcommand).arg("--root").arg(root);
    command
}

pub(super) fn sampler_command(
    directories: &Directories,
    root: &Path,
    wanted: &CounterSelection,
    rate_hz: Option<u32>,
) -> Command {
    let mut command = own_command(root, "sample-counters");
    command.arg(format!("--counters={wanted}")).args(rate_hz.map(|rate_hz| format!("--counter-rate={rate_hz}")));
    command.env(tegralens_common::probe_socket::DIRECTORY_VARIABLE, directories.runtime_to_serve());
    command
}

/// Refuses counters that take several passes. It asks another process, since CUPTI can crash. The sampler reports any
/// other fault.
pub(super) fn refuse_several_passes(root: &Path, wanted: &CounterSelection) -> Result<(), BadSetting> {
    let mut passes = own_command(root, "passes");
    let answer = passes.arg("--refusal").arg(wanted.to_string()).stderr(Stdio::null()).output();
    match answer.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()) {
        Ok(refusal) if !refusal.is_empty() => Err(BadSetting(refusal)),
        _ => Ok(()),
    }
}
