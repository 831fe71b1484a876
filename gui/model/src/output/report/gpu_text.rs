//! The report's part on traced programs, for people.

use std::cmp::Reverse;

use tegralens_common::text::{duration_or_dash, length, size_or_dash};

use super::gpu_rows::{GpuReport, KindDetails, MemoryRow, ProgramRow, TuningRow, UntracedRow, WorkRow};
use crate::output::document::{Column, Document};

const HOST_ROWS_IN_TEXT: usize = 20;

fn time_columns() -> [Column; 5] {
    let [total, calls, mean, min, max] = ["Total", "Calls", "Mean", "Min", "Max"].map(Column::figures);
    [total, calls, mean, min.minor(), max.optional()]
}

/// Returns the cells that stand below [`time_columns`].
fn times(row: &WorkRow) -> [String; 5] {
    let mark = if row.estimated { "~" } else { "" };
    let [total, mean, min, max] = [Some(row.total_ns), row.mean_ns, row.min_ns, row.max_ns].map(duration_or_dash);
    [format!("{mark}{total}"), format!("{mark}{}", row.count), mean, min, max]
}

fn short_name(row: &WorkRow) -> &str {
    if let KindDetails::Kernel { short_name, .. } = &row.details { short_name } else { &row.name }
}

impl GpuReport {
    pub(super) fn add_to(&self, document: &mut Document) {
        for program in &self.programs {
            let of_program = |row: &&WorkRow| row.program == program.index;
            let mut work: Vec<_> =
                self.kernels.iter().chain(&self.transfers).chain(&self.graphs).filter(of_program).collect();
            work.sort_by_key(|row| Reverse(row.total_ns));
            let untraced: Vec<_> = self.untraced.iter().filter(|row| row.program == program.index).collect();
            add_program(document, program, &untraced);
            add_work(document, &work);
            add_host(document, "Call", &self.calls.iter().filter(of_program).collect::<Vec<_>>());
            add_host(document, "NVTX range", &self.ranges.iter().filter(of_program).collect::<Vec<_>>());
            add_counters(document, &work);
            add_meanings(document, &work);
        }
        if let TuningRow { count: count @ 1.., total_ns, hidden } = self.tuning {
            let fate = if hidden { "They are hidden." } else { "--hide-tuning leaves them out." };
            document.heading(format!(
                "{count} kernels, which took {}, are autotuning's own. {fate}",
                duration_or_dash(Some(total_ns))
            ));
        }
        let is_listed = |row: &UntracedRow| self.programs.binary_search_by_key(&row.program, |it| it.index).is_ok();
        for row in self.untraced.iter().filter(|row| !is_listed(row)) {
            document.heading(format!("{} is not traced: {}", row.label, row.reason));
        }
        if self.programs.is_empty() && self.untraced.is_empty() {
            document.heading(
                "No kernels. To trace a program, start it on the board with `tegralens-agent run -- COMMAND`.",
            );
        }
    }
}

fn add_program(document: &mut Document, program: &ProgramRow, untraced: &[&UntracedRow]) {
    let modes =
        if program.modes.is_empty() { String::new() } else { format!(", traced as {}", program.modes.join(", ")) };
    document.heading(format!("GPU activity of {}{modes}", program.label));
    for row in untraced {
        let when = match &row.spans[..] {
            [] => String::new(),
            [only] => format!(", from {} on", only.when),
            [first, ..] => format!(", in {} spans from {} on", row.spans.len(), first.when),
        };
        document.sentence(format!("Not traced for {}{when}: {}.", length((row.duration_s * 1e9) as i64), row.reason));
    }
    document.sentences(&program.notes);
    if program.estimated {
        document.sentence("Its kernels were sampled: the busy time, and the figures with a ~, are estimates.");
    }
    document.sentence(match program.gpu_busy_percent {
        Some(percent) => {
            let load =
                program.board_gpu_load_percent.map(|load| format!(" The board's GPU load was {load:.1}% meanwhile."));
            let [busy, span] = [program.gpu_busy_ns, program.gpu_traced_ns].map(duration_or_dash);
            format!("It kept the GPU busy for {busy} of {span}, or {percent:.1}%.{}", load.unwrap_or_default())
        }
        None if program.modes.iter().all(|mode| ["off", "memory"].contains(mode)) => {
            "No kernels: this mode does not record them. `tegralens trace BOARD kernels` switches it.".to_owned()
        }
        None => "No kernels: none ended on the GPU while it was traced.".to_owned(),
    });
    program.stacks.iter().for_each(|stack| document.sentence(&stack.summary));
    program.cuda_memory.iter().for_each(|memory| add_memory(document, memory));
}

