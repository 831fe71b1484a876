//! Records a board, for `tegralens record` and the Record button alike. It is a viewer of its own to the agent.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use tegralens_link::{Event, Heads, LinkError, Start, Subscription, Ticket};
use tegralens_model::{Category, RecorderState, RecorderStep, Store};
use tegralens_protocol::recording::{Syncer, Writer};
use tegralens_protocol::text::length;
use tegralens_protocol::{Board, EncodeError, Frame, Kind, Payload, Remark};

use crate::destination::Destination;
use crate::signals::StopRequest;

/// What a killed recorder loses at most. Each flush ends a chunk, which costs about 100 bytes and some compression.
const FLUSH_PERIOD: Duration = Duration::from_secs(1);

const POLL_PERIOD: Duration = Duration::from_millis(20);

/// When the disk is slower than the link, the rest waits in the agent's history.
const QUEUED_FRAMES: usize = 64;

/// A shorter wait for the last data is not worth a word. Nor does a second signal end it: `timeout` sends two at once.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);

const HANGUP: &str = "its terminal was closed. Start it with nohup to go on after that";

pub(crate) struct Recorder {
    pub(crate) ticket: Ticket,
    pub(crate) destination: Destination,
    pub(crate) duration: Option<Duration>,
    /// What the user pins while it runs.
    pub(crate) notes: Option<Receiver<Frame>>,
}

pub(crate) enum Progress<'a> {
    /// With the ticket to remember.
    Started(&'a Board, &'a Ticket),
    Interrupted(&'a LinkError),
    Resumed,
    /// The span is over, and so many readings and operations of it are still on their way. It comes each second.
    Waiting(u64),
}

/// Why a recording has ended.
enum Ending {
    /// Its duration is over.
    Done,
    /// After so long.
    Stopped(Duration),
    HungUp,
    Refused(LinkError),
}

impl Recorder {
    /// Records until the duration is over or it is asked to stop, and gives the totals of what it wrote. It then waits
    /// for what is still on its way, unless it is asked again.
    ///
    /// The first connection must succeed, and no file is touched until it has. After it, breaks are waited out.
    pub(crate) fn run(&self, stop: &StopRequest, mut report: impl FnMut(Progress<'_>)) -> anyhow::Result<Store> {
        let shown = &self.destination;
        let (subscription, events) = Subscription::queued(self.ticket.clone(), Start::Now, QUEUED_FRAMES)?;

        let (ticket, board) = greeting(&events, stop)?;
        let started = Instant::now();
        let file = shown.create().map_err(|error| anyhow!("cannot create {shown}: {error}. Choose another place"))?;
        let unwritable = |error| {
            anyhow!(
                "cannot write {shown}: {error}. What was written before can be opened; make room, or record to another disk"
            )
        };
        let _syncer = Syncer::start(&file)?;
        let mut output =
            Output { writer: Writer::new(file).map_err(unwritable)?, store: Store::for_totals(i64::MIN..=i64::MAX) };
        let (mut state, opening) = RecorderState::start(&board, self.duration)?;
        output.write(Ok(opening)).and_then(|()| output.writer.flush()).map_err(unwritable)?;
        report(Progress::Started(&Board::from_frame(&board)?, &ticket));

        let link = Link { subscription: &subscription, events: &events, started };
        let ending = self.follow(&link, stop, &mut state, &mut output, report).map_err(unwritable)?;
        output.write(state.finish()).map_err(unwritable)?;
        output.write(self.closing_frames(&ending)).map_err(unwritable)?;
        let file = output.writer.finish().map_err(unwritable)?;
        if file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            file.sync_all().map_err(unwritable)?;
        }
        let ended_early = || format!("the recording ended early, and {shown} holds {}", summary(&output.store));
        match ending {
            Ending::Done | Ending::Stopped(_) => Ok(output.store),
            Ending::HungUp => Err(anyhow!(HANGUP)).with_context(ended_early),
            Ending::Refused(error) => Err(error).with_context(ended_early),
        }
    }

