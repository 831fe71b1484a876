//! What the samples of a program's threads come to: a [`Profile`] of any span, and the cause of a late frame.

mod case;
mod cause_finder;
mod culprit_function;
mod holders;
mod moment;
mod profile;
mod thread_time;
mod verdict;

pub(crate) use cause_finder::CauseFinder;
pub use moment::ThreadMoment;
pub use profile::{FunctionTimes, Profile, ProfileNode, ProfileOptions};
