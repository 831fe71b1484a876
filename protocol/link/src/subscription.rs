//! The viewer's end of the link. It connects, passes on wire frames, and after a break resumes where it was.

use std::convert::Infallible;
use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

use quinn::{Connection, RecvStream};
use tegralens_protocol::{Frame, FrameSplitter, Kind, Log, Payload, Position};
use tokio::sync::{mpsc, oneshot};

use crate::connector::{Connector, RETRY_PAUSE, ask};
use crate::error::{LinkError, broken};
use crate::handshake::{Start, Welcome};
use crate::requests::{AskHeads, Batching, Preview, ResumePoint, Switch};
use crate::ticket::Ticket;
use crate::watching::WatchFigures;

const MAX_WAITING_COMMANDS: usize = 16;

/// A `Welcome` takes under 100 bytes.
const MAX_HEADS_BYTES: usize = 1024;

const NO_CATCH_UP: &str = "the agent restarted, and its release cannot tell how far its earlier run had come";

/// The position of the agent's logs at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// That moment, on the board's clock.
    pub time_ns: u64,
    /// The position of each log's newest wire frame.
    pub newest: [Position; 2],
    /// The position of the last wire frame of each log that the viewer has received.
    pub received: [Position; 2],
}

/// Which wire frames a viewer wants, and how soon.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    /// Where the first connection starts.
    pub start: Start,
    /// For how long the agent may collect wire frames before it sends them. Each packet wakes both ends, which costs
    /// them more than its content does.
    pub batch_period: Duration,
}

impl From<Start> for Wish {
    fn from(start: Start) -> Self {
        Self { start, batch_period: Duration::ZERO }
    }
}

enum Command {
    Switch(Switch),
    AskForHeads,
    Publish(WatchFigures),
}

/// What a [`Subscription`] reports.
#[derive(Debug)]
pub enum Event {
    /// The agent let the viewer in, with the ticket to remember and its greeting: a `Board` wire frame with the board's
    /// present time. The greeting follows as a wire frame too, after what was left of the agent's earlier runs.
    Connected(Ticket, Frame),
    /// The next wire frame of one of the logs.
    Frame(Frame),
    /// One of the newest wire frames of the readings log, sent while older ones are still on their way. It comes again
    /// in order.
    Preview(Frame),
    /// The answer to [`Subscription::ask_for_heads`], or `None` if the agent's release does not know the request.
    Heads(Option<Heads>),
    /// An attempt failed or the connection ended. Another attempt follows unless the error is final.
    Disconnected(LinkError),
}

/// A connection that reconnects by itself, on a thread of its own. Dropping it closes the connection and ends the
/// thread.
pub struct Subscription {
    commands: mpsc::Sender<Command>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Subscription {
    /// Starts connecting. While `handle` is busy, wire frames wait in the agent's history, not here.
    pub fn start(
        ticket: Ticket,
        wish: impl Into<Wish>,
        handle: impl FnMut(Event) + Send + 'static,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let (commands, mut waiting_commands) = mpsc::channel(MAX_WAITING_COMMANDS);
        let mut receiver =
            LogReceiver { connector: Connector::new(ticket), wish: wish.into(), resume_point: None, handle };
        let thread = std::thread::Builder::new().name("link".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    () = receiver.follow(&mut waiting_commands) => {}
                    _ = stopped => {}
                }
                receiver.connector.disconnect().await;
            });
            // A name lookup cannot be cancelled, and is not worth waiting for.
            runtime.shutdown_background();
        })?;
        Ok(Self { commands, stop: Some(stop), thread: Some(thread) })
    }

    /// Starts connecting, and delivers to a queue of `capacity` events.
    ///
    /// Drop the queue first, as `let (subscription, events)` does: the subscription waits for its thread, which may be
    /// waiting to send.
    pub fn queued(
        ticket: Ticket,
        wish: impl Into<Wish>,
        capacity: usize,
    ) -> io::Result<(Self, std::sync::mpsc::Receiver<Event>)> {
        let (sender, events) = std::sync::mpsc::sync_channel(capacity);
        Ok((Self::start(ticket, wish, move |event| drop(sender.send(event)))?, events))
    }

    /// Asks for a change of what is recorded. Only the next wire frames tell whether it came about: a request that
    /// finds no connection is dropped, so that it cannot take effect hours later.
    pub fn switch(&self, switch: Switch) {
        let _ = self.commands.try_send(Command::Switch(switch));
    }

    /// Gives the agent a watcher's figures. Those that find no connection are dropped.
    pub fn publish(&self, figures: WatchFigures) {
        let _ = self.commands.try_send(Command::Publish(figures));
    }

    /// Asks for the position of each log's newest wire frame. A request that finds no connection is dropped.
    pub fn ask_for_heads(&self) {
        let _ = self.commands.try_send(Command::AskForHeads);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        drop(self.stop.take());
        drop(self.thread.take().map(JoinHandle::join));
    }
}

struct LogReceiver<H> {
    connector: Connector,
    wish: Wish,
    /// Where later connections resume: just after the last wire frame that was passed on.
    resume_point: Option<ResumePoint>,
    handle: H,
}

