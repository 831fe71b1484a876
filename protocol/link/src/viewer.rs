//! The viewer's end: connects, hands over frames, and after a break resumes where it was.

use std::convert::Infallible;
use std::io;
use std::thread::JoinHandle;

use quinn::{Connection, RecvStream};
use tegralens_protocol::{Frame, FrameSplitter, Kind, Log, Payload, Position, SetTracing};
use tokio::sync::{mpsc, oneshot};

use crate::dialer::{Dialer, RETRY_PAUSE, ask};
use crate::error::broken;
use crate::handshake::Welcome;
use crate::requests::{AskHeads, Preview};
use crate::{Bookmark, LinkError, Start, Ticket};

const MAX_WAITING_ORDERS: usize = 16;

/// A `Welcome` takes under 100 bytes.
const MAX_HEADS_BYTES: usize = 1024;

const NO_CATCH_UP: &str = "the agent restarted, and its release cannot tell how far its earlier run had come";

/// How far the agent's logs had come at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// That moment, on the board's clock.
    pub time_ns: u64,
    /// Of each log's newest frame.
    pub newest: [Position; 2],
    /// Of the last frame of each that was handed over.
    pub received: [Position; 2],
}

enum Order {
    SetTracing(SetTracing),
    AskForHeads,
}

/// What a [`Subscription`] reports.
#[derive(Debug)]
pub enum Event {
    /// The agent let the viewer in, and this is the ticket to remember. Its `Board` frame follows, with the board's
    /// present time. After a restart of the agent, what was left of its earlier runs comes before that.
    Connected(Ticket),
    /// The next frame of one of the logs.
    Frame(Frame),
    /// One of the newest frames of the readings log, while older ones are still on their way. It comes again in its turn.
    Preview(Frame),
    /// The answer to [`Subscription::ask_for_heads`]. `None` from an agent that does not know the question.
    Heads(Option<Heads>),
    /// An attempt failed or the connection ended. Another attempt follows unless the error is final.
    Disconnected(LinkError),
}

