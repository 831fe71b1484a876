//! What the commands tell the user on standard error.

use tegralens_common::text::printable;

pub(super) fn notify(message: &str) {
    log::warn!("{message}");
}

pub(super) fn complain(error: &anyhow::Error) {
    log::error!("{}", printable(&format!("{error:#}")));
}
