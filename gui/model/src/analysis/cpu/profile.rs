//! The stacks of a span of time as a tree of calls, for a flame graph and for the top functions.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use tegralens_protocol::{CpuSamples, Function, Language, Origin};

use crate::store::CpuLog;

/// Past this, a new call counts as its caller's own time.
const MAX_NODES: usize = 200_000;

/// Which samples a profile has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProfileOptions {
    /// The span of time.
    pub range_ns: RangeInclusive<i64>,
    /// Which stacks.
    pub language: Language,
    /// Whether it has the time in which the threads that launch work were asleep. Other threads mostly wait for work.
    pub has_sleeps: bool,
    /// About how many seconds are read at most. Those of a longer span are taken evenly, and scaled up.
    pub max_seconds: usize,
}

/// A call, with all that it called. A root is a thread.
#[derive(Clone, Debug, Default)]
pub struct ProfileNode {
    /// An index into [`Profile::functions`], or for a root the thread's id.
    pub function: u32,
    /// The time in it and in all that it called, while running and while asleep.
    pub running_ns: f64,
    /// See `running_ns`.
    pub asleep_ns: f64,
    /// Indexes into [`Profile::nodes`], in the order of their functions.
    pub children: Vec<usize>,
}

impl ProfileNode {
    /// All its time.
    pub fn time_ns(&self) -> f64 {
        self.running_ns + self.asleep_ns
    }
}

/// One function's times over all its calls.
#[derive(Clone, Debug, Default)]
pub struct FunctionTimes {
    /// Which function.
    pub function: Function,
    /// The time that it ran itself.
    pub own_ns: f64,
    /// The time that it ran with all that it called.
    pub running_ns: f64,
    /// The time for which it was the innermost function of a sleeping thread, not counting the C library's.
    pub asleep_ns: f64,
}

/// Where a program's threads were in a span of time. All times are estimates from samples.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The functions.
    pub functions: Vec<FunctionTimes>,
    /// The calls.
    pub nodes: Vec<ProfileNode>,
    /// The threads, as indexes into `nodes`, those that launch work first.
    pub roots: Vec<usize>,
    /// Whether only some of the span's seconds were read.
    pub is_thinned: bool,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    function_indexes: HashMap<Function, u32>,
    /// Each node by its parent and its function.
    node_indexes: HashMap<(Option<usize>, u32), usize>,
}

impl Builder {
    fn node(&mut self, parent: Option<usize>, function: u32) -> Option<usize> {
        let nodes = &mut self.profile.nodes;
        if nodes.len() >= MAX_NODES {
            return self.node_indexes.get(&(parent, function)).copied();
        }
        Some(*self.node_indexes.entry((parent, function)).or_insert_with(|| {
            let index = nodes.len();
            nodes.push(ProfileNode { function, ..ProfileNode::default() });
            parent.map_or(&mut self.profile.roots, |parent| &mut nodes[parent].children).push(index);
            index
        }))
    }

    fn function(&mut self, function: &Function) -> Option<u32> {
        let functions = &mut self.profile.functions;
        if !self.function_indexes.contains_key(function) && functions.len() < MAX_NODES {
            self.function_indexes.insert(function.clone(), functions.len() as u32);
            functions.push(FunctionTimes { function: function.clone(), ..FunctionTimes::default() });
        }
        self.function_indexes.get(function).copied()
    }

    /// `calls` has the innermost first. The times are those while running and while asleep.
    fn add_stack(&mut self, thread: u32, calls: &mut [u32], [running_ns, asleep_ns]: [f64; 2]) {
        let mut parent = None;
        for &function in [thread].iter().chain(calls.iter().rev()) {
            let Some(node) = self.node(parent, function) else { break };
            self.profile.nodes[node].running_ns += running_ns;
            self.profile.nodes[node].asleep_ns += asleep_ns;
            parent = Some(node);
        }
        let functions = &mut self.profile.functions;
        let Some(&innermost) = calls.first() else { return };
        let sleeper = calls.iter().find(|&&it| functions[it as usize].function.origin != Origin::Runtime);
        functions[*sleeper.unwrap_or(&innermost) as usize].asleep_ns += asleep_ns;
        functions[innermost as usize].own_ns += running_ns;
        // A recursion counts once.
        calls.sort_unstable();
        calls.chunk_by(|one, next| one == next).for_each(|same| functions[same[0] as usize].running_ns += running_ns);
    }

    fn add_batch(
        &mut self,
        log: &CpuLog,
        (batch, offset_ns): (&CpuSamples, i64),
        options: &ProfileOptions,
        weight: f64,
    ) {
        let mut indexes = vec![None; batch.functions.len()];
        let mut calls = Vec::new();
        for thread in &batch.threads {
            let has_sleeps = options.has_sleeps && log.threads.get(&thread.id).is_some_and(|it| !it.streams.is_empty());
            for sample in &thread.samples[options.language as usize] {
                let from_ns = (sample.start_ns as i64 + offset_ns).max(*options.range_ns.start());
                let to_ns = (sample.end_ns as i64 + offset_ns).min(*options.range_ns.end());
                let is_asleep = sample.value.blocker.is_some();
                if from_ns >= to_ns || is_asleep && !has_sleeps {
                    continue;
                }
                calls.clear();
                for call in batch.calls(sample.value.stack) {
                    let known = &mut indexes[call.function as usize];
                    *known = known.or_else(|| self.function(&batch.functions[call.function as usize]));
                    calls.extend(*known);
                }
                let time_ns = (to_ns - from_ns) as f64 * weight;
                self.add_stack(thread.id, &mut calls, if is_asleep { [0.0, time_ns] } else { [time_ns, 0.0] });
            }
        }
    }
}

impl Profile {
    /// Builds a profile. It takes about a millisecond for each second that it reads.
    pub fn of(log: &CpuLog, options: &ProfileOptions) -> Self {
        let indexes = log.indexes_near(&options.range_ns);
        let step = indexes.len().div_ceil(options.max_seconds.max(1)).max(1);
        let weight = indexes.len() as f64 / indexes.len().div_ceil(step).max(1) as f64;
        let mut builder = Builder::default();
        for batch in indexes.step_by(step).map(|index| log.batch(index)) {
            builder.add_batch(log, (&batch.decode(), batch.offset_ns), options, weight);
        }
        let mut profile = Profile { is_thinned: step > 1, ..builder.profile };
        // An order that does not depend on the times keeps a live graph from jumping about.
        for node in 0..profile.nodes.len() {
            let mut children = std::mem::take(&mut profile.nodes[node].children);
            children.sort_by_key(|&child| &profile.functions[profile.nodes[child].function as usize].function);
            profile.nodes[node].children = children;
        }
        let launches = |thread: u32| log.threads.get(&thread).is_some_and(|it| !it.streams.is_empty());
        profile.roots.sort_by_key(|&root| (!launches(profile.nodes[root].function), profile.nodes[root].function));
        profile
    }
}
