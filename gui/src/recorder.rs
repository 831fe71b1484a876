//! Records a board, for `tegralens record` and the Record button alike. It is a viewer of its own to the agent.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use tegralens_link::{Event, LinkError, Start, Subscription, Ticket};
use tegralens_model::{Category, Store};
use tegralens_protocol::recording::{Syncer, Writer};
use tegralens_protocol::{Begin, Board, Frame, Kind, Payload, Remark};

use crate::draft::Existing;

/// What a killed recorder loses at most. Each flush ends a chunk, which costs about 100 bytes and some compression.
const FLUSH_PERIOD: Duration = Duration::from_secs(1);

const POLL_PERIOD: Duration = Duration::from_millis(20);

/// How long a recorder that is told to stop waits for a gap to be filled.
const BACKFILL_PATIENCE: Duration = Duration::from_secs(5);

/// Readings come at least each second.
const NOTABLE_LACK: Duration = Duration::from_secs(3);

/// When the disk is slower than the link, the rest waits in the agent's history.
const QUEUED_FRAMES: usize = 64;

pub(crate) struct Recorder {
    pub(crate) ticket: Ticket,
    pub(crate) path: PathBuf,
    pub(crate) duration: Option<Duration>,
    pub(crate) replaces: bool,
    /// What the user pins while it runs.
    pub(crate) notes: Option<Receiver<Frame>>,
}

pub(crate) enum Progress<'a> {
    /// With the ticket to remember.
    Started(&'a Board, &'a Ticket),
    Interrupted(&'a LinkError),
    Resumed,
}

impl Recorder {
    /// Records until the duration is over or `stop` is set, and gives the totals of what it wrote.
    ///
    /// The first connection must succeed, and no file is touched until it has. After it, breaks are waited out.
    pub(crate) fn run(&self, stop: &AtomicBool, mut report: impl FnMut(Progress<'_>)) -> anyhow::Result<Store> {
        let shown = self.path.display();
        let existing = Existing::allowed(&self.path, self.replaces)?;
        let (_subscription, events) = Subscription::queued(self.ticket.clone(), Start::Now, QUEUED_FRAMES)?;

        let (ticket, board) = greeting(&events, stop)?;
        let file = if existing == Existing::Replace { File::create(&self.path) } else { File::create_new(&self.path) };
        let file = file.map_err(|error| anyhow!("cannot create {shown}: {error}. Choose another place"))?;
        let unwritable = |error| {
            anyhow!(
                "cannot write {shown}: {error}. What was written before can be opened; make room, or record to another disk"
            )
        };
        let _syncer = Syncer::start(&file)?;
        let mut output =
            Output { writer: Writer::new(file).map_err(unwritable)?, store: Store::for_totals(i64::MIN..=i64::MAX) };
        for frame in [&board, &Begin.to_frame(board.time_ns())?] {
            output.write(frame).map_err(unwritable)?;
        }
        output.writer.flush().map_err(unwritable)?;
        report(Progress::Started(&Board::from_frame(&board)?, &ticket));

        let refusal = self.follow(&events, stop, &mut output, report).map_err(unwritable)?;
        let file = output.writer.finish().map_err(unwritable)?;
        if file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            file.sync_all().map_err(unwritable)?;
        }
        match refusal {
            None => Ok(output.store),
            Some(error) => Err(error)
                .with_context(|| format!("the recording ended early, and {shown} holds {}", summary(&output.store))),
        }
    }

    /// Gives the refusal that ended it, if one did.
    fn follow(
        &self,
        events: &Receiver<Event>,
        stop: &AtomicBool,
        output: &mut Output,
        mut report: impl FnMut(Progress<'_>),
    ) -> std::io::Result<Option<LinkError>> {
        let started = Instant::now();
        let (mut flushed, mut heard, mut is_connected) = (started, started, true);
        // The times of the newest frame of the readings log that is known of, and of the last that was written.
        let (mut newest_ns, mut written_ns, mut ending) = (0, 0, None);
        loop {
            if is_set(stop) || self.duration.is_some_and(|duration| started.elapsed() >= duration) {
                let (asked, until_ns) = *ending.get_or_insert((Instant::now(), newest_ns));
                if written_ns >= until_ns || !is_connected || asked.elapsed() >= BACKFILL_PATIENCE {
                    break;
                }
            }
            match events.recv_timeout(POLL_PERIOD) {
                Ok(Event::Frame(frame)) => {
                    output.write(&frame)?;
                    if frame.kind() == Kind::READINGS {
                        (heard, written_ns) = (Instant::now(), frame.time_ns());
                    }
                }
                Ok(Event::Preview(frame)) if frame.kind() == Kind::READINGS => newest_ns = frame.time_ns(),
                Ok(Event::Disconnected(error)) if error.is_final() => return Ok(Some(error)),
                Ok(Event::Disconnected(error)) if std::mem::take(&mut is_connected) => {
                    report(Progress::Interrupted(&error))
                }
                Ok(Event::Connected(_)) => {
                    (is_connected, newest_ns) = (true, 0);
                    report(Progress::Resumed);
                }
                _ => {}
            }
            self.write_notes(output)?;
            if flushed.elapsed() + POLL_PERIOD >= FLUSH_PERIOD {
                output.writer.flush()?;
                flushed = Instant::now();
            }
        }
        for event in events.try_iter().take(QUEUED_FRAMES) {
            if let Event::Frame(frame) = event {
                output.write(&frame)?;
            }
        }
        let lack = heard.elapsed().max(Duration::from_nanos(newest_ns.saturating_sub(written_ns)));
        if lack >= NOTABLE_LACK {
            let text =
                format!("The last {} s before the recording was stopped never came from the board.", lack.as_secs());
            output.write(&Remark { text, is_loss: false }.to_frame(0).map_err(std::io::Error::other)?)?;
        }
        self.write_notes(output).map(|()| None)
    }

    fn write_notes(&self, output: &mut Output) -> std::io::Result<()> {
        self.notes.iter().flat_map(Receiver::try_iter).try_for_each(|note| output.write(&note))
    }
}

struct Output {
    writer: Writer<File>,
    store: Store,
}

impl Output {
    fn write(&mut self, frame: &Frame) -> std::io::Result<()> {
        self.store.ingest(frame);
        self.writer.write(frame)
    }
}

fn is_set(stop: &AtomicBool) -> bool {
    // Relaxed, like the stores: the flag guards no other memory.
    stop.load(Ordering::Relaxed)
}

/// The ticket to remember, and the `Board` frame.
fn greeting(events: &Receiver<Event>, stop: &AtomicBool) -> anyhow::Result<(Ticket, Frame)> {
    let mut reached = None;
    while !is_set(stop) {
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
