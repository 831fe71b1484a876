//! One invariant under seeded mixes of outages, restarts, kills, reboots, thin links and missing files, on virtual
//! time: what was received and what is counted as lost add up to what was produced, unless the span is marked as
//! missing.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use tegralens_agent::serve::black_box::BlackBoxOptions;
use tegralens_agent::serve::simulation::{SimulatedAgent, Streams};
use tegralens_link::ResumePoint;
use tegralens_model::edit::{BlackBoxMerger, ListedFile, RecorderState, RecorderStep};
use tegralens_model::store::{Hole, Store};
use tegralens_protocol::{
    ActivityEncoder, Decoder, Frame, Launch, Log, Message, MissingSpan, Operation, Payload, ProbeStatus, Queue, Work,
};

const STEP: Duration = Duration::from_millis(500);
const STEP_NS: u64 = STEP.as_nanos() as u64;
const UPTIME_AT_START_NS: u64 = 40 * STEP_NS;

/// A board whose `memory.total` counts the steps, so that each of its readings can be told from the others.
struct Board {
    directory: tempfile::TempDir,
    agent: Option<SimulatedAgent>,
    now_ns: u64,
    step: u64,
    /// All that the agent has put into its logs.
    produced: Vec<Frame>,
}

impl Board {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(directory.path().join("proc/sys/kernel/random")).unwrap();
        let mut board = Self { directory, agent: None, now_ns: 0, step: 0, produced: Vec::new() };
        board.reboot();
        board.start_agent();
        board
    }

    fn reboot(&mut self) {
        std::fs::write(self.directory.path().join("proc/sys/kernel/random/boot_id"), format!("boot {}", self.step))
            .unwrap();
        self.now_ns = UPTIME_AT_START_NS;
    }

    fn start_agent(&mut self) {
        let (root, options) =
            (self.directory.path(), BlackBoxOptions { size_bytes: 256 << 10, keeps_all_kernels: false });
        self.agent = Some(SimulatedAgent::new(root, root.join("state"), options, STEP, self.now_ns));
    }

    /// The oldest first.
    fn files(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.directory.path().join("state/black-box")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Dropping the agent would complete its file, which a kill does not.
    fn kill_agent(&mut self) {
        let files: Vec<_> = self.files().into_iter().map(|file| (std::fs::read(&file).unwrap(), file)).collect();
        self.agent = None;
        files.into_iter().for_each(|(bytes, file)| std::fs::write(file, bytes).unwrap());
    }

    /// A program sends `frames` wire frames of three kernels. Their long names fill the black box's files quickly.
    fn advance(&mut self, frames: usize, random: &mut fastrand::Rng) {
        (self.step, self.now_ns) = (self.step + 1, self.now_ns + STEP_NS);
        let Some(agent) = &mut self.agent else { return };
        std::fs::write(self.directory.path().join("proc/meminfo"), format!("MemTotal: {} kB\n", self.step)).unwrap();
        agent.sample(self.now_ns);
        let (mut encoder, mut bytes) =
            (ActivityEncoder::default(), ProbeStatus::default().to_frame(1).unwrap().as_bytes().to_vec());
        let name: String = std::iter::repeat_with(|| random.alphanumeric()).take(3000).collect();
        for _ in 0..frames {
            let work = Work::Kernel { name: encoder.name(&name), launch: Launch::default() };
            let operation = Operation { queue: Queue::default(), graph: 0, work };
            (1..=3).for_each(|age_ns| encoder.push(&operation, self.now_ns - age_ns - 1, self.now_ns - age_ns, 0));
            bytes.extend(encoder.finish(self.now_ns).unwrap().unwrap().as_bytes());
            // A connection is taken in piece by piece, and this is read meanwhile, so that the truth has no hole.
            if bytes.len() > 100_000 {
                agent.receive_from_probe(7, &bytes, self.now_ns).unwrap().unwrap();
                self.produced.extend(agent.write(self.now_ns));
                (encoder, bytes) =
                    (ActivityEncoder::default(), ProbeStatus::default().to_frame(1).unwrap().as_bytes().to_vec());
            }
        }
        if frames > 0 {
            agent.receive_from_probe(7, &bytes, self.now_ns).unwrap().unwrap();
        }
        self.produced.extend(agent.write(self.now_ns));
    }

    fn pull(&mut self) -> Vec<Frame> {
        let inventory = self.agent.as_mut().unwrap().inventory(self.now_ns);
        let listed =
            inventory.files.iter().map(|it| ListedFile { box_ms: it.box_ms, run_id: it.run_id, bytes: it.bytes });
        let mut merger =
            BlackBoxMerger::new(listed.collect(), None, u64::MAX, inventory.now_ms, inventory.problem.is_some());
        let (files, mut frames) = (self.files(), Vec::new());
        for index in merger.wanted() {
            let mut keep = |frame: &Frame| {
                frames.push(frame.clone());
                Ok(())
            };
            merger.add_file(index, &std::fs::read(&files[index]).unwrap(), &mut keep).unwrap();
        }
        frames.extend(merger.finish(false).unwrap());
        frames
    }
}

