//! The viewer's end: connects, hands over frames, and after a break resumes where it was.

use std::convert::Infallible;
use std::io;
use std::thread::JoinHandle;

use quinn::{Connection, RecvStream};
use tegralens_protocol::{Frame, FrameSplitter, Log, SetTracing};
use tokio::sync::{mpsc, oneshot};

use crate::dialer::{Dialer, RETRY_PAUSE, ask};
use crate::error::broken;
use crate::handshake::Welcome;
use crate::requests::Preview;
use crate::{LinkError, Start, Ticket};

const MAX_WAITING_ORDERS: usize = 16;

/// What a [`Subscription`] reports.
#[derive(Debug)]
pub enum Event {
    /// The agent let the viewer in, and this is the ticket to remember. The next event is its `Board` frame, with the
    /// board's present time.
    Connected(Ticket),
    /// The next frame of one of the logs.
    Frame(Frame),
    /// One of the newest frames of the readings log, while older ones are still on their way. It comes again in its turn.
    Preview(Frame),
    /// An attempt failed or the connection ended. Another attempt follows unless the error is final.
    Disconnected(LinkError),
}

/// A connection that mends itself, on a thread of its own. Dropping it says goodbye and ends the thread.
pub struct Subscription {
    orders: mpsc::Sender<SetTracing>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Subscription {
    /// Starts connecting. While `handle` is busy, frames wait in the agent's history, not here.
    pub fn start(ticket: Ticket, start: Start, handle: impl FnMut(Event) + Send + 'static) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let (orders, mut waiting_orders) = mpsc::channel(MAX_WAITING_ORDERS);
        let mut follower = Follower { dialer: Dialer::new(ticket), start, handle };
        let thread = std::thread::Builder::new().name("link".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    () = follower.follow(&mut waiting_orders) => {}
                    _ = stopped => {}
                }
                follower.dialer.say_goodbye().await;
            });
            // A name lookup cannot be cancelled, and is not worth waiting for.
            runtime.shutdown_background();
        })?;
        Ok(Self { orders, stop: Some(stop), thread: Some(thread) })
    }

    /// The same with a queue of `capacity` events. Drop that first, as `let (subscription, events)` does: the
    /// subscription waits for its thread, which may be waiting to send.
    pub fn queued(
        ticket: Ticket,
        start: Start,
        capacity: usize,
    ) -> io::Result<(Self, std::sync::mpsc::Receiver<Event>)> {
        let (sender, events) = std::sync::mpsc::sync_channel(capacity);
        Ok((Self::start(ticket, start, move |event| drop(sender.send(event)))?, events))
    }

    /// Asks for another tracing mode. Only the next `Source` frames tell whether it came about: a request that finds no
    /// connection is dropped, so that it cannot take effect hours later.
    pub fn set_tracing(&self, order: SetTracing) {
        let _ = self.orders.try_send(order);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        drop(self.stop.take());
        drop(self.thread.take().map(JoinHandle::join));
    }
}

struct Follower<H> {
    dialer: Dialer,
    /// Kept just after the last frame that was handed over.
    start: Start,
    handle: H,
}

impl<H: FnMut(Event)> Follower<H> {
    async fn follow(&mut self, orders: &mut mpsc::Receiver<SetTracing>) {
        loop {
            let Err(error) = self.follow_one_connection(orders).await;
            let is_final = error.is_final();
            (self.handle)(Event::Disconnected(error));
            if is_final {
                return;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn follow_one_connection(
        &mut self,
        orders: &mut mpsc::Receiver<SetTracing>,
    ) -> Result<Infallible, LinkError> {
        let (connection, Welcome { run_id, positions, .. }, board) = self.dialer.dial(self.start).await?;
        while orders.try_recv().is_ok() {}
        self.start = Start::Resume { run_id, positions };
        (self.handle)(Event::Connected(self.dialer.ticket.clone()));
        (self.handle)(Event::Frame(board));
        let ended = tokio::select! {
            ended = self.receive(&connection) => ended,
            ended = send_orders(&connection, orders) => ended,
        };
        ended.map_err(|error| self.dialer.give_up(&connection, error))
    }

    async fn receive(&mut self, connection: &Connection) -> Result<Infallible, LinkError> {
        let mut preview = Some(LogStream::of(ask(connection, &Preview).await?));
        let mut readings = LogStream::of(connection.accept_uni().await.map_err(broken)?);
        // QUIC shows a stream only once it has data, which this one may not have for hours.
        let mut activity = LogStream::default();
        let (mut previewed, mut newest_reading) = (None, None);
        loop {
            tokio::select! {
                biased;
                filled = readings.fill(connection) => filled?,
                Some(filled) = async { Some(preview.as_mut()?.fill(connection).await) } => drop(preview.take_if(|_| filled.is_err())),
                filled = activity.fill(connection) => filled?,
            };
            while let Some(frame) =
                readings.splitter.pop()?.map_or_else(|| activity.splitter.pop(), |it| Ok(Some(it)))?
            {
                if let (Start::Resume { positions, .. }, Some(position)) = (&mut self.start, frame.position()) {
                    positions[frame.log() as usize] = position;
                    newest_reading = Some(positions[Log::Readings as usize].sequence);
                }
                (self.handle)(Event::Frame(frame));
            }
            while let Some(frame) = preview.as_mut().map(|it| it.splitter.pop()).transpose()?.flatten() {
                previewed = frame.position().map(|position| position.sequence);
                (self.handle)(Event::Preview(frame));
            }
            preview.take_if(|_| previewed.is_some() && newest_reading >= previewed);
            // Lets the connection acknowledge and take in readings while a backlog of kernels is worked off.
            tokio::task::yield_now().await;
        }
    }
}

async fn send_orders(
    connection: &Connection,
    orders: &mut mpsc::Receiver<SetTracing>,
) -> Result<Infallible, LinkError> {
    while let Some(order) = orders.recv().await {
        ask(connection, &order).await?;
    }
    std::future::pending().await
}

#[derive(Default)]
struct LogStream {
    stream: Option<RecvStream>,
    splitter: FrameSplitter,
}

impl LogStream {
    fn of(stream: RecvStream) -> Self {
        Self { stream: Some(stream), ..Self::default() }
    }

    /// Moves the next bytes into the splitter. Nothing is lost if it is cancelled.
    async fn fill(&mut self, connection: &Connection) -> Result<(), LinkError> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => self.stream.insert(connection.accept_uni().await.map_err(broken)?),
        };
        let mut buffer = [0; 32 << 10];
        let read_bytes = stream.read(&mut buffer).await.map_err(broken)?.ok_or(LinkError::AgentStopped)?;
        self.splitter.push(&buffer[..read_bytes]);
        Ok(())
    }
}

#[cfg(test)]
#[path = "viewer_tests.rs"]
mod tests;
