//! The real agent on a rig's tree, on a clock that only the test moves.

use std::time::Duration;

use serde_json::Value;
use tegralens_agent::serve::black_box::BlackBoxOptions;
use tegralens_agent::serve::simulation::SimulatedAgent;
use tegralens_model::store::Store;
use tegralens_protocol::Frame;
use tegralens_protocol::recording::Writer;

use tegralens_tests::Rig;

/// The agent's usual period.
const PERIOD: Duration = Duration::from_millis(100);

/// One run of an agent, with all that a viewer would have got.
pub(super) struct VirtualRun<'a> {
    rig: &'a Rig,
    agent: SimulatedAgent,
    frames: Vec<Frame>,
    /// The board's time at the last sample.
    now_ns: u64,
    /// What the viewer has.
    store: Store,
}

impl<'a> VirtualRun<'a> {
    /// Starts the agent, which has not sampled yet.
    pub(super) fn new(rig: &'a Rig) -> Self {
        let (options, now_ns) = (BlackBoxOptions { size_bytes: 1 << 20, keeps_all_kernels: false }, 1_000_000_000_000);
        let agent = SimulatedAgent::new(&rig.path("root"), rig.path("state"), options, PERIOD, now_ns);
        Self { rig, agent, frames: Vec::new(), now_ns, store: Store::default() }
    }

    /// Lets `pause` pass, and samples.
    pub(super) fn sample_after(&mut self, pause: Duration) {
        self.now_ns += pause.as_nanos() as u64;
        self.agent.sample(self.now_ns);
        for frame in self.agent.write(self.now_ns) {
            self.store.ingest(&frame);
            self.frames.push(frame);
        }
    }

    /// Samples `count` times at 10 Hz.
    pub(super) fn tick(&mut self, count: u32) {
        (0..count).for_each(|_| self.sample_after(PERIOD));
    }

    /// A metric's newest value.
    pub(super) fn value(&self, name: &str) -> Option<f64> {
        self.store.value_at(name, self.now_ns as i64)
    }

    /// Writes all so far to the rig's `run.mcap`, and gives its `report --json`.
    pub(super) fn report(&self) -> Value {
        let mut writer = Writer::new(std::fs::File::create(self.rig.path("run.mcap")).unwrap()).unwrap();
        self.frames.iter().for_each(|frame| writer.write(frame).unwrap());
        writer.finish().unwrap();
        self.rig.report("run.mcap")
    }
}
