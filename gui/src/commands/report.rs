//! `tegralens report`, and how it and the gates print.

use std::io::Write;

use tegralens_common::text::printable_json;
use tegralens_model::output::{Document, Report};

use super::arguments::{FrameArguments, InputArguments};

/// The width of what goes to a file, and the least that a table can be laid out in.
const USUAL_COLUMNS: usize = 100;
const LEAST_COLUMNS: usize = 20;

#[derive(clap::Args)]
pub(crate) struct ReportArguments {
    /// A recording, a trace of Nsight Systems or PyTorch, or a log of tegrastats or jtop
    file: std::path::PathBuf,
    #[command(flatten)]
    input: InputArguments,
    #[command(flatten)]
    frames: FrameArguments,
    /// Print each finding in full, with the facts that it rests on
    #[arg(long)]
    evidence: bool,
    /// Print all of it as JSON
    #[arg(long)]
    json: bool,
    /// Leave out the kernels that a framework runs only to choose among others, such as XLA's redzone_checker
    #[arg(long)]
    hide_tuning: bool,
}

impl ReportArguments {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let file = self.input.file(self.file);
        let report = Report::of(&self.input.span()?.read(&file, self.frames.options())?, self.hide_tuning);
        if self.json { print_json(&report) } else { print_text(&report.document(self.evidence), self.evidence) }
    }
}

pub(super) fn print_json(subject: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", printable_json(&serde_json::to_string_pretty(subject)?))?)
}

pub(super) fn print_text(document: &Document, shows_evidence: bool) -> anyhow::Result<()> {
    let chosen = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let columns = chosen.or_else(|| Some(terminal_size::terminal_size()?.0.0.into())).unwrap_or(USUAL_COLUMNS);
    Ok(std::io::stdout().write_all(document.to_text(columns.clamp(LEAST_COLUMNS, 1000), shows_evidence).as_bytes())?)
}
