//! A comparison and a check in words, the same in the terminal, the page and the window.

use tegralens_common::text::duration;
use tegralens_protocol::metric::COUNT;

use super::check::Row;
use super::{Change, Comparison, KernelChange, Outcome, Verdict, figures};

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
}

impl Row {
    /// Returns the cells of its row: the figure, the budget, what was found, the outcome and the subject.
    pub(crate) fn cells(&self) -> [String; 5] {
        let text = |value: f64| figures::text(value, self.unit);
        let budget =
            if self.bound == "forbid" { "none".to_owned() } else { format!("{} {}", self.bound, text(self.limit)) };
        let outcome = match self.outcome {
            Outcome::Passed => "ok",
            Outcome::Failed => "FAILED",
            Outcome::CannotJudge => "unknown",
        };
        [self.name.to_owned(), budget, or_dash(self.value, text), outcome.to_owned(), self.subject.clone()]
    }
}
