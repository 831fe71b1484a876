//! The encoding, through the crate's public items.
#![allow(clippy::unwrap_used)]

mod cpu;
mod damage;
mod golden;
mod round_trip;

use tegralens_protocol::{Frame, Log, Position};

/// Numbers wire frames as the agent does.
#[derive(Default)]
struct Stamper([Position; 2]);

impl Stamper {
    fn stamp(&mut self, log: Log, frame: Frame, items: u64) -> Frame {
        let position = &mut self.0[log as usize];
        *position = Position { sequence: position.sequence + 1, tally: position.tally + items };
        frame.stamped(log, log as u32, *position)
    }
}
