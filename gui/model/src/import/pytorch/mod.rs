//! Reads the Chrome traces of PyTorch's profiler, from release 1.8 on.

mod event;
mod splitter;
#[cfg(test)]
mod tests;

use std::io::{self, Read};

use rayon::prelude::*;
use serde::Deserialize;
use tegralens_common::range_names::PYTORCH;
use tegralens_common::text::grouped;
use tegralens_protocol::{Device, Launch, Queue, Work};

use super::importer::{Bytes, Context, FrameReader, InputError};
use super::traces::{Description, RangeKind, Thread, Trace, TraceReader, gpus};
use event::{Arguments, Category, Damaged, Event};
use splitter::{Piece, Splitter};

/// This many pieces of half a MiB are parsed together.
const PIECES_AT_ONCE: usize = 16;

/// CUPTI's kinds of copies, from 1 on, and of memory, from 0 on.
const DIRECTIONS: [&str; 10] = ["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"];
const MEMORIES: [&str; 8] =
    ["Unknown", "Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"];

pub(super) fn open(bytes: Bytes, context: Context) -> Result<Box<dyn FrameReader>, InputError> {
    Ok(Box::new(TraceReader::new(context.progress, move || collect(Splitter::new(bytes)))))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceProperties {
    id: u32,
    name: String,
    compute_major: u32,
    compute_minor: u32,
    num_sms: u32,
    max_threads_per_multiprocessor: u32,
    regs_per_multiprocessor: u32,
    shared_mem_per_multiprocessor: u32,
}

impl DeviceProperties {
    /// Returns what occupancy needs, if all of it is known.
    fn device(&self) -> Option<Device> {
        let compute_capability = [self.compute_major, self.compute_minor];
        let known = |limit: u32| Some(limit).filter(|&limit| limit > 0);
        Some(Device {
            id: self.id,
            compute_capability,
            multiprocessors: known(self.num_sms)?,
            max_threads: known(self.max_threads_per_multiprocessor)?,
            max_blocks: gpus::max_blocks(compute_capability)?,
            registers: known(self.regs_per_multiprocessor)?,
            shared_bytes: known(self.shared_mem_per_multiprocessor)?,
            reserved_shared_bytes: gpus::reserved_shared_bytes(compute_capability),
        })
    }
}

struct Collector {
    trace: Trace,
    gpus: Vec<DeviceProperties>,
    /// The GPU of the first work.
    first_device: Option<u32>,
    lacks_resources: bool,
    copies_without_size: u64,
    python_calls: u64,
    has_allocations: bool,
}

fn events_of(piece: &Piece) -> Vec<Result<Event<'_>, Damaged>> {
    let Piece::Events(bytes, events) = piece else { return Vec::new() };
    events.iter().filter_map(|at| event::parse(&bytes[at.clone()]).transpose()).collect()
}

fn read_pieces(splitter: &mut Splitter<impl Read>) -> io::Result<Vec<Piece>> {
    std::iter::from_fn(|| splitter.next_piece().transpose()).take(PIECES_AT_ONCE).collect()
}

fn collect(mut splitter: Splitter<impl Read + Send>) -> io::Result<Trace> {
    let mut about = Description::default();
    // Without a base time, the events' own times are Unix times.
    (about.title, about.unix_offset_ns) = ("PyTorch trace", Some(0));
    let (gpus, first_device, lacks_resources, copies_without_size, python_calls, has_allocations) = Default::default();
    let trace = Trace::new(about);
    let mut collector =
        Collector { trace, gpus, first_device, lacks_resources, copies_without_size, python_calls, has_allocations };
    let mut pieces = read_pieces(&mut splitter)?;
    while !pieces.is_empty() {
        let (next, taken) = rayon::join(|| read_pieces(&mut splitter), || collector.take_pieces(&pieces));
        taken?;
        pieces = next?;
    }
    collector.finish(splitter.is_whole())
}

impl Collector {
    fn take_pieces(&mut self, pieces: &[Piece]) -> io::Result<()> {
        for event in pieces.par_iter().map(events_of).collect::<Vec<_>>().into_iter().flatten() {
            match event {
                Ok(event) => self.take_event(event)?,
                Err(Damaged) => self.trace.about.lost_events += 1,
            }
        }
        for piece in pieces {
            let Piece::Field(key, value) = piece else { continue };
            match key.as_slice() {
                b"\"baseTimeNanoseconds\"" => self.trace.about.unix_offset_ns = serde_json::from_slice(value).ok(),
                b"\"deviceProperties\"" => self.gpus = serde_json::from_slice(value).unwrap_or_default(),
                _ => {}
            }
        }
        Ok(())
    }

