//! The samples of threads and the shares of the GPU, as format 1 has them.

use tegralens_protocol::*;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/golden/1/cpu-frames.bin");
const START_NS: u64 = 1_000_000_000_000;

fn timed<T>(from_us: i64, to_us: i64, value: T) -> Timed<T> {
    let [start_ns, end_ns] = [from_us, to_us].map(|time_us| START_NS.wrapping_add_signed(1000 * time_us));
    Timed { start_ns, end_ns, value }
}

fn samples() -> CpuSamples {
    let function = |name: &str, origin| Function { name: name.into(), file: "app.py".into(), origin };
    let sample = |stack, blocker| StackSample { stack, blocker };
    let thread = ThreadSamples {
        id: 4243,
        name: "camera".into(),
        states: vec![
            timed(-300, 100, ThreadState::Waiting),
            timed(100, 500, ThreadState::Running),
            timed(500, 900, ThreadState::Asleep),
        ],
        samples: [
            Vec::new(),
            vec![timed(100, 500, sample(1, None)), timed(500, 900, sample(2, Some(Blocker::Gil { holder: 7 })))],
        ],
        rivals: vec![timed(-300, 100, Rival::Process { pid: 9, name: "cc1plus".into() })],
        launches: vec![timed(200, 400, 7)],
    };
    CpuSamples {
        start_ns: START_NS,
        end_ns: START_NS + 1_000_000,
        is_last: true,
        functions: vec![
            function("main", Origin::Program),
            function("secret", Origin::Library),
            function("wait", Origin::Runtime),
        ],
        stacks: [(None, 0), (Some(0), 1), (Some(0), 2)]
            .map(|(caller, function)| StackNode { caller, function, line: 70 })
            .into(),
        threads: vec![thread],
        gaps: SamplingGaps { lost_samples: 1, cut_stacks: 2, unsampled_threads: 3, forks: 4 },
        notes: vec!["A note.".into()],
    }
}

fn shares() -> GpuTime {
    let shares_permille = vec![(4242, 420), (9, 7)];
    GpuTime {
        length_ns: 1_000_000_000,
        source: GpuTimeSource::ContextSwitches,
        shares_permille,
        unattributed_permille: 30,
    }
}

pub(crate) fn frames() -> Vec<Frame> {
    let switches =
        [SetCpuSampling { pid: Some(4242), is_on: true }.to_frame(0), MeasureGpuTime { seconds: 300 }.to_frame(0)];
    [samples().to_frame(START_NS), shares().to_frame(START_NS)]
        .into_iter()
        .chain(switches)
        .map(Result::unwrap)
        .collect()
}

#[test]
fn the_golden_frames_are_todays_and_decode_to_what_was_sent() {
    let mut splitter = FrameSplitter::default();
    splitter.push(&std::fs::read(FILE).unwrap());
    let golden: Vec<_> = std::iter::from_fn(|| splitter.pop().unwrap()).collect();
    assert_eq!(CpuSamples::from_frame(&golden[0]).unwrap(), samples());
    assert!(
        matches!(Decoder::default().decode(&golden[1]).unwrap().message, Message::GpuTime(time) if time == shares())
    );
    assert_eq!(golden, frames());
}

#[test]
fn clipped_samples_name_only_what_lies_in_the_span() {
    let mut clipped = samples();
    clipped.clip(START_NS + 600_000, START_NS + 800_000);
    let names: Vec<_> = clipped
        .calls(clipped.threads[0].samples[1][0].value.stack)
        .map(|it| &clipped.functions[it.function as usize].name)
        .collect();
    assert_eq!((names, clipped.functions.len()), (vec![&"wait".to_owned(), &"main".to_owned()], 2));
    assert_eq!(clipped.threads[0].states, [timed(600, 800, ThreadState::Asleep)]);
    assert!(clipped.threads[0].rivals.is_empty() && !clipped.is_last);
}

#[test]
fn a_stack_that_calls_itself_and_shares_above_all_are_refused() {
    let mut looped = samples();
    looped.stacks[1].caller = Some(2);
    assert!(CpuSamples::from_frame(&looped.to_frame(0).unwrap()).is_err());
    let too_much = GpuTime { unattributed_permille: 600, ..shares() };
    assert!(Decoder::default().decode(&too_much.to_frame(START_NS).unwrap()).is_err());
}

#[test]
#[ignore = "makes the golden file of a new format version"]
fn write_the_golden_file() {
    let bytes: Vec<_> = frames().iter().flat_map(Frame::as_bytes).copied().collect();
    std::io::Write::write_all(&mut std::fs::File::create_new(FILE).unwrap(), &bytes).unwrap();
}
