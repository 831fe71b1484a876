//! Records a board, for `tegralens record` and the Record button alike. It is a viewer of its own to the agent.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow, bail};
use tegralens_common::recording_writer::RecordingWriter;
use tegralens_common::text::length;
use tegralens_link::{Event, Heads, LinkError, Start, Subscription, Ticket};
use tegralens_model::edit::{RecorderState, RecorderStep};
use tegralens_model::store::{Category, Store};
use tegralens_protocol::{Board, EncodeError, Frame, Kind, Payload, Remark};

use crate::counting_writer::CountingWriter;
use crate::destination::Destination;
use crate::pull::dates::viewer_clock;
use crate::stop::StopRequest;

const POLL_PERIOD: Duration = Duration::from_millis(20);

/// When the disk is slower than the link, the rest waits in the agent's history.
const QUEUED_FRAMES: usize = 64;

/// A shorter wait for the last data is not reported. Nor does a second signal end it, since `timeout` sends two at
/// once.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);

const HANGUP: &str = "its terminal was closed. Start it with nohup to go on after that";

/// What to record, and where to write it.
pub struct Recorder {
    /// The board.
    pub ticket: Ticket,
    /// Where the recording goes.
    pub destination: Destination,
    /// How long to record. `None` goes on until a stop is asked for.
    pub duration: Option<Duration>,
    /// The notes that the user pins while the recorder runs.
    pub notes: Option<Receiver<Frame>>,
}

/// What a recorder tells its user while it runs.
pub enum RecorderEvent<'a> {
    /// The recording has started. The ticket is the one to remember.
    Started(&'a Board, &'a Ticket),
    /// The link has broken.
    Interrupted(&'a LinkError),
    /// The link is back.
    Resumed,
    /// The span is over, and this many readings and operations are still on their way. It is reported each second.
    Waiting(u64),
}

/// Why a recording has ended.
enum Ending {
    /// Its duration is over.
    Done,
    /// The user stopped it after this long.
    Stopped(Duration),
    HungUp,
    Refused(LinkError),
}

impl Recorder {
    /// Records until the duration is over or a stop is asked for, and returns the totals of what it wrote. It then
    /// waits for what is still on its way, unless it is asked again.
    ///
    /// The first connection must succeed, and no file is touched until it has. Later breaks are waited out.
    pub fn run(&self, stop: &StopRequest, mut report: impl FnMut(RecorderEvent<'_>)) -> anyhow::Result<Store> {
        let shown = &self.destination;
        let (subscription, events) = Subscription::queued(self.ticket.clone(), Start::Now, QUEUED_FRAMES)?;

        let (ticket, board) = greeting(&events, stop)?;
        let (started, date) = (Instant::now(), viewer_clock(&board, SystemTime::now()));
        let file = shown.create().map_err(|error| anyhow!("cannot create {shown}: {error}. Choose another place"))?;
        let unwritable = |error| {
            anyhow!(
                "cannot write {shown}: {error}. What was written before can be opened; make room, or record to another disk"
            )
        };
        let mut output = CountingWriter::new(RecordingWriter::live(file).map_err(unwritable)?);
        let (mut state, mut opening) = RecorderState::start(&board, self.duration)?;
        opening.extend(date);
        output.write_all(Ok(opening)).and_then(|()| output.writer.flush()).map_err(unwritable)?;
        report(RecorderEvent::Started(&Board::from_frame(&board)?, &ticket));

        let link = Link { subscription: &subscription, events: &events, started };
        let ending = self.follow(&link, stop, &mut state, &mut output, report).map_err(unwritable)?;
        output.write_all(state.finish()).map_err(unwritable)?;
        output.write_all(self.closing_frames(&ending)).map_err(unwritable)?;
        let (file, store) = output.finish().map_err(unwritable)?;
        if file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            file.sync_all().map_err(unwritable)?;
        }
        let ended_early = || format!("the recording ended early, and {shown} holds {}", summary(&store));
        match ending {
            Ending::Done | Ending::Stopped(_) => Ok(store),
            Ending::HungUp => Err(anyhow!(HANGUP)).with_context(ended_early),
            Ending::Refused(error) => Err(error).with_context(ended_early),
        }
    }

    fn follow(
        &self,
        link: &Link<'_>,
        stop: &StopRequest,
        state: &mut RecorderState,
        output: &mut CountingWriter<File>,
        mut report: impl FnMut(RecorderEvent<'_>),
    ) -> io::Result<Ending> {
        let (mut is_connected, mut ending) = (true, Ending::Done);
        // `recorded` is when the span was last seen to go on, and `reported` when the user was last told of the wait
        // after it.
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
                    report(RecorderEvent::Waiting(items));
                }
                RecorderStep::Wait(_) => {}
                RecorderStep::Finish => return Ok(ending),
            }

            let (event, elapsed) = (link.events.recv_timeout(POLL_PERIOD), link.started.elapsed());
            match event {
                Ok(Event::Frame(frame)) => output.write_all(state.take(&frame, elapsed))?,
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
                    report(RecorderEvent::Interrupted(&error))
                }
                Ok(Event::Connected(_, greeting)) => {
                    output.write_all(Ok(Vec::from_iter(viewer_clock(&greeting, SystemTime::now()))))?;
                    is_connected = true;
                    report(RecorderEvent::Resumed);
                }
                Ok(Event::Preview(_) | Event::Disconnected(_)) | Err(_) => {}
            }
            state.set_connected(is_connected);
            output.write_all(Ok(self.waiting_notes()))?;
            output.writer.flush_if_due(POLL_PERIOD)?;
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

/// Waits for the agent's greeting. Returns the ticket to remember, and the `Board` wire frame.
fn greeting(events: &Receiver<Event>, stop: &StopRequest) -> anyhow::Result<(Ticket, Frame)> {
    let mut reached = None;
    while !stop.is_asked.load(Relaxed) {
        match events.recv_timeout(POLL_PERIOD) {
            Ok(Event::Connected(ticket, _)) => reached = Some(ticket),
            Ok(Event::Frame(frame)) if let Some(ticket) = reached.take() => return Ok((ticket, frame)),
            Ok(Event::Disconnected(error)) => bail!(error),
            _ => {}
        }
    }
    bail!("stopped before the board answered; nothing was recorded")
}

/// Sums up what was recorded, such as `12.0 s, 48211 kernels`.
pub fn summary(store: &Store) -> String {
    let of_kernels = store.activity().totals().iter().filter(|totals| totals.category == Category::Kernel);
    let about = if of_kernels.clone().any(|totals| totals.is_estimate) { "an estimated " } else { "" };
    let kernels: u64 = of_kernels.map(|totals| totals.durations.count).sum();
    let length = match store.duration_s() {
        short_s if 0.0 < short_s && short_s < 0.1 => tegralens_common::text::duration(short_s * 1e9),
        length_s => format!("{length_s:.1} s"),
    };
    format!("{length}, {about}{kernels} kernels")
}
