//! The report's threads and top functions, as JSON and as text.

use serde::Serialize;
use tegralens_common::text::duration;
use tegralens_protocol::Language;

use crate::analysis::{FunctionTimes, Profile, ProfileOptions};
use crate::output::document::{Column, Document};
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

fn cells(times_ns: [i64; 3], name: String) -> [String; 4] {
    let [first, second, third] =
        times_ns.map(|time_ns| if time_ns > 0 { duration(time_ns as f64) } else { "-".into() });
    [first, second, third, name]
}

fn columns(times: [&str; 3], name: &str) -> [Column; 4] {
    let [first, second, third] = times.map(Column::figures);
    [first, second, third, Column::names(name)]
}

impl ProgramRow {
    fn add_threads(&self, document: &mut Document) {
        let rows = self.threads.iter().take(THREADS_IN_TEXT).map(|thread| {
            let streams = Vec::from_iter(thread.streams.iter().take(4).map(u32::to_string)).join(", ");
            let more = if thread.streams.len() > 4 { " and more" } else { "" };
            let launches =
                if streams.is_empty() { String::new() } else { format!(", which launches on stream {streams}{more}") };
            cells([thread.running_ns, thread.waiting_ns, thread.asleep_ns], thread.label.clone() + &launches)
        });
        document.table(columns(["Running", "Waiting for a core", "Asleep"], "Thread"), rows);
        document.left_out(self.threads.len().saturating_sub(THREADS_IN_TEXT), "more");
    }

    fn add_functions(&self, document: &mut Document, language: &str, title: &str) {
        let rows = self.functions.iter().filter(|row| row.language == language && row.own_ns + row.asleep_ns > 0);
        let rows = rows.take(FUNCTIONS_IN_TEXT).map(|row| {
            let file = if row.name.starts_with(&row.file) { String::new() } else { format!(" ({})", row.file) };
            cells([row.own_ns, row.running_ns, row.asleep_ns], row.name.clone() + &file)
        });
        document.table(
            columns(["Own time", "With its calls", "Asleep"], &format!("{title}, estimated from samples")),
            rows,
        );
    }
}

impl CpuRows {
    pub(super) fn add_to(&self, document: &mut Document) {
        for row in &self.cpu {
            document.heading(format!("Threads of {}, sampled for {:.1} s", row.label, row.sampled_s));
            document.sentences(&row.notes);
            row.add_threads(document);
            row.add_functions(document, "python", "Python function");
            row.add_functions(document, "native", "Native function");
        }
    }
}
