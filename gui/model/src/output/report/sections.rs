//! The report for people: its sections, and their order in a terminal and on a page.

use std::collections::BTreeMap;

use tegralens_common::text::{grouped, length, natural_order, quantity, size_or_dash};
use tegralens_protocol::metric;

use super::{GpuTimeRow, Report, Sizes};
use crate::analysis::{Finding, Severity};
use crate::output::document::{Block, Column, Document, Tone};

const PROCESSES_LISTED: usize = 10;
const EVENTS_LISTED: usize = 20;
const NOTES_ON_A_PAGE: usize = 100;

/// Counts findings by their severity, as in `1 failure and 2 warnings`.
pub(crate) fn count_of(findings: &[&Finding]) -> String {
    let counts = [Severity::Failure, Severity::Warning, Severity::Hint].into_iter().filter_map(|severity| {
        let count = findings.iter().filter(|finding| finding.kind.severity == severity).count();
        (count > 0).then(|| format!("{count} {}{}", severity.word().to_lowercase(), if count == 1 { "" } else { "s" }))
    });
    match &Vec::from_iter(counts)[..] {
        [] => "no findings".to_owned(),
        [only] => only.clone(),
        [first @ .., last] => format!("{} and {last}", first.join(", ")),
    }
}

impl Report {
    /// Returns all of it, for a terminal. Unless it `shows_evidence`, it says how to get that.
    pub fn document(&self, shows_evidence: bool) -> Document {
        let mut document = self.opening();
        document.warnings(&self.warnings);
        document.sentences(&self.remarks);
        let counts = count_of(&Vec::from_iter(self.finding_blocks.iter().map(|block| &block.finding)));
        document.heading(match (self.finding_blocks.is_empty(), shows_evidence) {
            (true, _) => "No findings.".to_owned(),
            (false, true) => format!("Findings: {counts}."),
            (false, false) => format!("Findings: {counts}. --evidence shows what each rests on."),
        });
        self.add_findings(&mut document);
        self.analysis_rows.add_loops(&mut document);
        self.analysis_rows.add_energy(&mut document);
        self.model_rows.add_to(&mut document);
        self.add_metrics(&mut document);
        self.add_processes(&mut document, false);
        self.add_events(&mut document, usize::MAX);
        self.gpu.add_to(&mut document);
        self.cpu_rows.add_to(&mut document);
        document
    }

    /// Returns what a colleague needs of it, with the verdict first.
    pub(crate) fn page(&self) -> Document {
        let mut document = self.opening();
        document.add(self.verdict());
        document.warnings(&self.warnings);
        document.sentences(&self.remarks);
        self.add_findings(&mut document);
        self.analysis_rows.add_loops(&mut document);
        self.model_rows.add_to(&mut document);
        self.add_processes(&mut document, true);
        self.add_events(&mut document, NOTES_ON_A_PAGE);
        self.add_settings(&mut document);
        document
    }

    fn opening(&self) -> Document {
        let length = match self.duration_s {
            ..120.0 => format!("{:.1} s", self.duration_s),
            _ => length((self.duration_s * 1e9) as i64),
        };
        Document::new(format!("{}: {length}", self.board.title), self.range.clone())
    }

    fn verdict(&self) -> Block {
        let findings: Vec<_> = self.finding_blocks.iter().map(|block| &block.finding).collect();
        let counts = format!("This page has {}.", count_of(&findings));
        match self.finding_blocks.first().filter(|it| it.finding.is_problem()) {
            Some(first) => {
                let severity = first.finding.kind.severity;
                let beneath = format!("{}, {}. {} {counts}", severity.word(), first.when, first.finding.summary);
                Block::Verdict(severity.into(), first.finding.headline.clone(), beneath)
            }
            None if findings.iter().any(|it| it.is_problem()) => {
                Block::Verdict(Tone::Warning, findings[0].headline.clone(), counts)
            }
            None if !self.complete => {
                Block::Verdict(Tone::Warning, "No problem was found, but some data is missing".into(), counts)
            }
            None if self.gpu.programs.is_empty() => {
                let beneath = "No program was traced, so only memory, power and heat were looked at.";
                Block::Verdict(Tone::Good, "No problem was found".into(), beneath.into())
            }
            None => Block::Verdict(Tone::Good, "No problem was found".into(), counts),
        }
    }

    fn add_findings(&self, document: &mut Document) {
        self.finding_blocks.iter().for_each(|block| document.add(Block::Finding(block.clone().into())));
        if let omitted @ 1.. = self.analysis_rows.omitted_findings {
            document.sentence(format!("and {omitted} more of those kinds; --from and --to narrow the span"));
        }
    }

    fn add_metrics(&self, document: &mut Document) {
        let mut metrics: Vec<_> = self.metrics.iter().collect();
        metrics.sort_by_key(|(name, _)| natural_order(name));
        let rows = metrics.into_iter().map(|(name, row)| {
            let [min, mean, max] = [row.min, row.mean, row.max].map(|value| quantity(value, &row.unit));
            let mark = if self.estimates.contains(&name.as_str()) { "an estimate" } else { "" };
            [name.clone(), min, mean, max, grouped(row.count), mark.to_owned()]
        });
        if !self.metrics.is_empty() {
            document.heading("Metrics");
        }
        let [min, mean, max, count] = ["Min", "Mean", "Max", "Readings"].map(Column::figures);
        document.table([Column::names("Metric"), min, mean, max, count.optional(), Column::words("")], rows);

        let mut names_by_reason = BTreeMap::<_, Vec<_>>::new();
        self.unavailable
            .iter()
            .for_each(|(name, reason)| names_by_reason.entry(reason).or_default().push(name.as_str()));
        if !names_by_reason.is_empty() {
            document.heading("Unavailable");
        }
        names_by_reason.into_iter().for_each(|(reason, names)| document.facts([(&*names.join(", "), reason.clone())]));
    }

