//! Installs or removes the agent on a board, over ssh.

mod agent_file;
mod remote;
mod ssh;

pub use remote::{BoardReport, run};
pub use ssh::{Login, parse_target};
