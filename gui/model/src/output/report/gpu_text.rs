//! The report's part on traced programs, as text.

use std::cmp::Reverse;
use std::fmt;

use tegralens_common::text::{duration_or_dash, length, printable, size_or_dash, wrapped};

use super::gpu_rows::{GpuReport, KindDetails, MemoryRow, ProgramRow, TuningRow, UntracedRow, WorkRow};
use super::wrap::{COLUMNS, paragraph};

const HOST_ROWS_IN_TEXT: usize = 20;

const TIME_HEADINGS: &str = "     Total     Calls      Mean       Min       Max";

/// Returns the cells that stand below [`TIME_HEADINGS`].
fn times(row: &WorkRow) -> String {
    let mark = if row.estimated { "~" } else { "" };
    let [total, mean, min, max] = [Some(row.total_ns), row.mean_ns, row.min_ns, row.max_ns].map(duration_or_dash);
    format!("{:>10}{:>10}{mean:>10}{min:>10}{max:>10}", format!("{mark}{total}"), format!("{mark}{}", row.count))
}

impl fmt::Display for GpuReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for program in &self.programs {
            let of_program = |row: &&WorkRow| row.program == program.index;
            let mut work: Vec<_> =
                self.kernels.iter().chain(&self.transfers).chain(&self.graphs).filter(of_program).collect();
            work.sort_by_key(|row| Reverse(row.total_ns));
            let untraced: Vec<_> = self.untraced.iter().filter(|row| row.program == program.index).collect();
            write_program(out, program, &untraced)?;
            write_work(out, &work)?;
            write_counters(out, &work)?;
            write_meanings(out, &work)?;
            write_host(out, "Call", &self.calls.iter().filter(of_program).collect::<Vec<_>>())?;
            write_host(out, "NVTX range", &self.ranges.iter().filter(of_program).collect::<Vec<_>>())?;
        }
        if let TuningRow { count: count @ 1.., total_ns, hidden } = self.tuning {
            let (fate, time) = (
                if hidden { "They are hidden." } else { "--hide-tuning leaves them out." },
                duration_or_dash(Some(total_ns)),
            );
            writeln!(out, "\n{count} kernels, which took {time}, are autotuning's own. {fate}")?;
        }
        let is_listed = |row: &UntracedRow| self.programs.binary_search_by_key(&row.program, |it| it.index).is_ok();
        for row in self.untraced.iter().filter(|row| !is_listed(row)) {
            writeln!(out, "\n{} is not traced: {}", row.label, printable(&row.reason))?;
        }
        if self.programs.is_empty() && self.untraced.is_empty() {
            writeln!(
                out,
                "\nNo kernels. To trace a program, start it on the board with `tegralens-agent run -- COMMAND`."
            )?;
        }
        Ok(())
    }
}

fn write_program(out: &mut fmt::Formatter<'_>, program: &ProgramRow, untraced: &[&UntracedRow]) -> fmt::Result {
    let modes =
        if program.modes.is_empty() { String::new() } else { format!(", traced as {}", program.modes.join(", ")) };
    writeln!(out, "\nGPU activity of {}{modes}", program.label)?;
    for row in untraced {
        let when = match &row.spans[..] {
            [] => String::new(),
            [only] => format!(", from {:.1} s on", only.from_s),
            [first, ..] => format!(", in {} spans from {:.1} s on", row.spans.len(), first.from_s),
        };
        paragraph(
            out,
            "  ",
            &format!("Not traced for {}{when}: {}.", length((row.duration_s * 1e9) as i64), row.reason),
        )?;
    }
    program.notes.iter().try_for_each(|note| paragraph(out, "  ", note))?;
    if program.estimated {
        paragraph(out, "  ", "Its kernels were sampled: the busy time, and the figures with a ~, are estimates.")?;
    }
    match program.gpu_busy_percent {
        Some(percent) => {
            let load =
                program.board_gpu_load_percent.map(|load| format!(" The board's GPU load was {load:.1}% meanwhile."));
            let [busy, span] = [program.gpu_busy_ns, program.gpu_traced_ns].map(duration_or_dash);
            paragraph(
                out,
                "  ",
                &format!("It kept the GPU busy for {busy} of {span}, or {percent:.1}%.{}", load.unwrap_or_default()),
            )?;
        }
        None if program.modes.iter().all(|mode| ["off", "memory"].contains(mode)) => {
            paragraph(
                out,
                "  ",
                "No kernels: this mode does not record them. `tegralens trace BOARD kernels` switches it.",
            )?;
        }
        None => paragraph(out, "  ", "No kernels: none ended on the GPU while it was traced.")?,
    }
    program.stacks.iter().try_for_each(|stack| paragraph(out, "  ", &stack.summary))?;
    program.cuda_memory.iter().try_for_each(|memory| write_memory(out, memory))
}