    fn take_event(&mut self, Event { category, name, pid, tid, times_ns, arguments }: Event<'_>) -> io::Result<()> {
        let (thread, arguments, trace) = (Thread { pid, id: tid }, *arguments.unwrap_or_default(), &mut self.trace);
        let span_ns = times_ns.map(|(start_ns, end_ns)| start_ns..=end_ns);
        match (category, span_ns) {
            (Category::PythonCall, _) => self.python_calls += 1,
            (Category::Allocation, _) => self.has_allocations = true,
            (Category::ProcessName, _) => trace.name_process(pid, &arguments.name),
            (Category::ThreadName, _) => {
                // It is written as `thread 684 (python)`.
                let own_name = arguments.name.split_once(" (").and_then(|(_, rest)| rest.strip_suffix(')'));
                own_name.into_iter().for_each(|name| trace.name_thread(thread, name));
            }
            (_, None) => trace.about.lost_events += 1,
            (Category::Kernel | Category::Copy | Category::Memset, Some(span_ns)) => {
                // The GPU's work has its device and its stream in place of a pid and a thread.
                let queue = Queue {
                    device: arguments.device.map_or(pid, |it| it as u32) & 0xffff,
                    context: arguments.context as u32,
                    stream: arguments.stream.map_or(tid, |it| it as u32),
                };
                self.first_device.get_or_insert(queue.device);
                match self.work(category, &name, &arguments) {
                    Some(work) => self.trace.add_work(
                        None,
                        (queue, arguments.graph as u32, work),
                        span_ns,
                        arguments.correlation as u32,
                    )?,
                    None => self.trace.about.lost_events += 1,
                }
            }
            (Category::Call, Some(span_ns)) => {
                let name = trace.name(&name);
                trace.add_call(thread, name, span_ns, arguments.correlation as u32)?;
            }
            (Category::Annotation, Some(span_ns)) => trace.add_range(thread, &name, RangeKind::Nested, span_ns)?,
            (Category::OwnRange | Category::Operator, Some(span_ns)) => {
                let kind = if category == Category::Operator { RangeKind::Operator } else { RangeKind::Nested };
                let own_name = name.strip_prefix("nn.Module: ").unwrap_or(&name);
                let name = if name.starts_with("aten::") { name.as_ref() } else { &format!("{PYTORCH}{own_name}") };
                trace.add_range(thread, name, kind, span_ns)?;
            }
        }
        Ok(())
    }

    fn work(&mut self, category: Category, name: &str, arguments: &Arguments) -> Option<Work> {
        let Arguments { grid, block, registers, shared_bytes, bytes, .. } = *arguments;
        if category == Category::Kernel {
            self.lacks_resources |= registers == 0 || shared_bytes.is_none();
            // The trace has only the sum of the two kinds of shared memory.
            let launch =
                Launch { grid, block, registers, static_shared_bytes: shared_bytes.unwrap_or(0), ..Launch::default() };
            return Some(Work::Kernel { name: self.trace.name(name)?, launch });
        }
        self.copies_without_size += u64::from(bytes.is_none());
        let bytes = bytes.unwrap_or(0);
        if category == Category::Memset {
            return Some(Work::Memset { bytes });
        }
        // The name is such as `Memcpy HtoD (Pageable -> Device)`.
        let direction = DIRECTIONS.iter().position(|it| name.contains(it)).map_or(0, |index| index as u8 + 1);
        let memories = name.split_once('(').and_then(|(_, rest)| rest.trim_end_matches(')').split_once(" -> "));
        let kind = |name: &str| MEMORIES.iter().position(|known| *known == name).unwrap_or(0) as u8;
        let (from_memory, to_memory) = memories.map_or((0, 0), |(from, to)| (kind(from), kind(to)));
        Some(Work::Copy { direction, from_memory, to_memory, bytes })
    }

    fn finish(mut self, is_whole: bool) -> io::Result<Trace> {
        if self.trace.is_empty() {
            return Err(io::Error::other(match is_whole {
                true => {
                    "it is a Chrome trace without any of PyTorch's operators, calls or kernels. Make one with \
                         torch.profiler's export_chrome_trace, or open this one at ui.perfetto.dev"
                }
                false => {
                    "it is a Chrome trace that ends before any of PyTorch's operators, calls or kernels. Copy it again"
                }
            }));
        }
        let about = &mut self.trace.about;
        about.gpu_name = self.gpus.iter().find(|gpu| Some(gpu.id) == self.first_device).map(|gpu| gpu.name.clone());
        about.devices =
            self.gpus.iter().filter_map(DeviceProperties::device).filter(|_| !self.lacks_resources).collect();
        about.remark(
            "A PyTorch trace has no readings of the board, no local memory of kernels, and no layers within a CUDA graph. \
             The profiler's own cost is in its times.",
        );
        if self.lacks_resources {
            about.remark("The trace lacks the registers or the shared memory of its kernels, so occupancy is unknown.");
        }
        if self.python_calls > 0 {
            about.remark(format!(
                "Python's calls are left out, but for those of modules: {}.",
                grouped(self.python_calls)
            ));
        }
        if self.has_allocations {
            about.remark("The trace's allocations are left out.");
        }
        if self.copies_without_size > 0 {
            about.note_loss(format!(
                "Copies and memsets without a size count as 0 bytes: {}.",
                grouped(self.copies_without_size)
            ));
        }
        if !is_whole {
            about.note_loss("The trace is cut or damaged, and was read as far as it goes.");
        }
        Ok(self.trace)
    }
}
