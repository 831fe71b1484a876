//! A comparison in words, the same in the terminal and in the window.

use std::fmt;

use tegralens_common::text::{duration, printable, quantity};
use tegralens_protocol::metric::HERTZ;

use super::{Change, Comparison, KernelChange, Verdict};

/// New and vanished kernels are listed beyond this limit, up to as many again.
const KERNELS_IN_TEXT: usize = 20;

fn or_dash(value: Option<f64>, text: impl Fn(f64) -> String) -> String {
    value.map_or_else(|| "-".to_owned(), text)
}

fn signed(percent: f64) -> String {
    format!("{percent:+.1}%")
}

impl Change {
    /// Returns the cells of its row: before, after, the change, the noise and the verdict.
    pub fn cells(&self) -> [String; 5] {
        let text = |value: f64| if self.unit == HERTZ { format!("{value:.1} /s") } else { quantity(value, self.unit) };
        let verdict = match self.verdict {
            None | Some(Verdict::Same) => "",
            Some(Verdict::Better) => "better",
            Some(Verdict::Worse) => "worse",
            Some(Verdict::Regression) => "REGRESSION",
        };
        let noise = or_dash(self.noise_percent, |percent| format!("{percent:.1}%"));
        [
            or_dash(self.before, text),
            or_dash(self.after, text),
            or_dash(self.change_percent, signed),
            noise,
            verdict.into(),
        ]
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

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.warnings.iter().try_for_each(|warning| writeln!(out, "Warning: {warning}"))?;
        writeln!(
            out,
            "\n{:<34}{:>12}{:>12}{:>10}{:>9}",
            format!("Per {}", self.per),
            "Before",
            "After",
            "Change",
            "Noise"
        )?;
        for change in &self.changes {
            let [before, after, percent, noise, verdict] = change.cells();
            let title =
                format!("{}{}", change.title, if change.gated && self.fail_over_percent.is_some() { " *" } else { "" });
            writeln!(
                out,
                "{}",
                format!("{title:<34}{before:>12}{after:>12}{percent:>10}{noise:>9}  {verdict}").trim_end()
            )?;
        }
        let (first, rest) = self.kernels.split_at(self.kernels.len().min(KERNELS_IN_TEXT));
        let shown: Vec<_> =
            first.iter().chain(rest.iter().filter(|it| it.status != "both").take(KERNELS_IN_TEXT)).collect();
        if !shown.is_empty() {
            writeln!(
                out,
                "\n{:>10}{:>10}{:>10}{:>18}  Kernel, per {}",
                "Before", "After", "Change", "Calls", self.per
            )?;
        }
        for kernel in &shown {
            let [before, after, change, calls] = kernel.cells();
            writeln!(out, "{before:>10}{after:>10}{change:>10}{calls:>18}  {}", printable(&kernel.short_name))?;
        }
        if let others @ 1.. = self.kernels.len() - shown.len() {
            writeln!(out, "and {others} that changed less, which --json lists")?;
        }
        let Some(limit) = self.fail_over_percent.filter(|_| self.why_inconclusive.is_none()) else { return Ok(()) };
        let failed = self.changes.iter().filter(|it| it.verdict == Some(Verdict::Regression));
        let failed: Vec<_> = failed.map(|it| format!("{} {}", it.title, or_dash(it.change_percent, signed))).collect();
        match failed.is_empty() {
            true => writeln!(out, "\nPassed: no figure with a * is worse by more than {limit}% and its noise."),
            false => writeln!(out, "\nFailed, worse by more than {limit}% and the noise: {}.", failed.join("; ")),
        }
    }
}
