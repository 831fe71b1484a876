//! Prometheus's text format, version 0.0.4.

use std::collections::BTreeMap;
use std::fmt::Write;

use tegralens_common::text::{cut, printable};

const MAX_LABEL_BYTES: usize = 128;

/// The series of one name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Family {
    name: String,
    kind: &'static str,
    help: String,
}

impl Family {
    pub(super) fn gauge(name: &str, help: &str) -> Self {
        Self { name: format!("tegralens_{name}"), kind: "gauge", help: help.to_owned() }
    }

    pub(super) fn counter(name: &str, help: &str) -> Self {
        Self { name: format!("tegralens_{name}_total"), kind: "counter", help: help.to_owned() }
    }
}

#[derive(Default)]
pub(super) struct Page(BTreeMap<Family, BTreeMap<String, f64>>);

impl Page {
    /// Series whose labels come out alike are summed, since Prometheus refuses a repeated one.
    pub(super) fn add(&mut self, family: &Family, labels: &[(&str, &str)], value: f64) {
        let pair = |(name, value): &(&str, &str)| {
            let value = printable(cut(value, MAX_LABEL_BYTES)).replace('\\', "\\\\").replace('"', "\\\"");
            format!("{name}=\"{value}\"")
        };
        // To Prometheus an empty label is the same as none.
        let pairs: Vec<_> = labels.iter().filter(|(_, value)| !value.is_empty()).map(pair).collect();
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        *self.0.entry(family.clone()).or_default().entry(labels).or_default() += value;
    }

    pub(super) fn into_text(self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        for (Family { name, kind, help }, series) in self.0 {
            _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            series.into_iter().for_each(|(labels, value)| _ = writeln!(text, "{name}{labels} {value}"));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_label_and_names_that_are_cut_alike_are_one_series() {
        let (mut page, family) = (Page::default(), Family::counter("runs", "Runs."));
        page.add(&family, &[("name", "a\"} 1\nup{\\"), ("container", "")], 1.0);
        ["x", "y"].iter().for_each(|end| page.add(&family, &[("name", &("é".repeat(64) + end))], 2.0));
        let lines = [
            "# HELP tegralens_runs_total Runs.\n# TYPE tegralens_runs_total counter".to_owned(),
            r#"tegralens_runs_total{name="a\"} 1\\nup{\\"} 1"#.to_owned(),
            format!("tegralens_runs_total{{name=\"{}\"}} 4\n", "é".repeat(64)),
        ];
        assert_eq!(page.into_text(), lines.join("\n"));
    }
}