/// A connection that mends itself, on a thread of its own. Dropping it says goodbye and ends the thread.
pub struct Subscription {
    orders: mpsc::Sender<Order>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Subscription {
    /// Starts connecting. While `handle` is busy, frames wait in the agent's history, not here.
    pub fn start(ticket: Ticket, start: Start, handle: impl FnMut(Event) + Send + 'static) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let (orders, mut waiting_orders) = mpsc::channel(MAX_WAITING_ORDERS);
        let mut follower = Follower { dialer: Dialer::new(ticket), start, bookmark: None, handle };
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
        let _ = self.orders.try_send(Order::SetTracing(order));
    }

    /// Asks how far the logs have come. A question that finds no connection is dropped too.
    pub fn ask_for_heads(&self) {
        let _ = self.orders.try_send(Order::AskForHeads);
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
    /// For the first connection.
    start: Start,
    /// From then on, kept just after the last frame that was handed over.
    bookmark: Option<Bookmark>,
    handle: H,
}

impl<H: FnMut(Event)> Follower<H> {
    async fn follow(&mut self, orders: &mut mpsc::Receiver<Order>) {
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

    async fn follow_one_connection(&mut self, orders: &mut mpsc::Receiver<Order>) -> Result<Infallible, LinkError> {
        let start =
            self.bookmark.map_or(self.start, |Bookmark { run_id, positions, .. }| Start::Resume { run_id, positions });
        let (connection, Welcome { run_id, positions, .. }, board) = self.dialer.dial(start).await?;
        while orders.try_recv().is_ok() {}
        (self.handle)(Event::Connected(self.dialer.ticket.clone()));
        if let Some(bookmark) = self.bookmark.filter(|bookmark| bookmark.run_id != run_id) {
            self.catch_up(&connection, bookmark).await.map_err(|error| self.dialer.give_up(&connection, error))?;
        }
        if self.bookmark.is_none_or(|bookmark| bookmark.run_id != run_id) {
            self.bookmark = Some(Bookmark { run_id, positions, time_ns: board.time_ns() });
        }
        (self.handle)(Event::Frame(board));
        let (answers, mut heads) = mpsc::channel(1);
        let ended = tokio::select! {
            ended = self.receive(&connection, &mut heads) => ended,
            ended = send_orders(&connection, orders, answers) => ended,
        };
        ended.map_err(|error| self.dialer.give_up(&connection, error))
    }

    fn hand_over(&mut self, frame: Frame) {
        self.bookmark.iter_mut().for_each(|bookmark| bookmark.advance(&frame));
        (self.handle)(Event::Frame(frame));
    }

    /// The logs of the present run wait meanwhile, since a reader takes one run after the other.
    async fn catch_up(&mut self, connection: &Connection, bookmark: Bookmark) -> Result<(), LinkError> {
        let mut answer = LogStream::of(ask(connection, &bookmark).await?);
        loop {
            match answer.splitter.pop()? {
                Some(frame) if frame.kind() == Kind::WELCOME => return Ok(()),
                Some(frame) => self.hand_over(frame),
                None => match answer.fill(connection).await {
                    Err(LinkError::AgentStopped) => break,
                    filled => filled?,
                },
            }
        }
        // The answer has ended without its last frame, so nothing says that the viewer has all.
        self.hand_over(self.bookmark.unwrap_or(bookmark).missing_from_here(NO_CATCH_UP).map_err(broken)?);
        Ok(())
    }

    async fn receive(
        &mut self,
        connection: &Connection,
        heads: &mut mpsc::Receiver<Vec<u8>>,
    ) -> Result<Infallible, LinkError> {
        let mut preview = Some(LogStream::of(ask(connection, &Preview).await?));
        let mut readings = LogStream::of(connection.accept_uni().await.map_err(broken)?);
        // QUIC shows a stream only once it has data, which this one may not have for hours.
        let mut activity = LogStream::default();
        let mut previewed = None;
        loop {
            tokio::select! {
                biased;
                Some(answer) = heads.recv() => self.tell_of_heads(&answer),
                filled = readings.fill(connection) => filled?,
                Some(filled) = async { Some(preview.as_mut()?.fill(connection).await) } => drop(preview.take_if(|_| filled.is_err())),
                filled = activity.fill(connection) => filled?,
            };
            while let Some(frame) =
                readings.splitter.pop()?.map_or_else(|| activity.splitter.pop(), |it| Ok(Some(it)))?
            {
                self.hand_over(frame);
            }
            while let Some(frame) = preview.as_mut().map(|it| it.splitter.pop()).transpose()?.flatten() {
                previewed = frame.position().map(|position| position.sequence);
                (self.handle)(Event::Preview(frame));
            }
            let newest_reading = self.bookmark.map(|bookmark| bookmark.positions[Log::Readings as usize].sequence);
            preview.take_if(|_| previewed.is_some() && newest_reading >= previewed);
            // Lets the connection acknowledge and take in readings while a backlog of kernels is worked off.
            tokio::task::yield_now().await;
        }
    }

    fn tell_of_heads(&mut self, answer: &[u8]) {
        let heads = || {
            let frame = Frame::from_bytes(answer).ok()?;
            let newest = Welcome::from_frame(&frame).ok()?.positions;
            Some(Heads { time_ns: frame.time_ns(), newest, received: self.bookmark?.positions })
        };
        let heads = heads();
        (self.handle)(Event::Heads(heads));
    }
}

async fn send_orders(
    connection: &Connection,
    orders: &mut mpsc::Receiver<Order>,
    answers: mpsc::Sender<Vec<u8>>,
) -> Result<Infallible, LinkError> {
    while let Some(order) = orders.recv().await {
        match order {
            Order::SetTracing(order) => drop(ask(connection, &order).await?),
            Order::AskForHeads => {
                let answer = ask(connection, &AskHeads).await?.read_to_end(MAX_HEADS_BYTES).await.map_err(broken)?;
                drop(answers.send(answer).await);
            }
        }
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