    fn add_processes(&self, document: &mut Document, has_chart: bool) {
        if self.processes.is_empty() {
            return;
        }
        document.heading("Memory by process");
        self.holders_chart.iter().filter(|_| has_chart).for_each(|chart| document.add(Block::Chart(chart.clone())));
        let columns = |name: &str| {
            let [pid, gpu, cpu, time] = ["PID", "Peak GPU memory", "Peak CPU memory", "GPU time"].map(Column::figures);
            [pid, gpu, cpu, time, Column::names(name)]
        };
        let cells = |pid: String, sizes: &Sizes, name: String| {
            let time = sizes.gpu_percent.map(|percent| format!("{percent:.1}%")).unwrap_or_default();
            [pid, size_or_dash(sizes.peak_gpu_bytes), size_or_dash(sizes.peak_cpu_bytes), time, name]
        };
        // The largest by either kind of memory are listed, since a leak on the CPU's side holds no GPU memory.
        let mut largest: Vec<_> = self.processes.iter().collect();
        let peak_bytes =
            |sizes: &Sizes| sizes.peak_gpu_bytes.unwrap_or(0).saturating_add(sizes.peak_cpu_bytes.unwrap_or(0));
        largest.sort_by_key(|row| std::cmp::Reverse(peak_bytes(&row.sizes)));
        let rows = largest.iter().take(PROCESSES_LISTED).map(|row| {
            let container = row.container.as_ref().map(|container| format!(" in {container}")).unwrap_or_default();
            let exited = if row.sizes.exited { ", exited" } else { "" };
            cells(row.pid.to_string(), &row.sizes, format!("{}{container}{exited}", row.name))
        });
        document.table(columns("Process"), rows);
        document.left_out(self.processes.len().saturating_sub(PROCESSES_LISTED), "smaller ones");
        if let Some(GpuTimeRow { seconds, load_percent, unattributed_percent, caveat, .. }) = &self.gpu_time {
            document.sentence(format!(
                "GPU time is an estimate over {seconds} s, in which {unattributed_percent:.1}% of a load of {load_percent:.1}% is unattributed. {}",
                caveat.unwrap_or_default()
            ));
        }
        let containers = self.containers.iter().take(PROCESSES_LISTED);
        document.table(columns("Container"), containers.map(|row| cells(String::new(), &row.sizes, row.name.clone())));
        document.left_out(self.containers.len().saturating_sub(PROCESSES_LISTED), "smaller ones");
    }

    fn add_events(&self, document: &mut Document, max_notes: usize) {
        let notable: Vec<_> = self.events.iter().filter(|row| row.is_notable).collect();
        let (earlier, last) = notable.split_at(notable.len().saturating_sub(EVENTS_LISTED));
        match (earlier.len(), last.len()) {
            (_, 0) => {}
            (0, _) => document.heading("Events"),
            (earlier, _) => document.heading(format!("Events, after {earlier} earlier ones that --json lists")),
        }
        document.facts(last.iter().map(|row| match row.detail.is_empty() {
            true => (row.when.as_str(), row.summary.clone()),
            false => (row.when.as_str(), format!("{} ({})", row.summary, row.detail)),
        }));
        if !self.notes.is_empty() {
            document.heading("Notes");
            document.facts(self.notes.iter().take(max_notes).map(|note| (note.when.as_str(), note.text.clone())));
            document.left_out(self.notes.len().saturating_sub(max_notes), "later ones");
        }
    }

    fn add_settings(&self, document: &mut Document) {
        let board = &self.board;
        let named = [
            ("Host name", &board.name),
            ("Model", &board.model),
            ("Module", &board.module),
            ("Chip", &board.soc),
            ("JetPack", &board.jetpack),
            ("L4T", &board.l4t),
            ("Power mode", &board.power_mode),
        ];
        let named = named.into_iter().filter_map(|(label, text)| Some((label, text.clone()?)));
        let measured = [
            ("RAM", metric::MEMORY_TOTAL),
            ("Swap", metric::SWAP_TOTAL),
            ("CPU cores online", metric::CPU_ONLINE),
            ("CPU clock, core 0", &metric::cpu_clock(0)),
            ("GPU clock", metric::GPU_CLOCK),
            ("Memory clock", metric::EMC_CLOCK),
            ("Fan drive", metric::FAN_PWM),
            ("Power", metric::POWER_TOTAL),
        ];
        let measured = measured.into_iter().filter_map(|(label, name)| {
            let row = self.metrics.get(name)?;
            let [least, most] = [row.min, row.max].map(|value| quantity(value, &row.unit));
            Some((label, if least == most { most } else { format!("{least} to {most}") }))
        });
        let traced = self.gpu.programs.iter().take(PROCESSES_LISTED).filter(|it| !it.modes.is_empty());
        let traced = traced.map(|it| ("Traced", format!("{}, in the mode {}", it.label, it.modes.join(", "))));
        document.heading("The board's settings");
        document.facts(named.chain(measured).chain(traced));
    }
}