/// The real recorder's state, behind a link that passes so many wire frames in a step.
struct Laptop {
    state: RecorderState,
    written: Vec<Frame>,
    resume_point: ResumePoint,
    /// What is left of the greeting, and the streams.
    connection: Option<(VecDeque<Frame>, Streams)>,
    elapsed: Duration,
}

impl Laptop {
    fn new(board: &Board, duration: Option<Duration>) -> Self {
        let (greeting, streams) = board.agent.as_ref().unwrap().connect(None, board.now_ns).unwrap();
        let (state, written) = RecorderState::start(&greeting[0], duration).unwrap();
        Self {
            state,
            written,
            resume_point: streams.start,
            connection: Some((VecDeque::new(), streams)),
            elapsed: Duration::ZERO,
        }
    }

    /// Returns whether the recorder has ended.
    fn advance(&mut self, board: &Board, frames: Option<usize>) -> bool {
        match board.agent.as_ref().filter(|_| frames.is_some()) {
            None => self.connection = None,
            Some(agent) if self.connection.is_none() => {
                let (greeting, streams) = agent.connect(Some(self.resume_point), board.now_ns).unwrap();
                self.connection = Some((greeting.into(), streams));
            }
            Some(_) => {}
        }
        self.state.set_connected(self.connection.is_some());
        if let Some((greeting, streams)) = &mut self.connection {
            for _ in 0..frames.unwrap() {
                // A preview comes right behind the greeting.
                if greeting.is_empty() {
                    self.state.note_board_time(board.now_ns, self.elapsed);
                }
                let next = greeting.pop_front().or_else(|| streams.next(Log::Readings));
                let Some(frame) = next.or_else(|| streams.next(Log::Activity)) else { break };
                self.resume_point.advance(&frame);
                self.written.extend(self.state.take(&frame, self.elapsed).unwrap());
            }
        }
        let is_greeted = self.connection.as_ref().is_some_and(|(greeting, _)| greeting.is_empty());
        let step = self.state.poll(self.elapsed);
        if step == RecorderStep::AskForHeads && is_greeted {
            self.state.take_heads(
                board.now_ns,
                board.agent.as_ref().unwrap().heads(),
                self.resume_point.positions,
                self.elapsed,
            );
        }
        step == RecorderStep::Finish
    }
}

/// By log: how many readings and kernels the wire frames have. And the steps that they have readings of.
fn contents(frames: &[Frame]) -> ([u64; 2], Vec<u64>) {
    let (mut decoder, mut counts, mut steps) = (Decoder::default(), [0; 2], Vec::new());
    for frame in frames {
        match decoder.decode(frame).unwrap().message {
            Message::Readings(batch) => {
                counts[0] += batch.readings.iter().filter(|reading| reading.value.is_ok()).count() as u64;
                let totals =
                    batch.readings.iter().filter(|reading| batch.metrics[reading.metric].name == "memory.total");
                steps.extend(totals.filter_map(|reading| Some(*reading.value.as_ref().ok()? as u64 / 1024)));
            }
            Message::Activity(batch) if !frame.is_close_up() => counts[1] += batch.spans.len() as u64,
            Message::Digest(digest) => counts[1] += digest.records,
            _ => {}
        }
    }
    (counts, steps)
}

/// Returns whether the recording is complete, has counted losses, and has marked spans.
fn assert_accounts_for(produced: &[Frame], recording: &[Frame], case: &str) -> [bool; 3] {
    let ((produced, produced_steps), (received, received_steps)) = (contents(produced), contents(recording));
    let mut store = Store::default();
    recording.iter().for_each(|frame| store.ingest(frame));
    let marks: Vec<_> = recording.iter().filter_map(|frame| MissingSpan::from_frame(frame).ok()).collect();
    let lost = [store.losses().readings, store.losses().kernels];
    let case = format!("{case}: {received:?} + {lost:?} of {produced:?}, {:?}", store.loss_notices());
    for log in 0..2 {
        let is_marked = marks.iter().any(|mark| mark.logs[log]);
        assert!(
            received[log] + lost[log] == produced[log] || is_marked && received[log] + lost[log] < produced[log],
            "{case}"
        );
    }
    assert!(!store.is_complete() || received == produced, "{case}");
    assert!(received_steps.is_sorted_by(|one, next| one < next) && store.losses().malformed_frames == 0, "{case}");

    // Each reading that is not there has a hole between its neighbours.
    let mut times_ns = std::collections::BTreeMap::new();
    store.series("memory.total").into_iter().for_each(|series| {
        series.for_each_reading(&(0..=i64::MAX), |time_ns, bytes| _ = times_ns.insert(bytes as u64 / 1024, time_ns));
    });
    for step in produced_steps.iter().filter(|step| !times_ns.contains_key(step)) {
        let from_ns = times_ns.range(..step).next_back().map_or(i64::MIN, |(_, time_ns)| *time_ns);
        let to_ns = times_ns.range(step..).next().map_or(i64::MAX, |(_, time_ns)| *time_ns);
        assert!(store.holes(Log::Readings, &(from_ns..=to_ns)).iter().any(Hole::is_loss), "step {step} of {case}");
    }
    [store.is_complete(), lost != [0; 2], !marks.is_empty()]
}

