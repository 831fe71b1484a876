//! `tegralens export`.

use anyhow::ensure;
use tegralens_client::atomic_file;
use tegralens_client::destination::Destination;
use tegralens_client::input_file::InputFile;
use tegralens_model::analysis::{Analysis, Evidence};
use tegralens_model::output::{Export, Format};
use tegralens_model::store::{FrameOptions, Store};

use super::file_span::{FileSpan, WHOLE_NS};
use super::saving::{cancellable, print_saved};

/// Exports a file. It is read twice: the first pass finds its columns and its time axis.
pub(crate) fn export(
    file: &InputFile,
    span: FileSpan,
    frames: FrameOptions,
    format: Format,
    destination: &Destination,
) -> anyhow::Result<()> {
    ensure!(
        !destination.path().is_some_and(|path| atomic_file::is_same_file(&file.path, path)),
        "that would replace the file that is read. Choose another --output"
    );
    let store = file.fill(Store::for_totals(WHOLE_NS).with_frame_options(frames))?;
    ensure!(file.path.is_file(), "a pipe cannot be read twice, as an export needs. Save it to a file first");
    let range_ns = span.range_in(&store, file)?;
    ensure!(
        format != Format::KernelsCsv || !store.activity().totals().is_empty(),
        "it holds no kernels. Trace a program with `tegralens-agent run` while you record, or export --table metrics"
    );
    ensure!(
        format != Format::LayersCsv || store.activity().has_layers(),
        "it holds no layers. They are the NVTX ranges that traced kernels are launched in, as TensorRT makes them"
    );
    ensure!(
        format != Format::RequestsCsv || !Analysis::of(Evidence::of(&store)).requests().is_empty(),
        "it holds no requests. They are found in the traced kernels or graphs of a language model"
    );
    let progress = cancellable()?;
    let summary = destination.write(|output| {
        let mut export = Export::new(format, &store, range_ns, None, output)?;
        file.load(&progress, |decoded| Ok(export.take(decoded)?))?;
        Ok(export.finish()?)
    });
    print_saved(&store, destination, &summary?);
    Ok(())
}
