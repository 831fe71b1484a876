//! Whose the work in a frame is, and what it is called.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use tegralens_protocol::kernel_names::Label;
use tegralens_protocol::{Frame, Operation, Period, Source, Work};

// Past these, each is begun afresh: sources announce themselves every few seconds, and names are only a cache.
const MAX_SOURCES: usize = 4096;
const MAX_NAME_BYTES: usize = 32 << 20;

/// A close-up comes within seconds of its digest.
const PERIODS_REMEMBERED: usize = 4096;

#[derive(Default)]
pub(super) struct Program {
    /// `None` if damage took the frame that gave it.
    pub(super) pid: Option<u32>,
    pub(super) name: String,
}

#[derive(Default)]
pub(super) struct Programs {
    by_source: HashMap<u32, Program>,
    unknown: Program,
    labels: HashMap<String, Rc<Label>>,
    name_bytes: usize,
    /// The source and the batches' times of each period that was written.
    summed: VecDeque<(u32, [u64; 2])>,
}

impl Programs {
    pub(super) fn note(&mut self, id: u32, source: Source) {
        if self.by_source.len() >= MAX_SOURCES {
            self.by_source.clear();
        }
        self.by_source.insert(id, Program { pid: Some(source.pid), name: source.status.program });
    }

    pub(super) fn get(&self, id: u32) -> &Program {
        self.by_source.get(&id).unwrap_or(&self.unknown)
    }

    pub(super) fn label(&mut self, operation: &Operation, names: &[String]) -> Rc<Label> {
        let Work::Kernel { name, .. } = operation.work else { return Label::of(operation, names).into() };
        let mangled = &names[name.0 as usize];
        self.labels.get(mangled).cloned().unwrap_or_else(|| {
            let label = Rc::new(Label::of_kernel(mangled));
            self.name_bytes += mangled.len() + label.full.len() + size_of::<Label>();
            if self.name_bytes > MAX_NAME_BYTES {
                (self.labels, self.name_bytes) = Default::default();
            }
            self.labels.insert(mangled.clone(), Rc::clone(&label));
            label
        })
    }

    pub(super) fn note_summed(&mut self, id: u32, period: &Period) {
        self.summed.push_front((id, period.sent_ns));
        self.summed.truncate(PERIODS_REMEMBERED);
    }

    pub(super) fn has_summed(&self, frame: &Frame) -> bool {
        self.summed
            .iter()
            .any(|&(id, [first_ns, last_ns])| id == frame.source() && (first_ns..=last_ns).contains(&frame.time_ns()))
    }
}
