//! `tegralens export`.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use tegralens_model::analysis::{Analysis, Evidence};
use tegralens_model::output::{Export, Format, Table};
use tegralens_model::store::Store;

use super::arguments::{FrameArguments, InputArguments, OutputArguments, UsageError};
use super::file_span::WHOLE_NS;
use super::saving::{cancellable, print_saved};

#[derive(clap::Args)]
pub(crate) struct ExportArguments {
    /// A recording, a trace of Nsight Systems or PyTorch, or a log of tegrastats or jtop
    file: PathBuf,
    #[command(flatten)]
    input: InputArguments,
    #[command(flatten)]
    frames: FrameArguments,
    /// What to write
    #[arg(long, value_enum)]
    format: FormatName,
    /// What a CSV or Parquet file holds [default: metrics]
    #[arg(long, value_parser = table_parser())]
    table: Option<Table>,
    #[command(flatten)]
    output: OutputArguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    /// A page with the findings and their charts, in one file that loads nothing
    Html,
    /// A table, safe to open in a spreadsheet
    Csv,
    /// A small table with types and timestamps, for pandas, Polars and DuckDB
    Parquet,
    /// A JSON trace with kernels, ranges and counters, for ui.perfetto.dev
    Perfetto,
    /// An MCAP file with metrics, loops and findings, to plot in Foxglove beside a robot's recording
    Foxglove,
}

fn table_parser() -> impl TypedValueParser<Value = Table> {
    let help = |table| match table {
        Table::Metrics => "A row for each moment, and a column for each metric",
        Table::Kernels => "A row for each kernel, copy, call and range",
        Table::Frames => "A row for each frame of each loop",
        Table::Layers => "A row for each layer",
        Table::Processes => "A row for each process at each moment",
        Table::Requests => "A row for each request to a language model",
    };
    let tables = Table::ALL.map(|table| PossibleValue::new(table.name()).help(help(table)));
    PossibleValuesParser::new(tables)
        .try_map(|name| Table::ALL.into_iter().find(|it| it.name() == name).ok_or("no table"))
}

/// Says why a store has no rows for a table, if it has none.
fn lack_of(table: Table, store: &Store) -> Option<&'static str> {
    let analysis = || Analysis::of(Evidence::of(store));
    let (is_lacking, reason) = match table {
        Table::Metrics => (
            store.all_series().next().is_none(),
            "it holds no readings. Export --table kernels or frames, or put a log beside a trace with --log",
        ),
        Table::Kernels => (
            store.activity().totals().is_empty(),
            "it holds no kernels. Trace a program with `tegralens-agent run` while you record, or export --table metrics",
        ),
        Table::Frames => {
            (analysis().loops().is_empty(), "it holds no frames. They are found in the kernels of a traced loop")
        }
        Table::Layers => (
            !store.activity().has_layers(),
            "it holds no layers. They are the NVTX ranges that traced kernels are launched in, as TensorRT makes them",
        ),
        Table::Processes => {
            (store.processes().by_peak().is_empty(), "it holds no processes. Only the agent records those")
        }
        Table::Requests => (
            analysis().requests().is_empty(),
            "it holds no requests. They are found in the traced kernels or graphs of a language model",
        ),
    };
    is_lacking.then_some(reason)
}

impl ExportArguments {
    fn format(&self) -> anyhow::Result<Format> {
        Ok(match (self.format, self.table) {
            (FormatName::Csv, table) => Format::Csv(table.unwrap_or(Table::Metrics)),
            (FormatName::Parquet, table) => Format::Parquet(table.unwrap_or(Table::Metrics)),
            (_, Some(_)) => bail!(UsageError("--table is for --format csv and parquet")),
            (FormatName::Perfetto, None) => Format::Perfetto,
            (FormatName::Foxglove, None) => Format::Foxglove,
            (FormatName::Html, None) => Format::Html,
        })
    }

    /// Exports the file. It is read twice: the first pass finds its columns and its time axis.
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let (format, span, file) = (self.format()?, self.input.span()?, self.input.file(self.file));
        format.check_built_in()?;
        let destination = self.output.destination(matches!(format, Format::Parquet(_) | Format::Foxglove))?;
        ensure!(
            !destination.path().is_some_and(|path| file.reads(path)),
            "that would replace the file that is read. Choose another --output"
        );
        let empty = Store::for_totals(WHOLE_NS).with_frame_options(self.frames.options());
        let mut store =
            file.fill(if format.table() == Some(Table::Kernels) { empty.without_frames() } else { empty })?;
        ensure!(file.is_repeatable(), "a pipe cannot be read twice, as an export needs. Save it to a file first");
        let range_ns = span.range_in(&store, &file)?;
        if let Some(reason) = format.table().and_then(|table| lack_of(table, &store)) {
            bail!(reason);
        }
        if format == Format::Foxglove && store.clock().is_zoneless() {
            match file.logs.zone.clone() {
                Some(zone) => store.clock_mut().set_zone(zone),
                None => log::info!("The log's times are taken to be in this machine's zone. --log-zone gives another."),
            }
        }
        let progress = cancellable()?;
        let summary = destination.write(|output| {
            let mut export = Export::new(format, &store, range_ns, None, output)?;
            file.load(&progress, |decoded| Ok(export.take(decoded)?))?;
            Ok(export.finish()?)
        });
        print_saved(&store, &destination, &summary?);
        Ok(())
    }
}
