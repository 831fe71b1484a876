//! What a report, a comparison or a check says, before it is laid out for a terminal or as a page.
//!
//! Its texts may come from a board or a program. Each layout makes them safe, so no caller has to.

mod html;
mod svg;
mod text;

use crate::analysis::{Analysis, Chart, Finding, Severity};
use crate::clock::TimeLabels;

/// Headings, sentences, tables and findings, in the order in which they are read.
#[derive(Debug, Default)]
pub struct Document {
    title: String,
    subtitle: String,
    blocks: Vec<Block>,
}

/// How good the news is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Good,
    Plain,
    Warning,
    Bad,
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Failure => Self::Bad,
            Severity::Warning => Self::Warning,
            Severity::Hint => Self::Plain,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Block {
    /// What it all comes to, and a sentence beneath that.
    Verdict(Tone, String, String),
    Heading(String),
    /// A sentence that belongs to the last heading.
    Sentence(String),
    /// Something that limits how far the rest can be trusted.
    Warning(String),
    /// A label and a text on each line.
    Facts(Vec<(String, String)>),
    Table(Table),
    Chart(Picture),
    Finding(Box<FindingBlock>),
}

/// A chart with the labels of its time axis.
#[derive(Clone, Debug)]
pub(crate) struct Picture {
    chart: Chart,
    ticks: Vec<(i64, String)>,
    ends: [String; 2],
}

impl Picture {
    pub(crate) fn new(chart: Chart, labels: &TimeLabels<'_>) -> Self {
        const MOST_TICKS: i64 = 6;
        let length_ns = chart.range_ns.end() - chart.range_ns.start();
        let ends = [*chart.range_ns.start(), *chart.range_ns.end()].map(|end_ns| labels.short(end_ns, length_ns / 10));
        Self { ticks: labels.ticks(&chart.range_ns, length_ns / MOST_TICKS).all, ends, chart }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct FindingBlock {
    pub(crate) finding: Finding,
    pub(crate) when: String,
    picture: Option<Picture>,
}

impl FindingBlock {
    pub(crate) fn new(analysis: &Analysis, finding: &Finding) -> Self {
        let labels = analysis.time_labels();
        let picture = analysis.chart(finding).map(|chart| Picture::new(chart, &labels));
        Self { finding: finding.clone(), when: finding.when(&labels), picture }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cells {
    Figures,
    Words,
    /// Names, which are shortened where there is no room.
    Names,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    title: String,
    cells: Cells,
    need: Need,
}

impl Column {
    pub(crate) fn figures(title: &str) -> Self {
        Self { title: title.to_owned(), cells: Cells::Figures, need: Need::Always }
    }

    pub(crate) fn words(title: &str) -> Self {
        Self { cells: Cells::Words, ..Self::figures(title) }
    }

    pub(crate) fn names(title: &str) -> Self {
        Self { cells: Cells::Names, ..Self::figures(title) }
    }

    pub(crate) fn optional(self) -> Self {
        Self { need: Need::Optional, ..self }
    }

    pub(crate) fn minor(self) -> Self {
        Self { need: Need::Minor, ..self }
    }
}

/// A narrow terminal leaves out the minor columns and then the optional ones, each from the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Always,
    Optional,
    Minor,
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    columns: Vec<Column>,
    rows: Vec<(Tone, Vec<String>)>,
}

impl Document {
    pub(crate) fn new(title: String, subtitle: String) -> Self {
        Self { title, subtitle, blocks: Vec::new() }
    }

    pub(crate) fn add(&mut self, block: Block) {
        self.blocks.push(block);
    }

    pub(crate) fn heading(&mut self, text: impl Into<String>) {
        self.add(Block::Heading(text.into()));
    }

    pub(crate) fn sentence(&mut self, text: impl Into<String>) {
        self.add(Block::Sentence(text.into()));
    }

    pub(crate) fn sentences(&mut self, texts: &[String]) {
        self.blocks.extend(texts.iter().cloned().map(Block::Sentence));
    }

    pub(crate) fn warnings(&mut self, texts: &[String]) {
        self.blocks.extend(texts.iter().cloned().map(Block::Warning));
    }

    pub(crate) fn facts<'a>(&mut self, facts: impl IntoIterator<Item = (&'a str, String)>) {
        self.add(Block::Facts(facts.into_iter().map(|(label, text)| (label.to_owned(), text)).collect()));
    }

    /// Adds a table, unless it has no rows. A column whose cells are all empty is left out.
    pub(crate) fn table<const N: usize>(&mut self, columns: [Column; N], rows: impl IntoIterator<Item = [String; N]>) {
        self.toned_table(columns, rows.into_iter().map(|row| (Tone::Plain, row)));
    }

    pub(crate) fn toned_table<const N: usize>(
        &mut self,
        columns: [Column; N],
        rows: impl IntoIterator<Item = (Tone, [String; N])>,
    ) {
        let rows: Vec<_> = rows.into_iter().collect();
        let used: Vec<_> = (0..N).filter(|&index| rows.iter().any(|(_, row)| !row[index].is_empty())).collect();
        let rows = rows.iter().map(|(tone, row)| (*tone, used.iter().map(|&index| row[index].clone()).collect()));
        let table = Table { columns: used.iter().map(|&index| columns[index].clone()).collect(), rows: rows.collect() };
        self.blocks.extend((!table.rows.is_empty()).then_some(Block::Table(table)));
    }

    /// Says how many rows of the last table are left out, if any are. `which` describes them, as in `smaller`.
    pub(crate) fn left_out(&mut self, count: usize, which: &str) {
        if count > 0 {
            self.sentence(format!("and {count} {which}, which --json lists"));
        }
    }
}
