//! What a program's threads did on the CPU, and where in their code. Each wire frame stands alone.
//!
//! States are measured and cover the time without gaps. Stacks are sampled, so each stands for the time around it.

use bincode::{Decode, Encode};

use crate::frame::Kind;
use crate::payload::Payload;

/// Whether a thread had a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum ThreadState {
    /// It was on a core.
    Running,
    /// It was ready to run, and waited for a core.
    Waiting,
    /// It slept or was blocked.
    Asleep,
}

/// What a thread that was asleep waited for, as far as its system call tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Blocker {
    /// A sleep of a chosen length.
    Timer,
    /// A lock, a condition or another thread.
    Lock,
    /// Python's global interpreter lock.
    Gil {
        /// The thread that held it, or 0 if that is not known.
        holder: u32,
    },
    /// A file, a pipe or a socket.
    Io,
    /// A device's driver.
    Driver,
    /// A page of memory that was on disk or in swap.
    PageFault,
    /// Anything else.
    Other,
}

/// The language of a stack. A thread of a Python program has stacks of both, which are sampled apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Language {
    /// Machine code.
    #[default]
    Native,
    /// Python.
    Python,
}

/// Whose code a function is, judged by where its file lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Origin {
    /// The program's own.
    Program,
    /// That of an installed library or package.
    Library,
    /// That of the C and C++ runtimes, of Python's interpreter or of the probe.
    #[default]
    Runtime,
}

/// A function in a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Function {
    /// Its name without parameters and template arguments. One that has no symbol is `FILE+0xADDRESS`.
    pub name: String,
    /// Its library or source file, without the directories outside its package.
    pub file: String,
    /// Whose it is.
    pub origin: Origin,
}

impl Function {
    /// The name that stands for the outer calls of a stack that was cut.
    pub const UNSEEN_CALLERS: &str = "(callers not seen)";
    /// The name that ends a Python stack while the interpreter collects garbage there.
    pub const GARBAGE_COLLECTION: &str = "(garbage collection)";
}

/// A stack, as its innermost call and the stack of that call's caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackNode {
    /// The index of an earlier node, or `None` for the outermost call.
    pub caller: Option<u32>,
    /// An index into [`CpuSamples::functions`].
    pub function: u32,
    /// The line of its file that it was at, or 0 if that is not known.
    pub line: u32,
}

/// A value that holds from one time to another, on the board's monotonic clock and to the microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed<T> {
    /// When it begins.
    pub start_ns: u64,
    /// When it ends, which is never earlier.
    pub end_ns: u64,
    /// What holds.
    pub value: T,
}

/// Where a thread was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct StackSample {
    /// An index into [`CpuSamples::stacks`].
    pub stack: u32,
    /// What it waited for, if it was asleep.
    pub blocker: Option<Blocker>,
}

/// Who had the core for most of a thread's wait.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Rival {
    /// Another process.
    Process {
        /// Its pid, as the sampled program sees it.
        pid: u32,
        /// Its name, or nothing if it had ended before that could be read.
        name: String,
    },
    /// Another thread of the same program.
    Thread {
        /// Its id.
        id: u32,
        /// Its name.
        name: String,
    },
    /// The core was idle, as under a CPU quota, or ran a process that the program's container cannot see.
    Unseen,
}

/// What one thread did. Each list is in order of start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadSamples {
    /// Its id, as the program sees it.
    pub id: u32,
    /// Its name, or nothing if it has only that of its process.
    pub name: String,
    /// Its states. Where they changed very often, their sums are right and their order is not.
    pub states: Vec<Timed<ThreadState>>,
    /// Its stacks, indexed by [`Language`].
    pub samples: [Vec<Timed<StackSample>>; 2],
    /// Its longer waits for a core, each with who had that core.
    pub rivals: Vec<Timed<Rival>>,
    /// The streams that ran work which it had launched, with the times on the GPU. Not every launch is looked at.
    pub launches: Vec<Timed<u32>>,
}

/// What the sampler could not record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct SamplingGaps {
    /// Stacks that were due, but could not be read or found no room.
    pub lost_samples: u32,
    /// Stacks that lack their outer calls.
    pub cut_stacks: u32,
    /// Threads of the program that were not sampled, since it has too many.
    pub unsampled_threads: u32,
    /// Children that the program forked, which are not sampled.
    pub forks: u32,
}

