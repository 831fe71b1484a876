//! What the samples of a program's threads come to: a [`Profile`] of any span, and the cause of a late frame.

mod cause;
mod culprit_function;
mod moment;
mod phrases;
mod profile;
mod thread_time;

pub(crate) use cause::{CauseFinder, CpuVerdict};
pub use moment::ThreadMoment;
pub use phrases::{CpuCause, CpuCauseKind, Location};
pub use profile::{FunctionTimes, Profile, ProfileNode, ProfileOptions};
