//! `status` as text, for a terminal of 100 columns.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use tegralens_common::memory_text;
use tegralens_common::text::{natural_order, printable, quantity, size_or_dash, unavailable_section, wrapped};
use tegralens_protocol::GapCause;
use tegralens_protocol::metric::{self, BYTES, BYTES_PER_SECOND, Band, CELSIUS, HERTZ, PERCENT, RPM, WATTS};

use super::{GpuTimeStatus, ProcessStatus, Status, UsageStatus};

const COLUMNS: usize = 100;
const PROCESSES: usize = 10;
const EXITED: usize = 3;
const EVENTS: usize = 5;

impl fmt::Display for Status {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.board.title())?;
        self.write_ledger(out)?;
        self.write_answers(out)?;
        self.write_holders(out)?;
        self.write_history(out)?;
        self.write_sensors(out)?;

        // What is asleep or absent is no problem, and shows above.
        let is_problem = |name: &str| matches!(self.gap(name), Some((GapCause::NeedsRoot | GapCause::Failed, _)));
        let problems = self.unavailable.iter().filter(|(name, _)| {
            is_problem(name) || [metric::GPU_HOLDERS, metric::KERNEL_LOG_LOST].contains(&name.as_str())
        });
        let problems: BTreeMap<_, _> = problems.map(|(name, reason)| (name.clone(), reason.clone())).collect();
        write!(out, "{}", unavailable_section(&problems))
    }
}

impl Status {
    fn value(&self, name: &str) -> Option<f64> {
        self.metrics.get(name).copied()
    }

    fn shown(&self, name: &str, unit: &str) -> Option<String> {
        self.value(name).map(|value| quantity(value, unit))
    }

    /// What stands between `prefix` and `suffix` in the names of metrics, with or without a value.
    fn parts(&self, prefix: &str, suffix: &str) -> Vec<&str> {
        let names = self.metrics.keys().chain(self.unavailable.keys());
        let mut parts: Vec<_> = names.filter_map(|name| name.strip_prefix(prefix)?.strip_suffix(suffix)).collect();
        parts.sort_by_key(|part| natural_order(part));
        parts
    }

    fn is_asleep(&self, name: &str) -> bool {
        matches!(self.gap(name), Some((GapCause::Asleep, _)))
    }

    fn write_ledger(&self, out: &mut Formatter<'_>) -> fmt::Result {
        const BAR_COLUMNS: f64 = 12.0;
        let Some(total) = self.value(metric::MEMORY_TOTAL) else { return Ok(()) };
        writeln!(out, "\nMemory: {} in all", quantity(total, BYTES))?;
        for band in Band::ALL {
            let (name, (title, meaning)) = (band.metric_name(), memory_text::band(band));
            let Some(bytes) = self.value(name) else {
                let cause = self.gap(name).map_or_else(|| "not read yet".to_owned(), |(cause, _)| cause.to_string());
                writeln!(out, "  {title:<12}{:>9}  {:12}  {cause}", "-", "")?;
                continue;
            };
            let bar = "█".repeat((BAR_COLUMNS * bytes / total.max(1.0)).round().clamp(0.0, BAR_COLUMNS) as usize);
            let meaning =
                self.explanations.get(name).filter(|_| band == Band::Unexplained).map_or(meaning, String::as_str);
            writeln!(out, "  {title:<12}{:>9}  {bar:·<12}  {meaning}", quantity(bytes, BYTES))?;
        }
        Ok(())
    }

