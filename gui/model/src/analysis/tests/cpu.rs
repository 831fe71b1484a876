//! Late frames beside made-up samples of their thread.

use tegralens_protocol::{
    Blocker, CpuSamples, Function, Origin, Rival, StackNode, StackSample, ThreadSamples, ThreadState, Timed,
};

use super::*;
use crate::analysis::findings::slow_frames::SLOW_FRAME;
use crate::analysis::{CpuCauseKind, Profile, ProfileOptions};

const PERIOD_MS: u64 = 50;

/// What a thread does, for how many milliseconds.
#[derive(Clone, Copy)]
enum Act {
    Run(&'static str, u64),
    /// It runs, and its samples are lost.
    RunUnseen(u64),
    Sleep(&'static str, Blocker, u64),
    Wait(Option<&'static str>, u64),
}

use Act::{Run, RunUnseen, Sleep, Wait};

/// Writes one thread's samples as the probe does, with a wire frame for each second.
struct Sampler {
    all: CpuSamples,
    now_ns: u64,
    next_sample_ns: u64,
}

impl Sampler {
    /// `path` has the functions from the outside in, with `>` between them.
    fn stack(&mut self, path: &str) -> u32 {
        let mut caller = None;
        for name in path.split('>') {
            self.all.functions.push(Function { name: name.into(), file: "app".into(), origin: Origin::Program });
            self.all.stacks.push(StackNode { caller, function: self.all.functions.len() as u32 - 1, line: 0 });
            caller = Some(self.all.stacks.len() as u32 - 1);
        }
        caller.unwrap()
    }

    fn act(&mut self, act: Act) {
        let (state, length_ms) = match act {
            Run(_, length_ms) | RunUnseen(length_ms) => (ThreadState::Running, length_ms),
            Sleep(.., length_ms) => (ThreadState::Asleep, length_ms),
            Wait(_, length_ms) => (ThreadState::Waiting, length_ms),
        };
        let (start_ns, end_ns) = (self.now_ns, self.now_ns + length_ms * MS);
        self.all.threads[0].states.push(Timed { start_ns, end_ns, value: state });
        while self.next_sample_ns <= end_ns {
            if let Run(path, _) = act {
                let (value, end_ns) = (StackSample { stack: self.stack(path), blocker: None }, self.next_sample_ns);
                self.all.threads[0].samples[0].push(Timed { start_ns: end_ns - 5025 * US, end_ns, value });
            }
            self.next_sample_ns += 5025 * US;
        }
        if let Sleep(path, blocker, _) = act {
            let value = StackSample { stack: self.stack(path), blocker: Some(blocker) };
            self.all.threads[0].samples[0].push(Timed { start_ns, end_ns, value });
        } else if let Wait(Some(name), _) = act {
            self.all.threads[0].rivals.push(Timed {
                start_ns,
                end_ns,
                value: Rival::Process { pid: 9, name: name.into() },
            });
        }
        self.now_ns = end_ns;
    }

    fn frames(&self) -> impl Iterator<Item = Frame> {
        (0..=self.now_ns / SECOND).map(|second| {
            let mut batch = CpuSamples { end_ns: self.now_ns, ..self.all.clone() };
            batch.clip(second * SECOND, (second + 1) * SECOND);
            batch.to_frame(batch.end_ns).unwrap().stamped(Log::Activity, 7, Position::default())
        })
    }
}

/// A camera at 20 Hz. `acts` gives what its thread does between the two kernels of a frame, and after them.
fn camera(acts: impl Fn(u64) -> [Vec<Act>; 2]) -> Script {
    let mut frames = Vec::new();
    let mut script = app(|gpu| {
        let all =
            CpuSamples { threads: vec![ThreadSamples { id: 7, ..ThreadSamples::default() }], ..CpuSamples::default() };
        gpu.batch_operations = 20;
        gpu.rest(SECOND);
        let (start_ns, mut sampler) = (gpu.now_ns, Sampler { all, now_ns: gpu.now_ns, next_sample_ns: gpu.now_ns + 1 });
        for frame in 0..200 {
            for (kernel, acts) in ["detect", "track"].into_iter().zip(acts(frame)) {
                gpu.rest(sampler.now_ns.saturating_sub(gpu.now_ns));
                gpu.kernel_of_size(kernel, 1, 500 * US);
                [Run("main>step>launch", 1)].into_iter().chain(acts).for_each(|act| sampler.act(act));
            }
            sampler.act(Sleep("main>pace", Blocker::Timer, PERIOD_MS - (sampler.now_ns - start_ns) / MS % PERIOD_MS));
        }
        let (end_ns, stream) = (sampler.now_ns, gpu.stream);
        sampler.all.threads[0].launches.push(Timed { start_ns, end_ns, value: stream });
        frames.extend(sampler.frames());
    });
    script.frames.extend(frames);
    script
}

/// This is longer than the pause after it, so frames are cut here and have the wait for the beat within them.
const INFER: Act = Run("main>step>infer", 30);

/// Every frame infers for 30 ms, and frame 100 does something more within it.
fn with_fault(fault: &[Act]) -> Finding {
    camera(|frame| [[INFER].iter().chain(fault.iter().filter(|_| frame == 100)).copied().collect(), vec![]])
        .only(SLOW_FRAME)
}

#[test]
fn a_fault_is_found_wherever_the_frames_are_cut() {
    for (infer_ms, part, fault_ms) in [(5, 0, 55), (5, 1, 55), (30, 0, 31), (30, 1, 31), (30, 0, 70), (40, 1, 18)] {
        let script = camera(|frame| {
            let mut acts = [vec![Run("main>step>infer", infer_ms)], vec![]];
            acts[part].extend((frame == 100).then_some(Run("main>step>save", fault_ms)));
            acts
        });
        let finding = script.only(SLOW_FRAME);
        assert_eq!(cause(&finding), (CpuCauseKind::Running, Some("save")), "{finding:?}");
    }
}

fn cause(finding: &Finding) -> (CpuCauseKind, Option<&str>) {
    let cause = finding.cpu.as_ref().unwrap_or_else(|| panic!("{finding:?}"));
    (cause.kind, cause.function.as_ref().map(|function| function.name.as_str()))
}

#[test]
fn what_every_frame_does_is_not_blamed_though_it_takes_longer_than_the_fault() {
    camera(|_| [vec![INFER], vec![]]).assert_silent();
    let finding = with_fault(&[Run("main>step>flush>encode", 25)]);
    assert_eq!(cause(&finding), (CpuCauseKind::Running, Some("encode")));
    assert_says(&finding, &["in `encode` (app), called from `flush` (app)"]);
    assert!(!finding.summary.contains("infer"));
    assert_says(&with_fault(&[Run("main>step>infer", 45)]), &["ms longer in `infer`"]);
}

#[test]
fn a_sleep_a_lock_a_read_and_a_rival_each_get_their_words() {
    for (act, words) in [
        (Sleep("main>step>retry", Blocker::Timer, 40), "about 40.0 ms asleep in `retry`"),
        (Sleep("main>step>publish", Blocker::Lock, 40), "waiting for a lock or a condition in `publish`"),
        (Sleep("main>step>save", Blocker::Io, 40), "asleep on input or output in `save`"),
        (Run("main>step>cudaStreamSynchronize", 40), "waiting for the GPU"),
        (Wait(Some("cc1\x1bplus"), 31), "waited 31.0 ms for a core that `cc1\\u{1b}plus` had"),
        (Wait(None, 31), "Who had the core was not seen."),
    ] {
        assert_says(&with_fault(&[act]), &[words]);
    }
}

#[test]
fn too_few_samples_and_time_that_is_spread_out_name_no_function() {
    let unseen =
        camera(|frame| [vec![if frame == 100 { RunUnseen(60) } else { RunUnseen(2) }], vec![]]).only(SLOW_FRAME);
    assert_eq!(cause(&unseen), (CpuCauseKind::Running, None));
    assert_says(&unseen, &["too few samples"]);
    let spread = with_fault(&[Run("a", 15), Run("b", 15), Run("c", 15), Run("d", 15)]);
    assert_eq!(cause(&spread), (CpuCauseKind::Running, None));
    assert_says(&spread, &["No one function"]);
    // The samples that are there are of the usual work, and say nothing of the rest.
    assert_eq!(cause(&with_fault(&[RunUnseen(28)])), (CpuCauseKind::Running, None));
}

#[test]
fn the_wait_for_the_next_beat_is_no_cause_and_a_late_input_is() {
    let overrun = camera(|frame| [vec![INFER], Vec::from_iter((frame == 100).then_some(Run("main>step>save", 22)))]);
    assert_eq!(cause(&overrun.only(SLOW_FRAME)), (CpuCauseKind::Running, Some("save")));
    let late =
        camera(|frame| [vec![INFER], Vec::from_iter((frame == 100).then_some(Sleep("main>pace", Blocker::Timer, 50)))]);
    assert_says(&late.only(SLOW_FRAME), &["50.0 ms longer asleep in `pace`"]);
}

#[test]
fn each_cause_has_its_own_finding_with_its_own_frames() {
    let faults = |frame| match frame {
        40 | 120 => vec![INFER, Run("main>step>flush", 40)],
        75 | 170 => vec![INFER, Run("main>step>resize", 40)],
        _ => vec![INFER],
    };
    let findings = camera(|frame| [faults(frame), vec![]]).findings(SLOW_FRAME);
    let mut found: Vec<_> = findings.iter().map(|it| (cause(it).1.unwrap(), it.evidence[0].1.as_str())).collect();
    found.sort_unstable();
    assert_eq!(found, [("flush", "41 and 121"), ("resize", "76 and 171")]);
}

#[test]
fn a_profile_counts_a_recursion_once_and_old_samples_leave_within_the_budget() {
    let script = || camera(|_| [vec![Run("main>walk>walk>walk", 30)], vec![]]);
    let store = script().fill(Store::default());
    for max_seconds in [usize::MAX, 5] {
        let options = ProfileOptions {
            range_ns: i64::MIN..=i64::MAX,
            language: Default::default(),
            has_sleeps: true,
            max_seconds,
        };
        let profile = Profile::of(&store.activity().programs()[0].cpu, &options);
        let times = |name| profile.functions.iter().find(|it| it.function.name == name).unwrap();
        assert_near(times("walk").running_ns, 6e9, if profile.is_thinned { 30.0 } else { 2.0 });
        assert_near(times("pace").asleep_ns, 3.6e9, if profile.is_thinned { 30.0 } else { 0.1 });
    }
    let small = script().fill(Store::with_budget(40 << 10));
    assert!(small.activity().programs()[0].cpu.notes().concat().contains("have left memory"));
}
