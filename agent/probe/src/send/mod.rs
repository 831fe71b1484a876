//! Takes wire frames to the agent, without ever blocking.

pub(crate) mod frame_sender;
pub(crate) mod outbox;