    fn write_answers(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out)?;
        for answer in memory_text::answers(|name| self.value(name)) {
            let figure = match (answer.bytes, self.gap(answer.metric)) {
                (None, Some((GapCause::NotOnBoard, _)) | None) => continue,
                (None, Some((cause, _))) => format!("unknown: {cause}"),
                // The figure is in MiB, as tegrastats prints it.
                (Some(bytes), _) => format!("{:.0} MiB", (bytes / f64::from(1 << 20)).floor()),
            };
            writeln!(out, "  {:<26}{figure:>10}{}", answer.title, if answer.is_estimate { " (estimate)" } else { "" })?;
            writeln!(out, "{}", wrapped("      ", answer.why.split(' '), " ", COLUMNS))?;
        }
        writeln!(out)?;
        memory_text::memory_details(|name| self.value(name))
            .iter()
            .try_for_each(|(label, text)| writeln!(out, "  {label:<20}{text}"))
    }

    fn write_holders(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let figures = |usage: &UsageStatus| {
            let [gpu, cpu, mapped] = [usage.gpu_bytes, usage.cpu_bytes, usage.mapped_bytes].map(size_or_dash);
            let load = usage.cpu_percent.map_or_else(|| "-".to_owned(), |percent| format!("{percent:.0}%"));
            let gpu_time = usage.gpu_percent.map(|percent| format!("{percent:>5.0}%")).unwrap_or_default();
            format!("{gpu:>12}{cpu:>12}{mapped:>14}{load:>6}{gpu_time}")
        };
        let gpu_time = if self.gpu_time.is_some() { "   GPU" } else { "" };
        let headings = format!("{:>12}{:>12}{:>14}{:>6}{gpu_time}", "GPU memory", "CPU memory", "Mapped files", "CPU");
        writeln!(out, "\n{headings}{:>9}  {:<10}Process", "PID", "User")?;
        for process in self.processes.iter().take(PROCESSES) {
            let user = shortened(process.user.as_deref().unwrap_or("-"), 9);
            writeln!(out, "{}{:>9}  {user:<10}{}", figures(&process.usage), process.pid, label(process))?;
            if let Some(command) = process.command.as_ref().filter(|_| process.usage.gpu_bytes > Some(0)) {
                writeln!(out, "{:6}{}", "", shortened(command, COLUMNS - 6))?;
            }
        }
        if self.processes.len() > PROCESSES {
            writeln!(out, "  and {} smaller ones, which --json lists", self.processes.len() - PROCESSES)?;
        }
        if let Some(GpuTimeStatus { seconds, load_percent, unattributed_percent, .. }) = &self.gpu_time {
            let rest = format!("{unattributed_percent:.0}% of its load of {load_percent:.0}% is unattributed");
            writeln!(out, "  GPU is an estimate for the last {seconds} s; {rest}")?;
        }
        if !self.containers.is_empty() {
            writeln!(out, "\n{headings}  Container")?;
        }
        self.containers
            .iter()
            .try_for_each(|container| writeln!(out, "{}  {}", figures(&container.usage), printable(&container.name)))
    }

    fn write_history(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut exited: Vec<_> = self.exited.iter().collect();
        exited.sort_by_key(|exited| Reverse((exited.process.peak_gpu_bytes, exited.process.peak_cpu_bytes)));
        if !exited.is_empty() {
            writeln!(out, "\n{:>12}{:>12}{:>20}{:>9}  Process", "Peak GPU", "Peak CPU", "Exited", "PID")?;
        }
        for exited in exited.into_iter().take(EXITED) {
            let [gpu, cpu] = [exited.process.peak_gpu_bytes, exited.process.peak_cpu_bytes].map(size_or_dash);
            writeln!(
                out,
                "{gpu:>12}{cpu:>12}{:>20}{:>9}  {}",
                ago(exited.age_s),
                exited.process.pid,
                label(&exited.process)
            )?;
        }
        if !self.events.is_empty() {
            writeln!(out, "\nEvents")?;
        }
        for event in &self.events[self.events.len().saturating_sub(EVENTS)..] {
            let lead = format!("{:>12}  ", ago(event.age_s));
            writeln!(out, "{}", wrapped(&lead, printable(&event.summary).split(' '), " ", COLUMNS))?;
            writeln!(out, "{:14}{}", "", shortened(&event.detail, COLUMNS - 14))?;
        }
        Ok(())
    }

    /// `12.5% at 918 MHz`, or as much of it as is known.
    fn activity(&self, load: &str, clock: &str) -> Option<String> {
        let known: Vec<_> = [self.shown(load, PERCENT), self.shown(clock, HERTZ)].into_iter().flatten().collect();
        match known.is_empty() {
            true => (self.is_asleep(load) || self.is_asleep(clock)).then(|| "off".to_owned()),
            false => Some(known.join(" at ").replace(".0%", "%")),
        }
    }

    fn write_sensors(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let labelled = |label: &str, text: Option<String>| Some(format!("{label} {}", text?));
        let mut cores = [self.parts("cpu.", ".load"), self.parts("cpu.", ".clock")].concat();
        cores.sort_by_key(|core| natural_order(core));
        cores.dedup();
        let cores = cores.into_iter().map(|core| {
            labelled(&format!("{core}:"), self.activity(&format!("cpu.{core}.load"), &format!("cpu.{core}.clock")))
        });
        let emc = match self.value(metric::EMC_LOAD_ESTIMATE) {
            Some(_) => labelled("an estimated", self.activity(metric::EMC_LOAD_ESTIMATE, metric::EMC_CLOCK)),
            None => self.activity(metric::EMC_LOAD, metric::EMC_CLOCK),
        };
        let engines = self.parts("engine.", ".clock").into_iter();
        let engines = engines.map(|name| {
            labelled(&name.to_uppercase(), self.activity(&metric::engine_load(name), &metric::engine_clock(name)))
        });
        let rails = self.parts("power.", "").into_iter().filter(|rail| *rail != "total");
        let rails = rails.map(|rail| labelled(rail, self.shown(&metric::power(rail), WATTS)));
        let mut zones_by_limit = BTreeMap::<_, Vec<_>>::new();
        for zone in self.parts("throttle_point.", "") {
            zones_by_limit.entry(self.shown(&metric::throttle_point(zone), CELSIUS)).or_default().push(zone);
        }
        let limits =
            zones_by_limit.into_iter().map(|(limit, zones)| Some(format!("{} for {}", limit?, zones.join(" "))));
        let zones = self.parts("temperature.", "").into_iter();
        let zones = zones.map(|zone| labelled(zone, self.shown(&metric::temperature(zone), CELSIUS)));
        let count = |label: &str, name| {
            self.value(name)
                .map(|count| if count > 0.0 { format!("{label}: YES ({count})") } else { format!("{label}: no") })
        };
        let rate = |label, name| labelled(label, self.shown(name, BYTES_PER_SECOND));

        let rows: [(&str, Vec<Option<String>>); 11] = [
            (
                "GPU",
                vec![
                    self.activity(metric::GPU_LOAD, metric::GPU_CLOCK),
                    labelled("memory", self.shown(metric::GPU_MEMORY, BYTES)),
                ],
            ),
            ("CPU", [labelled("all cores", self.shown(metric::CPU_LOAD, PERCENT))].into_iter().chain(cores).collect()),
            ("EMC", vec![emc]),
            ("Engines", engines.collect()),
            ("Power", [labelled("total", self.shown(metric::POWER_TOTAL, WATTS))].into_iter().chain(rails).collect()),
            ("Heat", zones.collect()),
            ("Limits", limits.collect()),
            (
                "Throttled",
                vec![count("for heat", metric::THROTTLE_ACTIVE), count("for current", metric::OVER_CURRENT_COUNT)],
            ),
            (
                "Fan",
                vec![self.shown(metric::FAN_RPM, RPM), labelled("driven at", self.shown(metric::FAN_PWM, PERCENT))],
            ),
            ("Disk", vec![rate("read", metric::DISK_READ), rate("write", metric::DISK_WRITE)]),
            ("Network", vec![rate("receive", metric::NETWORK_RECEIVE), rate("send", metric::NETWORK_SEND)]),
        ];
        writeln!(out)?;
        for (title, items) in rows {
            let items: Vec<_> = items.iter().flatten().map(|item| printable(item)).collect();
            if !items.is_empty() {
                writeln!(out, "{}", wrapped(&format!("{title:<11}"), items.iter().map(String::as_str), ", ", COLUMNS))?;
            }
        }
        Ok(())
    }
}

fn label(process: &ProcessStatus) -> String {
    let node = process.ros_node.as_ref().map(|node| format!(" {node}")).unwrap_or_default();
    let container = process.container.as_ref().map(|container| format!(" in {container}")).unwrap_or_default();
    printable(&format!("{}{node}{container}", process.name))
}

fn shortened(text: &str, columns: usize) -> String {
    let text = printable(text);
    if text.chars().count() > columns { text.chars().take(columns - 1).chain(['…']).collect() } else { text }
}

fn ago(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds => format!("{} h ago", seconds / 3600),
    }
}
