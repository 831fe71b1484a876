//! A comparison and a check in words, the same in the terminal and in the window.

use std::fmt;

use tegralens_common::text::{duration, printable, wrapped};
use tegralens_protocol::metric::COUNT;

use super::{Change, Check, Comparison, KernelChange, Outcome, Verdict, figures};

/// A CI log has room for this many of the kernels that changed.
const KERNELS_IN_TEXT: usize = 10;
const COLUMNS: usize = 100;

fn sentences(out: &mut fmt::Formatter<'_>, lead: &str, all: &[String]) -> fmt::Result {
    all.iter().try_for_each(|text| writeln!(out, "{}", wrapped(lead, text.split(' '), " ", COLUMNS).trim_end()))
}

fn or_dash(value: Option<f64>, text: impl Fn(f64) -> String) -> String {
    value.map_or_else(|| "-".to_owned(), text)
}

fn signed(percent: f64) -> String {
    format!("{:+.1}%", if percent.abs() < 0.05 { 0.0 } else { percent })
}

impl Change {
    /// Returns the cells of its row: before, after, the change, the noise and the verdict.
    pub fn cells(&self) -> [String; 5] {
        let text = |value: f64| figures::text(value, self.unit);
        let verdict = match self.verdict {
            None | Some(Verdict::Same) => "",
            Some(Verdict::Better) => "better",
            Some(Verdict::Worse) => "worse",
            Some(Verdict::Regression) => "REGRESSION",
            Some(Verdict::TooNoisy) => "too noisy",
        };
        let noise = self.as_percent(self.noise_percent).map(|percent| format!("{percent:.1}%"));
        let noise = noise.unwrap_or_else(|| or_dash(self.noise.map(|noise| (noise * 10.0).round() / 10.0), text));
        [or_dash(self.before, text), or_dash(self.after, text), self.change(), noise, verdict.into()]
    }

    /// A count, and what grew from next to nothing, reads better in its own unit.
    fn as_percent(&self, percent: Option<f64>) -> Option<f64> {
        percent.filter(|percent| self.unit != COUNT && percent.abs() < 1000.0)
    }

    fn change(&self) -> String {
        let difference = self.before.zip(self.after).map(|(before, after)| after - before);
        let in_unit = |it: f64| format!("{}{}", if it < 0.0 { "-" } else { "+" }, figures::text(it.abs(), self.unit));
        self.as_percent(self.change_percent).map_or_else(|| or_dash(difference, in_unit), signed)
    }
}

impl KernelChange {
    /// Returns the cells of its row: the time before and after, the change, and the calls.
    pub fn cells(&self) -> [String; 4] {
        let calls = |count| {
            or_dash(count, |count| format!("{count:.*}", if count >= 100.0 || count.fract() == 0.0 { 0 } else { 2 }))
        };
        let change = if self.status == "both" { or_dash(self.change_percent, signed) } else { self.status.to_owned() };
        let [before, after] = [self.before_count, self.after_count].map(calls);
        let calls = if before == after { before } else { format!("{before} → {after}") };
        [or_dash(self.before_ns, duration), or_dash(self.after_ns, duration), change, calls]
    }
}

impl Comparison {
    /// Returns the changes of each loop and program, and of the board.
    pub fn sections(&self) -> impl Iterator<Item = &[Change]> {
        self.changes.chunk_by(|one, next| one.subject == next.subject)
    }

    /// Lists the kernels or the layers that changed. `name` gives what each is called.
    fn write_changed(
        &self,
        out: &mut fmt::Formatter<'_>,
        title: &str,
        all: &[KernelChange],
        name: fn(&KernelChange) -> &str,
    ) -> fmt::Result {
        let all_ns: f64 = self.kernels.iter().filter_map(|kernel| kernel.before_ns).sum();
        let changed = all.iter().filter(|kernel| kernel.added_ns().abs() >= all_ns / 500.0);
        let shown: Vec<_> = changed.take(KERNELS_IN_TEXT).collect();
        let Some(subject) = self.kernels_of.as_ref().filter(|_| !shown.is_empty()) else { return Ok(()) };
        let [before, after, change, calls] = ["Before", "After", "Change", "Calls"];
        writeln!(out, "\n{before:>10}{after:>10}{change:>10}{calls:>16}  {title} of {subject}, per {}", self.per)?;
        for kernel in &shown {
            let [before, after, change, calls] = kernel.cells();
            writeln!(out, "{before:>10}{after:>10}{change:>10}{calls:>16}  {}", printable(name(kernel)))?;
        }
        match all.len() - shown.len() {
            0 => Ok(()),
            others => writeln!(out, "and {others} that changed less, which --json lists"),
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        sentences(out, "Warning: ", &self.warnings)?;
        writeln!(out, "{:<24}{:>12}{:>12}{:>12}{:>11}", "", "Before", "After", "Change", "Noise")?;
        for section in self.sections() {
            writeln!(out, "{}", section[0].subject)?;
            for change in section {
                let [before, after, percent, noise, verdict] = change.cells();
                let title =
                    format!("{}{}", change.title, if change.gated && self.outcome.is_some() { " *" } else { "" });
                writeln!(
                    out,
                    "{}",
                    format!("  {title:<22}{before:>12}{after:>12}{percent:>12}{noise:>11}  {verdict}").trim_end()
                )?;
            }
        }
        self.write_changed(out, "Layers", &self.layers, |layer| &layer.name)?;
        self.write_changed(out, "Kernels", &self.kernels, |kernel| &kernel.short_name)?;
        if self.outcome.is_some() || !self.doubts.is_empty() {
            writeln!(out)?;
        }
        let limit = self.fail_over_percent.unwrap_or_default();
        match self.outcome {
            None => sentences(out, "Warning: ", &self.doubts),
            Some(Outcome::CannotJudge) => sentences(out, "Cannot judge: ", &self.doubts),
            Some(Outcome::Passed) => {
                writeln!(out, "Passed: no figure with a * is worse by more than {limit}% and its noise.")
            }
            Some(Outcome::Failed) => {
                writeln!(out, "Failed, worse by more than {limit}% and the noise:")?;
                let mut failed = self.changes.iter().filter(|change| change.verdict == Some(Verdict::Regression));
                failed.try_for_each(|it| writeln!(out, "  {}: {} {}", it.subject, it.title, it.change()))
            }
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:<22}{:>16}{:>12}  {:<9}Of", "", "Budget", "Found", "")?;
        for row in &self.checks {
            let text = |value: f64| figures::text(value, row.unit);
            let budget =
                if row.bound == "forbid" { "none".to_owned() } else { format!("{} {}", row.bound, text(row.limit)) };
            let outcome = match row.outcome {
                Outcome::Passed => "ok",
                Outcome::Failed => "FAILED",
                Outcome::CannotJudge => "unknown",
            };
            let (name, found, subject) = (row.name, or_dash(row.value, text), &row.subject);
            writeln!(out, "{}", format!("{name:<22}{budget:>16}{found:>12}  {outcome:<9}{subject}").trim_end())?;
            sentences(out, "  ", &row.findings[..row.findings.len().min(3)])?;
        }
        writeln!(out)?;
        let failed = self.checks.iter().filter(|row| row.outcome == Outcome::Failed).count();
        match self.outcome {
            Outcome::Passed => writeln!(out, "Passed."),
            Outcome::Failed => sentences(out, "Warning: ", &self.doubts).and(writeln!(
                out,
                "Failed: {failed} of {}.",
                self.checks.len()
            )),
            Outcome::CannotJudge => sentences(out, "Cannot judge: ", &self.doubts),
        }
    }
}
