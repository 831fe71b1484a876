//! The tracks of a Perfetto trace: what each is called, and whether a slice fits on it.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use tegralens_protocol::{Language, Queue};

const MAX_OUTERMOST_SLICES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Stream(Queue),
    Calls(u32),
    NestedRanges(u32),
    OtherRanges(u32),
    States(u32),
    Rivals(u32),
    Stacks(u32, Language),
    Requests,
    Sums,
    Events,
}

impl Place {
    pub(super) fn title(self, thread_name: Option<&str>) -> String {
        let named = |id: u32| thread_name.map_or_else(|| format!("thread {id}"), |name| format!("{name} ({id})"));
        match self {
            Self::Stream(queue @ Queue { device, context, stream }) => match queue.opencl_device() {
                Some(device) => format!("OpenCL device {device}, queue {stream}"),
                None => format!("GPU {device}, context {context}, stream {stream}"),
            },
            Self::Calls(thread) => format!("Calls of {}", named(thread)),
            Self::NestedRanges(thread) => format!("Ranges of {}", named(thread)),
            Self::OtherRanges(thread) => format!("Marks and free ranges of {}", named(thread)),
            Self::States(thread) => format!("State of {}", named(thread)),
            Self::Rivals(thread) => format!("Who had the core of {}", named(thread)),
            Self::Stacks(thread, Language::Python) => format!("Python stacks of {}", named(thread)),
            Self::Stacks(thread, Language::Native) => format!("Native stacks of {}", named(thread)),
            Self::Requests => "Requests".to_owned(),
            Self::Sums => "Work by the second".to_owned(),
            Self::Events => "Events and notes".to_owned(),
        }
    }
}

/// A track of slices, which Perfetto shows as a thread.
pub(super) struct Track {
    pub(super) thread_id: u32,
    /// The newest slices that lie in no other, in order of time.
    outermost_ns: VecDeque<(i64, i64)>,
}

impl Track {
    pub(super) fn new(thread_id: u32, first_ns: &RangeInclusive<i64>) -> Self {
        Self { thread_id, outermost_ns: [(*first_ns.start(), *first_ns.end())].into() }
    }

    pub(super) fn end_ns(&self) -> Option<i64> {
        self.outermost_ns.back().map(|(_, end_ns)| *end_ns)
    }

    /// Whether a slice comes after all others or, if slices may nest, holds wholly each one that it reaches.
    pub(super) fn has_room(&self, range_ns: &RangeInclusive<i64>, may_nest: bool) -> bool {
        let mut reached = self.outermost_ns.iter().rev().take_while(|(_, end_ns)| end_ns > range_ns.start());
        reached.all(|(start_ns, end_ns)| may_nest && range_ns.contains(start_ns) && range_ns.contains(end_ns))
    }

    /// A range comes when it ends, so those within it have come before.
    pub(super) fn add(&mut self, range_ns: &RangeInclusive<i64>, may_nest: bool) {
        let mut end_ns = *range_ns.end();
        while let Some((_, inner_end_ns)) =
            self.outermost_ns.pop_back_if(|(start_ns, _)| !may_nest || range_ns.start() <= start_ns)
        {
            end_ns = end_ns.max(inner_end_ns);
        }
        if self.outermost_ns.len() == MAX_OUTERMOST_SLICES {
            // The two oldest become one. A range that begins between them then goes to another track, which loses nothing.
            let oldest_start_ns = self.outermost_ns.pop_front().map(|(start_ns, _)| start_ns);
            self.outermost_ns[0].0 = oldest_start_ns.unwrap_or(i64::MIN);
        }
        self.outermost_ns.push_back((*range_ns.start(), end_ns));
    }
}