fn write_memory(out: &mut fmt::Formatter<'_>, memory: &MemoryRow) -> fmt::Result {
    let size = |bytes| size_or_dash(Some(bytes));
    let partial = if memory.partial { " It may hold more: not all of its allocations were seen." } else { "" };
    let failed = match memory.failed {
        0 => String::new(),
        1 => " One allocation failed; see the events.".to_owned(),
        count => format!(" {count} allocations failed; see the events."),
    };
    paragraph(
        out,
        "  ",
        &format!(
            "Allocated memory: {} at the end, {} at its peak.{partial}{failed}",
            size(memory.bytes),
            size(memory.peak_bytes)
        ),
    )?;
    if !memory.kinds.is_empty() {
        writeln!(out, "\n{:>12}{:>12}{:>13}{:>10}  Kind", "At the end", "Peak", "Allocations", "Frees")?;
    }
    memory.kinds.iter().try_for_each(|(kind, row)| {
        writeln!(
            out,
            "{:>12}{:>12}{:>13}{:>10}  {kind}",
            size(row.bytes),
            size(row.peak_bytes),
            row.allocations,
            row.frees
        )
    })
}

fn write_counters(out: &mut fmt::Formatter<'_>, rows: &[&WorkRow]) -> fmt::Result {
    let counted = rows.iter().filter_map(|row| Some((row, row.counters.as_ref()?)));
    let (enough, too_few): (Vec<_>, Vec<_>) = counted.partition(|(_, counters)| !counters.means.is_empty());
    if enough.len() + too_few.len() > 0 {
        writeln!(out, "\nThe whole GPU's counters, in the samples that lie wholly inside each one's calls")?;
    }
    for (row, counters) in enough {
        let name = if let KindDetails::Kernel { short_name, .. } = &row.details { short_name } else { &row.name };
        writeln!(out, "  {}, {} samples", printable(name), counters.samples)?;
        paragraph(out, "    ", &counters.phrases.join(", "))?;
    }
    match too_few.len() {
        0 => Ok(()),
        names => writeln!(out, "  The calls of {names} of the names are too short or too few to hold enough samples."),
    }
}

fn write_work(out: &mut fmt::Formatter<'_>, rows: &[&WorkRow]) -> fmt::Result {
    let cells = rows.iter().map(|row| match &row.details {
        KindDetails::Kernel { short_name, class, occupancy, .. } => {
            let occupancy = occupancy.map(|it| format!("{:>4} {}", it.figure(), it.limit_name())).unwrap_or_default();
            (occupancy, *class, printable(short_name))
        }
        _ => (String::new(), "", printable(&row.name)),
    });
    let cells: Vec<_> = cells.collect();
    let Some(width) = cells.iter().map(|(.., short)| short.chars().count()).max() else { return Ok(()) };
    writeln!(
        out,
        "\n  Share{TIME_HEADINGS}  {:<18}  {:<6}  {:<width$}  Full name",
        "Occupancy, limit", "Class", "Name"
    )?;
    for (row, (occupancy, class, short)) in rows.iter().zip(&cells) {
        let full = Some(printable(&row.name)).filter(|full| full != short).unwrap_or_default();
        let share = row.share_percent.unwrap_or_default();
        let line = format!("{share:>6.2}%{}  {occupancy:<18}  {class:<6}  {short:<width$}  {full}", times(row));
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Explains each purpose once, in the order of the table.
fn write_meanings(out: &mut fmt::Formatter<'_>, rows: &[&WorkRow]) -> fmt::Result {
    let mut names_by_meaning: Vec<(_, Vec<String>)> = Vec::new();
    for row in rows {
        let KindDetails::Kernel { short_name, owner: Some(owner), purpose: Some(purpose), .. } = &row.details else {
            continue;
        };
        let name = printable(short_name);
        match names_by_meaning.iter_mut().find(|(meaning, _)| *meaning == (owner, purpose)) {
            Some((_, names)) if names.contains(&name) => {}
            Some((_, names)) => names.push(name),
            None => names_by_meaning.push(((owner, purpose), vec![name])),
        }
    }
    if !names_by_meaning.is_empty() {
        writeln!(out)?;
    }
    names_by_meaning.iter().try_for_each(|((owner, purpose), names)| {
        writeln!(out, "{}", wrapped("  ", names.iter().map(String::as_str), ", ", COLUMNS))?;
        paragraph(out, "    ", &format!("{owner}: {purpose}."))
    })
}

fn write_host(out: &mut fmt::Formatter<'_>, title: &str, rows: &[&WorkRow]) -> fmt::Result {
    if !rows.is_empty() {
        writeln!(out, "\n{:7}{TIME_HEADINGS}{:>10}{:>10}  {title}", "", "Launched", "GPU time")?;
    }
    for row in rows.iter().take(HOST_ROWS_IN_TEXT) {
        let KindDetails::Host { gpu_count, gpu_ns } = row.details else { continue };
        let launched = gpu_count.map_or_else(|| "-".to_owned(), |count| count.to_string());
        writeln!(
            out,
            "{:7}{}{launched:>10}{:>10}  {}",
            "",
            times(row),
            duration_or_dash(gpu_ns),
            printable(&row.name)
        )?;
    }
    match rows.len().saturating_sub(HOST_ROWS_IN_TEXT) {
        0 => Ok(()),
        others => writeln!(out, "and {others} shorter ones, which --json lists"),
    }
}