fn add_memory(document: &mut Document, memory: &MemoryRow) {
    let size = |bytes| size_or_dash(Some(bytes));
    let partial = if memory.partial { " It may hold more: not all of its allocations were seen." } else { "" };
    let failed = match memory.failed {
        0 => String::new(),
        1 => " One allocation failed; see the events.".to_owned(),
        count => format!(" {count} allocations failed; see the events."),
    };
    document.sentence(format!(
        "Allocated memory: {} at the end, {} at its peak.{partial}{failed}",
        size(memory.bytes),
        size(memory.peak_bytes)
    ));
    let [end, peak, allocations, frees] = ["At the end", "Peak", "Allocations", "Frees"].map(Column::figures);
    let rows = memory.kinds.iter().map(|(kind, row)| {
        [size(row.bytes), size(row.peak_bytes), row.allocations.to_string(), row.frees.to_string(), (*kind).to_owned()]
    });
    document.table([end, peak, allocations, frees, Column::words("Kind")], rows);
}

fn add_counters(document: &mut Document, rows: &[&WorkRow]) {
    let counted = rows.iter().filter_map(|row| Some((row, row.counters.as_ref()?)));
    let (enough, too_few): (Vec<_>, Vec<_>) = counted.partition(|(_, counters)| !counters.means.is_empty());
    if enough.len() + too_few.len() > 0 {
        document.heading("The whole GPU's counters, in the samples that lie wholly inside each one's calls");
    }
    for (row, counters) in enough {
        document.facts([(&*format!("{}, {} samples", short_name(row), counters.samples), counters.phrases.join(", "))]);
    }
    if let names @ 1.. = too_few.len() {
        document
            .sentence(format!("The calls of {names} of the names are too short or too few to hold enough samples."));
    }
}

fn add_work(document: &mut Document, rows: &[&WorkRow]) {
    let cells = rows.iter().map(|row| {
        let (occupancy, class) = match &row.details {
            KindDetails::Kernel { class, occupancy, .. } => {
                (occupancy.map(|it| format!("{:>4} {}", it.figure(), it.limit_name())).unwrap_or_default(), *class)
            }
            _ => (String::new(), ""),
        };
        let ([total, calls, mean, min, max], share) =
            (times(row), format!("{:.2}%", row.share_percent.unwrap_or_default()));
        [
            share,
            total,
            calls,
            mean,
            min,
            max,
            occupancy.trim_end().to_owned(),
            class.to_owned(),
            short_name(row).to_owned(),
        ]
    });
    let [total, calls, mean, min, max] = time_columns();
    let [occupancy, class] = ["Occupancy, limit", "Class"].map(|title| Column::words(title).optional());
    document.table(
        [Column::figures("Share"), total, calls, mean, min, max, occupancy, class, Column::names("Name")],
        cells,
    );
}

/// Explains each purpose once, in the order of the table.
fn add_meanings(document: &mut Document, rows: &[&WorkRow]) {
    let mut names_by_meaning: Vec<(_, Vec<&str>)> = Vec::new();
    for row in rows {
        let KindDetails::Kernel { short_name, owner: Some(owner), purpose: Some(purpose), .. } = &row.details else {
            continue;
        };
        match names_by_meaning.iter_mut().find(|(meaning, _)| *meaning == (owner, purpose)) {
            Some((_, names)) if names.contains(&short_name.as_str()) => {}
            Some((_, names)) => names.push(short_name),
            None => names_by_meaning.push(((owner, purpose), vec![short_name])),
        }
    }
    if !names_by_meaning.is_empty() {
        document.heading("What those kernels do");
    }
    for ((owner, purpose), names) in names_by_meaning {
        document.facts([(&*names.join(", "), format!("{owner}, {purpose}."))]);
    }
}

fn add_host(document: &mut Document, title: &str, rows: &[&WorkRow]) {
    let cells = rows.iter().take(HOST_ROWS_IN_TEXT).filter_map(|row| {
        let KindDetails::Host { gpu_count, gpu_ns } = row.details else { return None };
        let ([total, calls, mean, min, max], launched) =
            (times(row), gpu_count.map_or("-".to_owned(), |it| it.to_string()));
        Some([total, calls, mean, min, max, launched, duration_or_dash(gpu_ns), row.name.clone()])
    });
    let ([total, calls, mean, min, max], [launched, on_gpu]) =
        (time_columns(), ["Launched", "GPU time"].map(Column::figures));
    document.table([total, calls, mean, min, max, launched, on_gpu, Column::names(title)], cells);
    document.left_out(rows.len().saturating_sub(HOST_ROWS_IN_TEXT), "shorter ones");
}
