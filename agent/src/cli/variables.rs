//! The variables that load the probe into a program, for `run` and `env` alike.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use tegralens_common::probe_socket;
use tegralens_protocol::TraceMode;

use super::probe_file;
use crate::host::directories::Directories;

pub(super) const CUDA_INJECTION: &str = "CUDA_INJECTION64_PATH";
pub(super) const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";
pub(super) const OPENCL_LAYERS: &str = "OPENCL_LAYERS";

pub(super) fn mode_parser() -> impl TypedValueParser<Value = TraceMode> {
    let modes = TraceMode::ALL.map(|mode| PossibleValue::new(mode.name()).help(mode.description()));
    PossibleValuesParser::new(modes).try_map(|name| name.parse::<TraceMode>())
}

#[derive(clap::Args)]
pub(super) struct Extras {
    /// Record NVTX ranges too; `full` always does
    #[arg(long)]
    pub(super) nvtx: bool,
    #[command(flatten)]
    pub(super) cpu: CpuSwitch,
}

#[derive(clap::Args)]
pub(super) struct CpuSwitch {
    /// Sample the program's threads, to see which function or which other process made a frame slow. `run` does so by default
    #[arg(long, overrides_with = "no_cpu")]
    cpu: bool,
    /// Do not sample them
    #[arg(long)]
    no_cpu: bool,
}

impl CpuSwitch {
    /// Whether the threads are to be sampled, if a flag says so.
    pub(super) fn choice(&self) -> Option<bool> {
        (self.cpu || self.no_cpu).then_some(self.cpu)
    }

    /// Makes the sampling the default.
    pub(super) fn default_to_on(&mut self) {
        self.cpu = !self.no_cpu;
    }
}

pub(super) type Variables = Vec<(&'static str, OsString)>;

/// Installs the probe, and gives the variables for a program on this machine.
pub(super) fn for_probe(
    directories: &Directories,
    root: &Path,
    mode: TraceMode,
    extras: &Extras,
) -> anyhow::Result<Variables> {
    let mut variables = that_load(&probe_file::provide(directories)?, mode, extras);
    variables
        .extend(directories.chosen_runtime().map(|directory| (probe_socket::DIRECTORY_VARIABLE, directory.into())));
    if root != Path::new("/") {
        variables.push((probe_socket::ROOT_VARIABLE, std::path::absolute(root)?.into()));
    }
    Ok(variables)
}

/// Unlike CUDA, OpenCL takes a list, so the layers that a program had stay.
pub(super) fn keep_layers(variables: &mut Variables, earlier: &OsStr) {
    let others = std::env::split_paths(earlier).filter(|it| !it.as_os_str().is_empty() && !probe_file::is_probe(it));
    if let Some((_, layers)) = variables.iter_mut().find(|(name, _)| *name == OPENCL_LAYERS) {
        others.for_each(|other| layers.extend([":".as_ref(), other.as_os_str()]));
    }
}

pub(super) fn that_load(probe: &Path, mode: TraceMode, extras: &Extras) -> Variables {
    vec![
        (CUDA_INJECTION, probe.into()),
        // NVTX's variable is set in every mode, since NVTX looks for its tool only once, and the mode may change.
        (NVTX_INJECTION, probe.into()),
        (OPENCL_LAYERS, probe.into()),
        (probe_socket::MODE_VARIABLE, mode.name().into()),
        (probe_socket::NVTX_VARIABLE, if extras.nvtx { "1" } else { "0" }.into()),
        (probe_socket::CPU_VARIABLE, if extras.cpu.cpu { "1" } else { "0" }.into()),
    ]
}
