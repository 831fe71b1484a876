//! The watcher: on virtual time, on real recordings, and as a process beside a real agent.

mod causes;
mod live;
mod made_up;
mod replay;
