//! The JSON trace format, which Perfetto opens. Times are microseconds on the store's axis, and so never negative.

use std::fmt::Arguments;
use std::io::{self, BufWriter, Write};
use std::ops::RangeInclusive;

use foldhash::HashMap;
use serde_json::{Value, json};
use tegralens_common::text::{cut, printable_json};
use tegralens_protocol::{
    CpuSamples, GpuTime, Language, MemoryLevel, Metric, Period, ProcessTable, Rival, Work, metric,
};

use super::call_spans::call_spans;
use super::perfetto_tracks::{Place, Track};
use super::sink::{Basis, ExportSink, Program, Row, decimal, kind_of};
use crate::analysis::{Analysis, Evidence};
use crate::store::Store;

// These ids are above any that Linux gives. Perfetto takes a thread's id as unique in the trace, which those from
// containers are not.
const BOARD_PID: u32 = (1 << 22) + 1;
const UNKNOWN_PID: u32 = BOARD_PID + 1;
const FIRST_THREAD_ID: u32 = 1 << 23;

/// Slices on one track must nest, so slices that overlap go onto further tracks.
const MAX_TRACKS_PER_PLACE: usize = 64;

/// This bounds the tables of tracks, counters and processes. A full table is emptied, which repeats some names and
/// loses nothing.
const MAX_REMEMBERED: usize = 1 << 16;

/// Each slice repeats its full name, and PyTorch's reach a KiB.
const FULL_NAME_BYTES: usize = 256;

pub(super) struct Perfetto<W: Write> {
    output: BufWriter<W>,
    events: u64,
    process_names: HashMap<u32, String>,
    tracks: HashMap<(u32, Place), Vec<Track>>,
    next_thread_id: u32,
    /// The last value of each counter. A counter holds its value, so only changes are written.
    counters: HashMap<u32, HashMap<String, f64>>,
}

