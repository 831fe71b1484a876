//! `tegralens export`.

use std::ops::RangeInclusive;

use anyhow::{Context, ensure};
use tegralens_client::atomic_file;
use tegralens_client::destination::Destination;
use tegralens_client::input_file::InputFile;
use tegralens_model::analysis::{Analysis, Evidence};
use tegralens_model::output::{Export, Format};
use tegralens_model::store::Store;

use super::report::{NOTHING_BETWEEN, WHOLE_NS};
use super::saving::{cancellable, print_saved};

/// Exports a file. It is read twice: the first pass finds its columns and its time axis.
pub(crate) fn export(
    file: &InputFile,
    clip_ns: RangeInclusive<i64>,
    format: Format,
    destination: &Destination,
) -> anyhow::Result<()> {
    ensure!(
        !destination.path().is_some_and(|path| atomic_file::is_same_file(&file.path, path)),
        "that would replace the file that is read. Choose another --output"
    );
    let store = file.fill(Store::for_totals(WHOLE_NS))?;
    ensure!(file.path.is_file(), "a pipe cannot be read twice, as an export needs. Save it to a file first");
    let (whole_ns, zero_ns) =
        store.span_ns().zip(store.zero_ns()).context("it holds no data. Record for some seconds")?;
    let range_ns = clip_ns.start().saturating_add(zero_ns)..=clip_ns.end().saturating_add(zero_ns);
    ensure!(range_ns.start() <= whole_ns.end() && whole_ns.start() <= range_ns.end(), NOTHING_BETWEEN);
    ensure!(
        format != Format::KernelsCsv || !store.activity().totals().is_empty(),
        "it holds no kernels. Trace a program with `tegralens-agent run` while you record, or export --table metrics"
    );
    ensure!(
        format != Format::LayersCsv || store.activity().has_layers(),
        "it holds no layers. They are the NVTX ranges of a program that is traced in the mode `kernels`"
    );
    ensure!(
        format != Format::RequestsCsv || !Analysis::of(Evidence::of(&store)).requests().is_empty(),
        "it holds no requests. Trace a language model in the mode `graphs` or `kernels` while you record"
    );
    let progress = cancellable()?;
    let summary = destination.write(|output| {
        let mut export = Export::new(format, &store, range_ns, output)?;
        file.load(&progress, |decoded| Ok(export.take(decoded)?))?;
        Ok(export.finish()?)
    });
    print_saved(&store, destination, &summary?);
    Ok(())
}
