//! What the commands that write a file share.

use std::sync::Arc;

use tegralens_client::destination::Destination;
use tegralens_client::stop::StopRequest;
use tegralens_model::import::Progress;
use tegralens_model::store::Store;

pub(super) fn print_saved(store: &Store, destination: &Destination, summary: &str) {
    store.loss_notices().iter().for_each(|notice| log::info!("Warning: {notice}"));
    store.remarks().iter().for_each(|remark| log::info!("{remark}"));
    log::info!("Saved {}{destination}: {summary}.", if destination.path().is_some() { "" } else { "to " });
}

/// Returns a progress that Ctrl-C cancels, so that the command can remove its temporary file.
pub(super) fn cancellable() -> anyhow::Result<Arc<Progress>> {
    Ok(Progress::cancelled_by(StopRequest::from_signals()?.is_asked).into())
}