/// Returns the verdicts on the recording and on the pull. A link that breaks and mends is the only trouble without
/// `is_rough`.
fn live_through(seed: u64, is_rough: bool) -> [[bool; 3]; 2] {
    const FULL_RATE: Option<usize> = Some(usize::MAX);

    let (mut random, mut board) = (fastrand::Rng::with_seed(seed), Board::new());
    let (mut laptop, mut rate) = (Laptop::new(&board, None), FULL_RATE);
    for _ in 0..random.usize(20..if is_rough { 140 } else { 50 }) {
        match random.u32(..60) {
            0..=2 => rate = None,
            3..=4 => rate = Some(random.usize(1..4)),
            5..=8 => rate = FULL_RATE,
            fate @ 9..=12 if is_rough && board.step > 0 && board.agent.is_some() => {
                if fate % 2 == 0 {
                    board.kill_agent()
                } else {
                    board.agent.take().unwrap().stop(board.now_ns)
                }
                laptop.connection = None;
                if fate > 10 {
                    board.reboot();
                }
            }
            // The oldest file may as well have been rotated away, and a run that has left no file at all leaves no
            // trace.
            13 if is_rough && board.agent.is_some() && board.files().len() > 1 => {
                std::fs::remove_file(random.choice(&board.files()[1..]).unwrap()).unwrap();
                board.advance(0, &mut random);
                laptop.elapsed += STEP;
                board.agent.as_mut().unwrap().inventory(board.now_ns);
            }
            _ => {}
        }
        if board.agent.is_none() && random.bool() {
            board.start_agent();
        }
        // A burst is more than the agent's history holds.
        let frames = if is_rough && random.u32(..400) == 0 { 8300 } else { random.usize(..3) };
        board.advance(frames, &mut random);
        laptop.elapsed += STEP;
        laptop.advance(&board, rate);
    }

    // The agent runs at the end, so that the span is known to end with its last step.
    if board.agent.is_none() {
        board.start_agent();
    }
    board.advance(1, &mut random);
    laptop.elapsed += STEP;
    let rate = if is_rough { rate } else { FULL_RATE };
    laptop.advance(&board, rate);
    laptop.state.stop(laptop.elapsed);
    let produced = board.produced.clone();
    let pull = assert_accounts_for(&produced, &board.pull(), &format!("the pull of seed {seed}"));
    while !laptop.advance(&board, rate) {
        board.advance(0, &mut random);
        laptop.elapsed += STEP;
    }
    laptop.written.extend(laptop.state.finish().unwrap());
    [assert_accounts_for(&produced, &laptop.written, &format!("the recording of seed {seed}")), pull]
}

#[test]
fn all_that_was_produced_is_received_counted_or_marked() {
    let seeds = std::env::var("TEGRALENS_SEEDS").map_or(40, |count| count.parse().unwrap());
    let verdicts: Vec<_> = (0..seeds).map(|seed| live_through(seed, true)).collect();
    for (output, trait_index) in [(0, 1), (0, 2), (1, 1), (1, 2)] {
        assert!(verdicts.iter().any(|verdict| verdict[output][trait_index]), "the seeds leave out a kind of loss");
    }
}

#[test]
fn an_agent_that_stands_still_or_is_down_across_the_end_of_the_duration_leaves_that_marked() {
    for (steps_without_readings, restarts) in [(0, false), (14, false), (14, true)] {
        let (mut random, mut board) = (fastrand::Rng::with_seed(1), Board::new());
        let mut laptop = Laptop::new(&board, Some(20 * STEP));
        for _ in 0..10 {
            board.advance(1, &mut random);
        }
        // The laptop sleeps through it all.
        laptop.connection = None;
        if restarts {
            board.agent.take().unwrap().stop(board.now_ns);
        }
        board.now_ns += steps_without_readings * STEP_NS;
        if restarts {
            board.start_agent();
        }
        (0..20).for_each(|_| board.advance(1, &mut random));
        assert!((0..5).any(|_| laptop.advance(&board, Some(usize::MAX))));
        let mut store = Store::default();
        laptop.written.into_iter().chain(laptop.state.finish().unwrap()).for_each(|frame| store.ingest(&frame));
        let expected_ns = if steps_without_readings > 0 { 10 * STEP_NS } else { 0 };
        assert_eq!(
            (store.losses().uncounted_ns, store.is_complete()),
            (expected_ns, expected_ns == 0),
            "{:?}",
            store.loss_notices()
        );
    }
}

#[test]
fn a_link_that_breaks_and_mends_leaves_both_complete() {
    (0..10).for_each(|seed| assert_eq!(live_through(seed, false), [[true, false, false]; 2], "seed {seed}"));
}