impl<W: Write> Perfetto<W> {
    pub(super) fn new(store: &Store, range_ns: &RangeInclusive<i64>, output: W) -> io::Result<Self> {
        let (process_names, tracks, counters) = Default::default();
        let output = BufWriter::with_capacity(64 << 10, output);
        let mut trace = Self { output, events: 0, process_names, tracks, next_thread_id: FIRST_THREAD_ID, counters };
        write!(trace.output, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
        trace.name_process(BOARD_PID, &store.board().cloned().unwrap_or_default().title())?;

        // The trace's own axis counts from the board's boot, so its start is marked with the time of day.
        let start = store
            .clock()
            .iso(*range_ns.start())
            .map(|iso| (*range_ns.start(), format!("Starts at {iso}"), "time_of_day", ""));
        let events =
            store.events().all().iter().map(|it| (it.time_ns, it.event.title(), &*it.event.kind, &*it.event.detail));
        let notes = store.notes().iter().map(|(&time_ns, text)| (time_ns, text.clone(), "note", ""));
        for (time_ns, title, kind, detail) in
            start.into_iter().chain(events).chain(notes).filter(|(time_ns, ..)| range_ns.contains(time_ns))
        {
            let (thread_id, time) =
                (trace.track(BOARD_PID, (Place::Events, None), &(time_ns..=time_ns))?, decimal(time_ns, 3));
            let (title, kind, arguments) =
                (json!(title), json!(kind), json!({"detail": detail, "at": store.clock().iso(time_ns)}));
            trace.write(format_args!(
                r#""ph":"i","s":"t","pid":{BOARD_PID},"tid":{thread_id},"ts":{time},"name":{title},"cat":{kind},"args":{arguments}"#
            ))?;
        }
        trace.write_requests(store, range_ns)?;
        Ok(trace)
    }

    fn write_requests(&mut self, store: &Store, range_ns: &RangeInclusive<i64>) -> io::Result<()> {
        for requests in Analysis::of(Evidence::of(store)).requests() {
            let of = &store.activity().programs()[requests.program];
            let program = Program { pid: of.pid, name: of.status.program.clone() };
            for request in requests.touching(range_ns) {
                let (steps, noun) = (request.steps(), request.noun());
                let arguments =
                    json!({"first_token_ns": request.first_token_ns(), "steps_per_s": request.steps_per_s()});
                let members = format_args!(r#""name":"{steps} {noun}s","cat":"request","args":{arguments}"#);
                self.slice(&program, (Place::Requests, None), &request.span_ns, members)?;
            }
        }
        Ok(())
    }

    fn write(&mut self, members: Arguments<'_>) -> io::Result<()> {
        self.events += 1;
        write!(self.output, "{}\n{{{}}}", if self.events > 1 { "," } else { "" }, printable_json(&members.to_string()))
    }

    fn name_process(&mut self, pid: u32, name: &str) -> io::Result<u32> {
        if self.process_names.get(&pid).is_none_or(|known| known != name) {
            if self.process_names.len() >= MAX_REMEMBERED {
                self.process_names.clear();
                self.counters.clear();
            }
            self.process_names.insert(pid, name.to_owned());
            self.write(format_args!(r#""ph":"M","pid":{pid},"name":"process_name","args":{}"#, json!({"name": name})))?;
        }
        Ok(pid)
    }

    fn name_program(&mut self, program: &Program) -> io::Result<u32> {
        self.name_process(program.pid.filter(|&pid| pid != 0).unwrap_or(UNKNOWN_PID), &program.name)
    }

    /// Returns the thread id of a track that is free in `range_ns`. The place comes with the name of its thread.
    fn track(
        &mut self,
        pid: u32,
        (place, thread_name): (Place, Option<&str>),
        range_ns: &RangeInclusive<i64>,
    ) -> io::Result<u32> {
        if self.tracks.len() >= MAX_REMEMBERED {
            self.tracks.clear();
        }
        let tracks = self.tracks.entry((pid, place)).or_default();
        // Each NVTX domain has its own stack, so a thread's pushed ranges may cross, and Perfetto would drop those.
        let may_nest = matches!(place, Place::NestedRanges(_) | Place::Stacks(..));
        let free = tracks.iter().position(|track| place == Place::Events || track.has_room(range_ns, may_nest));
        if let Some(track) = tracks.get_mut(free.unwrap_or(MAX_TRACKS_PER_PLACE - 1)) {
            track.add(range_ns, may_nest);
            return Ok(track.thread_id);
        }
        let (thread_id, suffix) = (self.next_thread_id, if tracks.is_empty() { "" } else { ", overlapping" });
        tracks.push(Track::new(thread_id, range_ns));
        self.next_thread_id = thread_id.saturating_add(1);
        let arguments = json!({"name": place.title(thread_name) + suffix});
        self.write(format_args!(r#""ph":"M","pid":{pid},"tid":{thread_id},"name":"thread_name","args":{arguments}"#))?;
        Ok(thread_id)
    }

    fn slice(
        &mut self,
        program: &Program,
        place: (Place, Option<&str>),
        range_ns: &RangeInclusive<i64>,
        members: Arguments<'_>,
    ) -> io::Result<()> {
        let pid = self.name_program(program)?;
        let thread_id = self.track(pid, place, range_ns)?;
        let [time, duration] = [*range_ns.start(), range_ns.end() - range_ns.start()].map(|it| decimal(it, 3));
        self.write(format_args!(r#""ph":"X","pid":{pid},"tid":{thread_id},"ts":{time},"dur":{duration},{members}"#))
    }

    fn counter(&mut self, pid: u32, time_ns: i64, name: &str, unit: &str, value: f64) -> io::Result<()> {
        let counters = self.counters.entry(pid).or_default();
        if counters.get(name) == Some(&value) {
            return Ok(());
        }
        if counters.len() >= MAX_REMEMBERED {
            counters.clear();
        }
        counters.insert(name.to_owned(), value);
        let (time, name, unit) = (decimal(time_ns, 3), json!(name), json!(unit));
        self.write(format_args!(r#""ph":"C","pid":{pid},"ts":{time},"name":{name},"args":{{{unit}:{value}}}"#))
    }
}

impl<W: Write> ExportSink for Perfetto<W> {
    fn reading(&mut self, time_ns: i64, metric: &Metric, value: f64) -> io::Result<()> {
        self.counter(BOARD_PID, time_ns, &metric.name, &metric.unit, value)
    }

    fn work(
        &mut self,
        Row { program, label, operation, range_ns, correlation, layer, thread_name, basis, .. }: &Row<'_>,
    ) -> io::Result<()> {
        let stream = Place::Stream(operation.queue);
        let (place, mut arguments) = match operation.work {
            _ if matches!(basis, Basis::Sum(_)) => return Ok(()),
            Work::Kernel { launch, .. } => {
                let [grid, block] = [launch.grid, launch.block].map(|[x, y, z]| format!("{x}x{y}x{z}"));
                match operation.queue.opencl_device() {
                    Some(_) => {
                        (stream, json!({"global_size": grid, "local_size": (launch.block != [0; 3]).then_some(block)}))
                    }
                    None => (stream, json!({"grid": grid, "block": block, "registers": launch.registers})),
                }
            }
            Work::Copy { bytes, .. } | Work::Memset { bytes } => (stream, json!({"bytes": bytes})),
            Work::Graph => (stream, json!({})),
            Work::Call { thread, .. } => (Place::Calls(thread), json!({})),
            Work::Range { thread, depth: Some(_), .. } => (Place::NestedRanges(thread), json!({})),
            Work::Range { thread, depth: None, .. } => (Place::OtherRanges(thread), json!({})),
        };
        let extras: [(_, Option<Value>); 4] = [
            ("layer", (!layer.is_empty()).then(|| (*layer).into())),
            ("correlation", correlation.filter(|&it| it != 0).map(Value::from)),
            ("sample_weight", if let Basis::Sample(weight) = *basis { Some(weight.into()) } else { None }),
            ("full_name", (label.full != label.short).then(|| cut(&label.full, FULL_NAME_BYTES).into())),
        ];
        extras
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .for_each(|(key, value)| arguments[key] = value);
        let (name, kind) = (json!(label.short), kind_of(operation));
        self.slice(
            program,
            (place, *thread_name),
            range_ns,
            format_args!(r#""name":{name},"cat":"{kind}","args":{arguments}"#),
        )
    }

    fn period(&mut self, program: &Program, range_ns: &RangeInclusive<i64>, period: &Period) -> io::Result<()> {
        let count: u64 = period.sums.iter().map(|sum| sum.count).sum();
        let arguments = json!({"busy_ns": period.busy_ns, "sample_weight": period.weight});
        self.slice(
            program,
            (Place::Sums, None),
            range_ns,
            format_args!(r#""name":"{count} operations","cat":"sum","args":{arguments}"#),
        )
    }

    fn processes(&mut self, time_ns: i64, table: &ProcessTable) -> io::Result<()> {
        for process in table.processes.iter().filter(|process| process.pid != 0) {
            self.name_process(process.pid, &process.name)?;
            // Most processes never hold any GPU memory, and need no track for it.
            let has_gpu_track = self.counters.get(&process.pid).is_some_and(|it| it.contains_key("GPU memory"));
            let gpu_bytes = process.usage.gpu_bytes.filter(|&bytes| bytes > 0 || has_gpu_track);
            for (name, bytes) in [("GPU memory", gpu_bytes), ("CPU memory", process.usage.cpu_bytes)] {
                bytes.map_or(Ok(()), |bytes| self.counter(process.pid, time_ns, name, metric::BYTES, bytes as f64))?;
            }
        }
        Ok(())
    }

    fn gpu_time(&mut self, start_ns: i64, time: &GpuTime) -> io::Result<()> {
        const NAME: &str = "GPU time, estimated";

        let earlier = self.counters.iter().filter(|(_, counters)| counters.contains_key(NAME)).map(|(pid, _)| *pid);
        for pid in Vec::from_iter(earlier.chain(time.shares_permille.iter().map(|(pid, _)| *pid))) {
            self.counter(pid, start_ns, NAME, metric::PERCENT, f64::from(time.permille_of(pid)) / 10.0)?;
        }
        Ok(())
    }

    fn cpu_samples(&mut self, program: &Program, samples: &CpuSamples, offset_ns: i64) -> io::Result<()> {
        let on_axis = |start_ns: u64, end_ns: u64| start_ns as i64 + offset_ns..=end_ns as i64 + offset_ns;
        for thread in &samples.threads {
            let (id, name) = (thread.id, Some(thread.name.as_str()).filter(|name| !name.is_empty()));
            for span in &thread.states {
                let state = ["Running", "Waiting for a core", "Asleep"][span.value as usize];
                let members = format_args!(r#""name":"{state}","cat":"thread_state""#);
                self.slice(program, (Place::States(id), name), &on_axis(span.start_ns, span.end_ns), members)?;
            }
            for span in &thread.rivals {
                let rival = json!(match &span.value {
                    Rival::Process { pid: id, name } | Rival::Thread { id, name } => format!("{name} ({id})"),
                    Rival::Unseen => "Idle, or outside its container".to_owned(),
                });
                let members = format_args!(r#""name":{rival},"cat":"rival""#);
                self.slice(program, (Place::Rivals(id), name), &on_axis(span.start_ns, span.end_ns), members)?;
            }
            for language in [Language::Python, Language::Native] {
                let (pid, place) = (self.name_program(program)?, (Place::Stacks(id, language), name));
                let written_until_ns = self.tracks.get(&(pid, place.0)).and_then(|tracks| tracks.first()?.end_ns());
                let since_ns = written_until_ns.map_or(0, |until_ns| (until_ns - offset_ns).max(0) as u64);
                for (span_ns, call) in call_spans(samples, &thread.samples[language as usize], since_ns) {
                    let function = &samples.functions[call.function as usize];
                    let arguments = json!({"file": function.file, "line": (call.line > 0).then_some(call.line)});
                    let title = json!(function.name);
                    let members = format_args!(r#""name":{title},"cat":"stack","args":{arguments}"#);
                    self.slice(program, place, &on_axis(span_ns.start, span_ns.end), members)?;
                }
            }
        }
        Ok(())
    }

    fn cuda_memory(&mut self, program: &Program, time_ns: i64, level: &MemoryLevel) -> io::Result<()> {
        let pid = self.name_program(program)?;
        self.counter(pid, time_ns, "Allocated memory", metric::BYTES, level.total_bytes() as f64)
    }

    fn finish(&mut self) -> io::Result<u64> {
        writeln!(self.output, "\n]}}")?;
        self.output.flush().map(|()| self.events)
    }
}