    fn follow(
        &self,
        link: &Link<'_>,
        stop: &StopRequest,
        state: &mut RecorderState,
        output: &mut Output,
        mut report: impl FnMut(Progress<'_>),
    ) -> io::Result<Ending> {
        let (mut flushed, mut is_connected, mut ending) = (link.started, true, Ending::Done);
        // When the span was last seen to go on, and when the user was last told of the wait after it.
        let (mut recorded, mut reported, mut is_over) = (link.started, link.started, false);
        loop {
            let elapsed = link.started.elapsed();
            if stop.is_asked.swap(false, Relaxed) {
                if is_over && recorded.elapsed() >= NOTABLE_WAIT && !stop.has_hung_up.load(Relaxed) {
                    return Ok(ending);
                }
                if !is_over {
                    ending = if stop.has_hung_up.load(Relaxed) { Ending::HungUp } else { Ending::Stopped(elapsed) };
                }
                state.stop(elapsed);
            }
            let step = state.poll(elapsed);
            is_over = step != RecorderStep::Record;
            match step {
                RecorderStep::Record => (recorded, reported) = (Instant::now(), Instant::now()),
                RecorderStep::AskForHeads => link.subscription.ask_for_heads(),
                RecorderStep::Wait(items @ 1..) if reported.elapsed() >= NOTABLE_WAIT => {
                    reported = Instant::now();
                    report(Progress::Waiting(items));
                }
                RecorderStep::Wait(_) => {}
                RecorderStep::Finish => return Ok(ending),
            }

            let (event, elapsed) = (link.events.recv_timeout(POLL_PERIOD), link.started.elapsed());
            match event {
                Ok(Event::Frame(frame)) => output.write(state.take(&frame, elapsed))?,
                Ok(Event::Preview(frame)) if frame.kind() == Kind::READINGS => {
                    state.note_board_time(frame.time_ns(), elapsed)
                }
                Ok(Event::Heads(Some(Heads { time_ns, newest, received }))) => {
                    state.take_heads(time_ns, newest, received, elapsed)
                }
                Ok(Event::Heads(None)) => state.note_unanswered(),
                Ok(Event::Disconnected(error)) if error.is_final() => {
                    state.note_refusal(elapsed);
                    return Ok(Ending::Refused(error));
                }
                Ok(Event::Disconnected(error)) if std::mem::take(&mut is_connected) => {
                    report(Progress::Interrupted(&error))
                }
                Ok(Event::Connected(_)) => {
                    is_connected = true;
                    report(Progress::Resumed);
                }
                Ok(Event::Preview(_) | Event::Disconnected(_)) | Err(_) => {}
            }
            state.set_connected(is_connected);
            output.write(Ok(self.waiting_notes()))?;
            if flushed.elapsed() + POLL_PERIOD >= FLUSH_PERIOD {
                output.writer.flush()?;
                flushed = Instant::now();
            }
        }
    }

    fn waiting_notes(&self) -> Vec<Frame> {
        self.notes.iter().flat_map(Receiver::try_iter).collect()
    }

    fn closing_frames(&self, ending: &Ending) -> Result<Vec<Frame>, EncodeError> {
        let shown = |duration: Duration| length(duration.as_nanos().try_into().unwrap_or(i64::MAX));
        let remark = match (ending, self.duration) {
            (Ending::HungUp, _) => Some(Remark { text: format!("The recorder ended early: {HANGUP}."), is_loss: true }),
            (Ending::Stopped(after), Some(duration)) => {
                let text = format!("The recorder was stopped after {} of its {}.", shown(*after), shown(duration));
                Some(Remark { text, is_loss: false })
            }
            _ => None,
        };
        self.waiting_notes().into_iter().map(Ok).chain(remark.map(|remark| remark.to_frame(0))).collect()
    }
}

struct Link<'a> {
    subscription: &'a Subscription,
    events: &'a Receiver<Event>,
    /// When the agent's greeting came.
    started: Instant,
}

struct Output {
    writer: Writer<File>,
    store: Store,
}

impl Output {
    fn write(&mut self, frames: Result<Vec<Frame>, EncodeError>) -> io::Result<()> {
        frames.map_err(io::Error::other)?.iter().try_for_each(|frame| {
            self.store.ingest(frame);
            self.writer.write(frame)
        })
    }
}

/// The ticket to remember, and the `Board` frame.
fn greeting(events: &Receiver<Event>, stop: &StopRequest) -> anyhow::Result<(Ticket, Frame)> {
    let mut reached = None;
    while !stop.is_asked.load(Relaxed) {
        match events.recv_timeout(POLL_PERIOD) {
            Ok(Event::Connected(ticket)) => reached = Some(ticket),
            Ok(Event::Frame(frame)) if let Some(ticket) = reached.take() => return Ok((ticket, frame)),
            Ok(Event::Disconnected(error)) => bail!(error),
            _ => {}
        }
    }
    bail!("stopped before the board answered; nothing was recorded")
}

/// Such as `12.0 s, 48211 kernels`.
pub(crate) fn summary(store: &Store) -> String {
    let of_kernels = store.activity().totals().iter().filter(|totals| totals.category == Category::Kernel);
    let about = if of_kernels.clone().any(|totals| totals.is_estimate) { "an estimated " } else { "" };
    let kernels: u64 = of_kernels.map(|totals| totals.durations.count).sum();
    let length = match store.duration_s() {
        short_s if 0.0 < short_s && short_s < 0.1 => tegralens_protocol::text::duration(short_s * 1e9),
        length_s => format!("{length_s:.1} s"),
    };
    format!("{length}, {about}{kernels} kernels")
}
