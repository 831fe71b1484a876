//! Proves that a ticket works.

use std::time::Duration;

use tegralens_link::{Event, LinkError, Start, Subscription, Ticket};
use tegralens_protocol::{Board, Kind, Payload};

/// This only ends a wait for a silent board. A connection that fails says so sooner.
const PATIENCE: Duration = Duration::from_secs(30);

/// Connects once, and waits for a reading. Returns the ticket to remember, and the board.
pub fn greet(mut ticket: Ticket) -> Result<(Ticket, Board), LinkError> {
    let (_subscription, events) =
        Subscription::queued(ticket.clone(), Start::Now, 64).map_err(|error| LinkError::Broken(error.to_string()))?;
    let mut board = Board::default();
    loop {
        match events.recv_timeout(PATIENCE).map_err(|_| LinkError::Broken("no reading has come".into()))? {
            Event::Connected(reached, _) => ticket = reached,
            Event::Disconnected(error) => return Err(error),
            Event::Frame(frame) if frame.kind() == Kind::BOARD => board = Board::from_frame(&frame)?,
            Event::Frame(frame) if frame.kind() == Kind::READINGS => return Ok((ticket, board)),
            _ => {}
        }
    }
}
