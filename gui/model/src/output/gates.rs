//! A comparison and a check as documents.

use super::document::{Block, Column, Document, FindingBlock, Tone};
use crate::analysis::{Analysis, Change, Check, Comparison, KernelChange, Outcome, Verdict};

/// A CI log has room for this many of the kernels that changed, and of a check's forbidden findings.
const KERNELS_LISTED: usize = 10;
const FINDINGS_LISTED: usize = 3;

/// A page has this many findings of each side.
const FINDINGS_DRAWN: usize = 10;

fn cannot_judge(doubts: &[String]) -> Block {
    Block::Verdict(Tone::Warning, format!("Cannot judge: {}", doubts.join(" ")), String::new())
}

fn tone(change: &Change) -> Tone {
    match change.verdict {
        Some(Verdict::Better) => Tone::Good,
        Some(Verdict::Worse | Verdict::Regression) => Tone::Bad,
        Some(Verdict::Same | Verdict::TooNoisy) | None => Tone::Plain,
    }
}

impl Comparison {
    /// Returns it for a terminal, where the verdict comes last so that it is not scrolled away.
    pub fn document(&self) -> Document {
        let mut document = Document::default();
        document.warnings(&self.warnings);
        self.add_tables(&mut document);
        document.add(self.verdict());
        if self.outcome != Some(Outcome::CannotJudge) {
            document.warnings(&self.doubts);
        }
        document
    }

    /// Returns it for a page. `sides` are the runs before and after, each with its name.
    pub fn page(&self, sides: [&[(String, &Analysis)]; 2]) -> Document {
        let names = sides.map(|runs| Vec::from_iter(runs.iter().map(|(name, _)| name.as_str())).join(", "));
        let mut document = Document::new(format!("{} against {}", names[1], names[0]), "A comparison".to_owned());
        document.add(self.verdict());
        document.warnings(&self.warnings);
        if self.outcome != Some(Outcome::CannotJudge) {
            document.warnings(&self.doubts);
        }
        self.add_tables(&mut document);
        for (side, runs) in ["Before", "After"].into_iter().zip(sides) {
            document.heading(side);
            document.facts(runs.iter().map(|(name, run)| {
                (
                    name.as_str(),
                    format!("{}, {}", run.evidence.board.title(), run.time_labels().range(&run.evidence.span_ns)),
                )
            }));
            // Repeated runs have much the same findings.
            for (name, run) in runs.iter().take(1) {
                document.sentence(format!("{name} has {}.", super::report::count_of(&run.by_severity())));
                for finding in run.by_severity().into_iter().take(FINDINGS_DRAWN) {
                    document.add(Block::Finding(FindingBlock::new(run, finding).into()));
                }
            }
        }
        document
    }

    fn verdict(&self) -> Block {
        let with = |verdicts: &[Verdict]| {
            let changes = self.changes.iter().filter(|change| change.verdict.is_some_and(|it| verdicts.contains(&it)));
            Vec::from_iter(changes.map(|it| format!("{}: {} {}", it.subject, it.title, it.cells()[2])))
        };
        let limit = self.fail_over_percent.unwrap_or_default();
        let (worse, better) = (with(&[Verdict::Worse, Verdict::Regression]), with(&[Verdict::Better]));
        let (tone, verdict, beneath) = match self.outcome {
            Some(Outcome::CannotJudge) => return cannot_judge(&self.doubts),
            Some(Outcome::Passed) => (
                Tone::Good,
                format!("Passed: no figure with a * is worse by more than {limit}% and its noise."),
                String::new(),
            ),
            Some(Outcome::Failed) => (
                Tone::Bad,
                format!("Failed, worse by more than {limit}% and the noise:"),
                with(&[Verdict::Regression]).join("; "),
            ),
            None => {
                let counts = format!(
                    "Of {} figures, {} got worse and {} better.",
                    self.changes.len(),
                    worse.len(),
                    better.len()
                );
                let tone = match (worse.len(), better.len()) {
                    (1.., _) => Tone::Bad,
                    (0, 1..) if self.doubts.is_empty() => Tone::Good,
                    _ => Tone::Plain,
                };
                (tone, counts, worse[..worse.len().min(FINDINGS_LISTED)].join("; "))
            }
        };
        Block::Verdict(tone, verdict, beneath)
    }

    fn add_tables(&self, document: &mut Document) {
        for section in self.sections() {
            document.heading(&section[0].subject);
            let [before, after, change, noise] = ["Before", "After", "Change", "Noise"].map(Column::figures);
            let row = |change: &Change| {
                let [before, after, percent, noise, verdict] = change.cells();
                let title =
                    format!("{}{}", change.title, if change.gated && self.outcome.is_some() { " *" } else { "" });
                (tone(change), [title, before, after, percent, noise, verdict])
            };
            document.toned_table(
                [Column::words(""), before, after, change, noise, Column::words("")],
                section.iter().map(row),
            );
        }
        self.add_changed(document, "Layer", &self.layers, |layer| &layer.name);
        self.add_changed(document, "Kernel", &self.kernels, |kernel| &kernel.short_name);
    }

    /// Lists the kernels or the layers that changed. `name` gives what each is called.
    fn add_changed(&self, document: &mut Document, noun: &str, all: &[KernelChange], name: fn(&KernelChange) -> &str) {
        let all_ns: f64 = self.kernels.iter().filter_map(|kernel| kernel.before_ns).sum();
        let changed = all.iter().filter(|kernel| kernel.added_ns().abs() >= all_ns / 500.0);
        let shown: Vec<_> = changed.take(KERNELS_LISTED).collect();
        let Some(subject) = self.kernels_of.as_ref().filter(|_| !shown.is_empty()) else { return };
        document.heading(format!("{noun}s of {subject}, per {}", self.per));
        let [before, after, change, calls] = ["Before", "After", "Change", "Calls"].map(Column::figures);
        let row = |kernel: &&KernelChange| {
            let [before, after, change, calls] = kernel.cells();
            [before, after, change, calls, name(kernel).to_owned()]
        };
        document.table([before, after, change, calls.optional(), Column::names(noun)], shown.iter().map(row));
        document.left_out(all.len() - shown.len(), "that changed less");
    }
}

impl Check {
    /// Returns it for a terminal.
    pub fn document(&self) -> Document {
        let mut document = Document::default();
        let [budget, found] = ["Budget", "Found"].map(Column::figures);
        let columns = [Column::words(""), budget, found, Column::words(""), Column::names("Of")];
        document.table(columns, self.checks.iter().map(|row| row.cells()));
        for row in self.checks.iter().filter(|row| !row.findings.is_empty()) {
            document.heading(format!("Forbidden, {}", row.cells()[0]));
            document.sentences(&row.findings[..row.findings.len().min(FINDINGS_LISTED)]);
        }
        let failed = self.checks.iter().filter(|row| row.outcome == Outcome::Failed).count();
        if self.outcome == Outcome::Failed {
            document.warnings(&self.doubts);
        }
        document.add(match self.outcome {
            Outcome::Passed => Block::Verdict(Tone::Good, "Passed.".to_owned(), String::new()),
            Outcome::Failed => {
                Block::Verdict(Tone::Bad, format!("Failed: {failed} of {}.", self.checks.len()), String::new())
            }
            Outcome::CannotJudge => cannot_judge(&self.doubts),
        });
        document
    }
}
