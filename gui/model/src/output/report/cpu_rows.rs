//! The report's threads and top functions, as JSON and as text.

use std::fmt;

use serde::Serialize;
use tegralens_common::text::{duration, printable};
use tegralens_protocol::Language;

use super::wrap::paragraph;
use crate::analysis::{FunctionTimes, Profile, ProfileOptions};
use crate::store::{CpuGaps, Program, Store};

const FUNCTIONS_IN_JSON: usize = 100;
const FUNCTIONS_IN_TEXT: usize = 10;
const THREADS_IN_TEXT: usize = 6;

#[derive(Debug, Serialize)]
pub(super) struct CpuRows {
    cpu: Vec<ProgramRow>,
}

#[derive(Debug, Serialize)]
struct ProgramRow {
    pid: Option<u32>,
    name: String,
    sampled_s: f64,
    threads: Vec<ThreadRow>,
    functions: Vec<FunctionRow>,
    #[serde(flatten)]
    gaps: CpuGaps,
    notes: Vec<String>,
    #[serde(skip)]
    label: String,
}

#[derive(Debug, Serialize)]
struct ThreadRow {
    id: u32,
    name: Option<String>,
    streams: Vec<u32>,
    running_ns: i64,
    waiting_ns: i64,
    asleep_ns: i64,
    #[serde(skip)]
    label: String,
}

#[derive(Debug, Serialize)]
struct FunctionRow {
    language: &'static str,
    name: String,
    file: String,
    own_ns: i64,
    running_ns: i64,
    asleep_ns: i64,
}

fn top_functions(program: &Program, language: Language) -> impl Iterator<Item = FunctionRow> {
    let options = ProfileOptions { range_ns: i64::MIN..=i64::MAX, language, has_sleeps: true, max_seconds: usize::MAX };
    let mut functions = Profile::of(&program.cpu, &options).functions;
    let rank = |times: &FunctionTimes| (times.own_ns + times.asleep_ns, times.running_ns);
    functions.sort_by(|one, other| rank(other).partial_cmp(&rank(one)).unwrap_or(std::cmp::Ordering::Equal));
    functions.into_iter().take(FUNCTIONS_IN_JSON).map(move |times| FunctionRow {
        language: if language == Language::Python { "python" } else { "native" },
        name: times.function.name,
        file: times.function.file,
        own_ns: times.own_ns as i64,
        running_ns: times.running_ns as i64,
        asleep_ns: times.asleep_ns as i64,
    })
}

impl CpuRows {
    pub(super) fn of(store: &Store) -> Self {
        let row = |program: &Program| {
            let cpu = &program.cpu;
            let threads = cpu.threads_by_rank().into_iter().map(|(id, thread)| {
                let [running_ns, waiting_ns, asleep_ns] = thread.times_ns;
                let name = Some(thread.name.clone()).filter(|name| !name.is_empty());
                let streams = thread.streams.iter().copied().collect();
                ThreadRow { id, name, streams, running_ns, waiting_ns, asleep_ns, label: cpu.thread_label(id) }
            });
            ProgramRow {
                pid: program.pid,
                name: program.status.program.clone(),
                sampled_s: cpu.sampled_ns as f64 / 1e9,
                threads: threads.collect(),
                functions: [Language::Python, Language::Native]
                    .into_iter()
                    .flat_map(|it| top_functions(program, it))
                    .collect(),
                gaps: cpu.gaps,
                notes: cpu.notes(),
                label: program.label(),
            }
        };
        Self { cpu: store.activity().programs().iter().filter(|it| it.cpu.sampled_ns > 0).map(row).collect() }
    }
}

fn cells(times_ns: [i64; 3]) -> String {
    times_ns.map(|time_ns| format!("{:>12}", if time_ns > 0 { duration(time_ns as f64) } else { "-".into() })).concat()
}

impl ProgramRow {
    fn write_threads(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:>12}{:>12}{:>12}  Thread", "Running", "No core", "Asleep")?;
        for thread in self.threads.iter().take(THREADS_IN_TEXT) {
            let streams = Vec::from_iter(thread.streams.iter().take(4).map(u32::to_string)).join(", ");
            let more = if thread.streams.len() > 4 { " and more" } else { "" };
            let launches =
                if streams.is_empty() { String::new() } else { format!(", which launches on stream {streams}{more}") };
            writeln!(
                out,
                "{}  {}{launches}",
                cells([thread.running_ns, thread.waiting_ns, thread.asleep_ns]),
                thread.label
            )?;
        }
        match self.threads.len().saturating_sub(THREADS_IN_TEXT) {
            0 => Ok(()),
            others => writeln!(out, "  and {others} more, which --json lists"),
        }
    }

    fn write_functions(&self, out: &mut fmt::Formatter<'_>, language: &str, title: &str) -> fmt::Result {
        let rows = self.functions.iter().filter(|row| row.language == language && row.own_ns + row.asleep_ns > 0);
        for (index, row) in rows.take(FUNCTIONS_IN_TEXT).enumerate() {
            if index == 0 {
                writeln!(out, "{:>12}{:>12}{:>12}  {title}, estimated from samples", "Itself", "With calls", "Asleep")?;
            }
            let file = if row.name.starts_with(&row.file) { String::new() } else { format!(" ({})", row.file) };
            writeln!(
                out,
                "{}  {}",
                cells([row.own_ns, row.running_ns, row.asleep_ns]),
                printable(&(row.name.clone() + &file))
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for CpuRows {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row in &self.cpu {
            writeln!(out, "\nThreads of {}, sampled for {:.1} s", row.label, row.sampled_s)?;
            row.notes.iter().try_for_each(|note| paragraph(out, "  ", note))?;
            row.write_threads(out)?;
            row.write_functions(out, "python", "Python function")?;
            row.write_functions(out, "native", "Native function")?;
        }
        Ok(())
    }
}