/// About a second of one program's threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSamples {
    /// The start of the time that it covers.
    pub start_ns: u64,
    /// The end of that time.
    pub end_ns: u64,
    /// Whether the sampling ends here.
    pub is_last: bool,
    /// The functions of the stacks.
    pub functions: Vec<Function>,
    /// The stacks.
    pub stacks: Vec<StackNode>,
    /// The threads.
    pub threads: Vec<ThreadSamples>,
    /// What is missing.
    pub gaps: SamplingGaps,
    /// Sentences on what the sampler cannot see in this program, with the fix.
    pub notes: Vec<String>,
}

impl CpuSamples {
    /// The most calls in a stack.
    pub const MAX_DEPTH: usize = 256;
    /// The most threads in a wire frame.
    pub const MAX_THREADS: usize = 256;
    /// The longest name of a function, a file or a thread.
    pub const MAX_NAME_BYTES: usize = 256;

    /// Returns the calls of a stack, the innermost first.
    pub fn calls(&self, stack: u32) -> impl Iterator<Item = &StackNode> {
        std::iter::successors(self.stacks.get(stack as usize), |node| self.stacks.get(node.caller? as usize))
    }

    /// The start of the earliest thing in it. A wait for a core is sent when it ends, so that can lie before `start_ns`.
    pub fn earliest_ns(&self) -> u64 {
        let starts_ns = self.threads.iter().flat_map(|thread| {
            let [native, python] = thread.samples.each_ref().map(|samples| samples.first().map(|it| it.start_ns));
            [thread.states.first().map(|it| it.start_ns), thread.launches.first().map(|it| it.start_ns), native, python]
        });
        starts_ns.flatten().fold(self.start_ns, u64::min)
    }

    /// Cuts everything down to a span of time, and drops the stacks and names that are then unused.
    pub fn clip(&mut self, from_ns: u64, to_ns: u64) {
        fn clip<T>(list: &mut Vec<Timed<T>>, from_ns: u64, to_ns: u64) {
            list.retain_mut(|timed| {
                (timed.start_ns, timed.end_ns) = (timed.start_ns.max(from_ns), timed.end_ns.min(to_ns));
                timed.start_ns < timed.end_ns
            });
        }
        self.is_last &= self.end_ns <= to_ns;
        self.start_ns = self.start_ns.max(from_ns).min(to_ns);
        self.end_ns = self.end_ns.min(to_ns).max(self.start_ns);
        for thread in &mut self.threads {
            clip(&mut thread.states, from_ns, to_ns);
            thread.samples.iter_mut().for_each(|samples| clip(samples, from_ns, to_ns));
            clip(&mut thread.rivals, from_ns, to_ns);
            clip(&mut thread.launches, from_ns, to_ns);
        }
        self.threads.retain(|thread| !thread.states.is_empty() || !thread.launches.is_empty());
        self.drop_unused_stacks();
    }

    /// Drops the stacks that no sample has, and the functions that no stack has.
    pub fn drop_unused_stacks(&mut self) {
        let mut is_used = vec![false; self.stacks.len()];
        let samples = self.threads.iter().flat_map(|thread| thread.samples.iter().flatten());
        samples.for_each(|sample| is_used[sample.value.stack as usize] = true);
        for index in (0..self.stacks.len()).rev() {
            if let Some(caller) = self.stacks[index].caller.filter(|_| is_used[index]) {
                is_used[caller as usize] = true;
            }
        }
        let (stacks, functions) = (std::mem::take(&mut self.stacks), std::mem::take(&mut self.functions));
        let (mut new_stacks, mut new_functions) = (vec![0; stacks.len()], vec![None; functions.len()]);
        for (index, node) in stacks.into_iter().enumerate().filter(|(index, _)| is_used[*index]) {
            let function = *new_functions[node.function as usize].get_or_insert_with(|| {
                self.functions.push(functions[node.function as usize].clone());
                self.functions.len() as u32 - 1
            });
            new_stacks[index] = self.stacks.len() as u32;
            let caller = node.caller.map(|caller| new_stacks[caller as usize]);
            self.stacks.push(StackNode { caller, function, line: node.line });
        }
        for sample in self.threads.iter_mut().flat_map(|thread| thread.samples.iter_mut().flatten()) {
            sample.value.stack = new_stacks[sample.value.stack as usize];
        }
    }
}

/// Asks running probes to start or to stop sampling their program's threads. It travels as
/// [`SetTracing`](crate::SetTracing) does, and the answer is a [`CpuSamples`] wire frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SetCpuSampling {
    /// The one program that is meant, or `None` for all.
    pub pid: Option<u32>,
    /// Whether they are to sample.
    pub is_on: bool,
}

impl Payload for SetCpuSampling {
    const KIND: Kind = Kind::SET_CPU_SAMPLING;
}
