//! Makes new recordings from wire frames: an excerpt of a source, a live recording, and a span of a black box.

pub(crate) mod backlog;
pub(crate) mod excerpt;
mod merge;
mod recorder;
mod retention;
mod trim;

pub use backlog::Backlog;
pub use excerpt::ExcerptBuilder;
pub use merge::{BlackBoxMerger, ListedFile};
pub use recorder::{RecorderState, RecorderStep};
pub use retention::{REMEMBERED_NS, Retention};