impl<H: FnMut(Event)> LogReceiver<H> {
    async fn follow(&mut self, commands: &mut mpsc::Receiver<Command>) {
        loop {
            let Err(error) = self.follow_one_connection(commands).await;
            let is_final = error.is_final();
            (self.handle)(Event::Disconnected(error));
            if is_final {
                return;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn follow_one_connection(&mut self, commands: &mut mpsc::Receiver<Command>) -> Result<Infallible, LinkError> {
        let start = self
            .resume_point
            .map_or(self.wish.start, |ResumePoint { run_id, positions, .. }| Start::Resume { run_id, positions });
        let (connection, Welcome { run_id, positions, .. }, board) = self.connector.connect(start).await?;
        while commands.try_recv().is_ok() {}
        (self.handle)(Event::Connected(self.connector.ticket.clone(), board.clone()));
        if let Some(resume_point) = self.resume_point.filter(|resume_point| resume_point.run_id != run_id) {
            self.catch_up(&connection, resume_point)
                .await
                .map_err(|error| self.connector.close_after(&connection, error))?;
        }
        if self.resume_point.is_none_or(|resume_point| resume_point.run_id != run_id) {
            self.resume_point = Some(ResumePoint { run_id, positions, time_ns: board.time_ns() });
        }
        (self.handle)(Event::Frame(board));
        let (answers, mut heads) = mpsc::channel(1);
        let ended = tokio::select! {
            ended = self.receive(&connection, &mut heads) => ended,
            ended = send_commands(&connection, commands, answers) => ended,
        };
        ended.map_err(|error| self.connector.close_after(&connection, error))
    }

    fn deliver(&mut self, frame: Frame) {
        if let Some(resume_point) = &mut self.resume_point {
            resume_point.advance(&frame);
        }
        (self.handle)(Event::Frame(frame));
    }

    /// Receives what is left of the agent's earlier runs. The logs of the present run wait meanwhile, since a reader
    /// takes one run after the other.
    async fn catch_up(&mut self, connection: &Connection, resume_point: ResumePoint) -> Result<(), LinkError> {
        let mut answer = LogStream::of(ask(connection, &resume_point).await?);
        loop {
            match answer.splitter.pop()? {
                Some(frame) if frame.kind() == Kind::WELCOME => return Ok(()),
                Some(frame) => self.deliver(frame),
                None => match answer.fill(connection).await {
                    Err(LinkError::AgentStopped) => break,
                    filled => filled?,
                },
            }
        }
        // The answer has ended without its last wire frame, so nothing says that the viewer has all.
        self.deliver(self.resume_point.unwrap_or(resume_point).missing_from_here(NO_CATCH_UP).map_err(broken)?);
        Ok(())
    }

    async fn receive(
        &mut self,
        connection: &Connection,
        heads: &mut mpsc::Receiver<Vec<u8>>,
    ) -> Result<Infallible, LinkError> {
        if !self.wish.batch_period.is_zero() {
            ask(connection, &Batching { period_ms: self.wish.batch_period.as_millis() as u32 }).await?;
        }
        let mut preview = Some(LogStream::of(ask(connection, &Preview).await?));
        let mut readings = LogStream::of(connection.accept_uni().await.map_err(broken)?);
        // QUIC shows a stream only once it has data, which this one may not have for hours.
        let mut activity = LogStream::default();
        let mut previewed = None;
        loop {
            tokio::select! {
                biased;
                Some(answer) = heads.recv() => self.report_heads(&answer),
                filled = readings.fill(connection) => filled?,
                Some(filled) = async { Some(preview.as_mut()?.fill(connection).await) } => drop(preview.take_if(|_| filled.is_err())),
                filled = activity.fill(connection) => filled?,
            };
            for stream in [&mut readings, &mut activity] {
                while let Some(frame) = stream.splitter.pop()? {
                    self.deliver(frame);
                }
            }
            while let Some(stream) = &mut preview
                && let Some(frame) = stream.splitter.pop()?
            {
                previewed = frame.position().map(|position| position.sequence);
                (self.handle)(Event::Preview(frame));
            }
            let newest_reading =
                self.resume_point.map(|resume_point| resume_point.positions[Log::Readings as usize].sequence);
            preview.take_if(|_| previewed.is_some() && newest_reading >= previewed);
            // Yielding lets the connection acknowledge and take in readings while a backlog of kernels is worked off.
            tokio::task::yield_now().await;
        }
    }

    fn report_heads(&mut self, answer: &[u8]) {
        let heads = || {
            let frame = Frame::from_bytes(answer).ok()?;
            let newest = Welcome::from_frame(&frame).ok()?.positions;
            Some(Heads { time_ns: frame.time_ns(), newest, received: self.resume_point?.positions })
        };
        let heads = heads();
        (self.handle)(Event::Heads(heads));
    }
}

async fn send_commands(
    connection: &Connection,
    commands: &mut mpsc::Receiver<Command>,
    answers: mpsc::Sender<Vec<u8>>,
) -> Result<Infallible, LinkError> {
    while let Some(command) = commands.recv().await {
        match command {
            Command::Switch(Switch::Tracing(request)) => drop(ask(connection, &request).await?),
            Command::Switch(Switch::CpuSampling(request)) => drop(ask(connection, &request).await?),
            Command::Switch(Switch::GpuTime(request)) => drop(ask(connection, &request).await?),
            Command::Publish(figures) => drop(ask(connection, &figures).await?),
            Command::AskForHeads => {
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
mod tests;
