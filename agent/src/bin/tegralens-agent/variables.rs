//! The variables that load the probe into a program, for `run` and `env` alike.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use tegralens_agent::places::Places;
use tegralens_protocol::{TraceMode, probe_socket};

use crate::probe_file;

pub(crate) const CUDA_INJECTION: &str = "CUDA_INJECTION64_PATH";
pub(crate) const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";

pub(crate) fn mode_parser() -> impl TypedValueParser<Value = TraceMode> {
    let modes = TraceMode::ALL.map(|mode| PossibleValue::new(mode.name()).help(mode.description()));
    PossibleValuesParser::new(modes).try_map(|name| name.parse::<TraceMode>())
}

#[derive(clap::Args)]
pub(crate) struct Extras {
    /// Record NVTX ranges too; `full` always does
    #[arg(long)]
    pub(crate) nvtx: bool,
    /// Leave CUPTI's one subscription to a profiler in the program, such as torch.profiler. Failed allocations, mapped
    /// memory, stack limits and calls are then not seen
    #[arg(long)]
    pub(crate) share_cupti: bool,
}

/// Installs the probe, and gives the variables.
pub(crate) fn for_probe(
    places: &Places,
    root: &Path,
    mode: TraceMode,
    extras: &Extras,
) -> anyhow::Result<Vec<(&'static str, OsString)>> {
    let probe = probe_file::install(&places.probe()?)?.into_os_string();
    let switch = |is_on| OsString::from(if is_on { "1" } else { "0" });
    let mut variables = vec![
        (CUDA_INJECTION, probe.clone()),
        // In every mode, since NVTX looks for its tool only once, and the mode may change.
        (NVTX_INJECTION, probe),
        (probe_socket::MODE_VARIABLE, mode.name().into()),
        (probe_socket::NVTX_VARIABLE, switch(extras.nvtx)),
        (probe_socket::SHARE_VARIABLE, switch(extras.share_cupti)),
    ];
    variables.extend(places.chosen_runtime().map(|directory| (probe_socket::DIRECTORY_VARIABLE, directory.into())));
    if root != Path::new("/") {
        variables.push((probe_socket::ROOT_VARIABLE, std::path::absolute(root)?.into()));
    }
    Ok(variables)
}

/// Lines that systemd, Docker and a shell all read alike. No quoting does, so a value that needs it is refused.
pub(crate) fn as_lines(variables: &[(&str, OsString)]) -> anyhow::Result<String> {
    let line = |(name, value): &(&str, OsString)| {
        let advice = || format!("{name} would be {value:?}, which needs quoting. Name a plainer path with --state-dir");
        let text = value.to_str().with_context(advice)?;
        ensure!(text.chars().all(|letter| letter.is_alphanumeric() || "/._-+@:,".contains(letter)), advice());
        Ok(format!("{name}={text}\n"))
    };
    variables.iter().map(line).collect()
}
