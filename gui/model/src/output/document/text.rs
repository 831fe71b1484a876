//! Lays a document out for a terminal, with no line wider than that.

use tegralens_common::text::{printable, quantity};
use textwrap::core::display_width;

use super::{Block, Cells, Document, FindingBlock, Need, Picture, Table};
use crate::analysis::{Chart, CurveRole};
use crate::output::names::shorten;

/// Sentences are hard to read in longer lines, however wide the terminal is.
const MAX_PROSE_COLUMNS: usize = 110;

const GAP: usize = 2;

/// Optional columns go before a name is cut shorter than this.
const FAIR_NAME_COLUMNS: usize = 34;
const LEAST_NAME_COLUMNS: usize = 8;

/// A name is told from those in so many rows above and below it.
const NEIGHBOURS: usize = 50;

/// Only this many findings of a kind get more than their headline, unless the evidence is asked for.
const EXPLAINED_OF_A_KIND: usize = 3;

struct Writer {
    text: String,
    columns: usize,
}

impl Document {
    /// Returns its text in lines of at most `columns`. The evidence of findings is left out unless `shows_evidence`.
    pub fn to_text(&self, columns: usize, shows_evidence: bool) -> String {
        let mut out = Writer { text: String::new(), columns };
        [&self.title, &self.subtitle].into_iter().filter(|it| !it.is_empty()).for_each(|it| out.prose("", it));
        let (mut indent, mut kinds) = ("", Vec::new());
        for (index, block) in self.blocks.iter().enumerate() {
            match block {
                Block::Verdict(_, verdict, beneath) => {
                    out.blank_line();
                    out.prose("", verdict);
                    out.prose("", beneath);
                }
                Block::Heading(text) => {
                    out.blank_line();
                    out.prose("", text);
                    indent = "  ";
                }
                Block::Sentence(text) => out.prose(indent, text),
                Block::Warning(text) => out.prose("Warning: ", text),
                Block::Facts(facts) => facts.iter().for_each(|(label, text)| out.fact(indent, label, text)),
                Block::Table(table) => {
                    if !matches!(self.blocks[..index].last(), Some(Block::Heading(_))) {
                        out.blank_line();
                    }
                    out.table(table);
                }
                Block::Chart(picture) => out.picture(picture),
                Block::Finding(block) => {
                    kinds.push(block.finding.kind.name);
                    let count = kinds.iter().filter(|kind| **kind == block.finding.kind.name).count();
                    out.finding(block, shows_evidence || count <= EXPLAINED_OF_A_KIND, shows_evidence);
                }
            }
        }
        out.text
    }
}

impl Writer {
    fn blank_line(&mut self) {
        self.text += if self.text.is_empty() { "" } else { "\n" };
    }

    fn wrapped(&mut self, lead: &str, hanging: &str, text: &str, columns: usize) {
        let options = textwrap::Options::new(columns).word_splitter(textwrap::WordSplitter::NoHyphenation);
        for line in textwrap::wrap(text, options.initial_indent(lead).subsequent_indent(hanging)) {
            self.text += line.trim_end();
            self.text.push('\n');
        }
    }

    fn prose(&mut self, lead: &str, text: &str) {
        if !text.is_empty() {
            self.wrapped(lead, &" ".repeat(lead.len()), &printable(text), self.columns.min(MAX_PROSE_COLUMNS));
        }
    }

    fn fact(&mut self, indent: &str, label: &str, text: &str) {
        let text = printable(&format!("{label}: {text}"));
        self.wrapped(indent, &format!("{indent}    "), &text, self.columns.min(MAX_PROSE_COLUMNS));
    }

    fn finding(
        &mut self,
        FindingBlock { finding, when, picture }: &FindingBlock,
        is_explained: bool,
        shows_evidence: bool,
    ) {
        self.blank_line();
        self.prose("", &format!("{}, {when} [{}]", finding.kind.severity.word(), finding.kind.name));
        self.prose("  ", &finding.headline);
        if is_explained {
            picture.iter().for_each(|picture| self.picture(picture));
            self.prose("  Next: ", finding.next_step().0);
        }
        if shows_evidence {
            self.prose("    ", &finding.summary);
            finding.details().for_each(|(label, text)| self.fact("    ", label, text));
        }
    }

    /// Draws a chart's main curve as one line of blocks, above a line that says what it is.
    fn picture(&mut self, Picture { chart, ends: [from, to], .. }: &Picture) {
        const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let drawn = chart.curves.iter().filter(|curve| curve.role != CurveRole::Limit);
        let drawn: Vec<_> = drawn.take(if chart.has_bars { 2 } else { 1 }).collect();
        let count = self.columns.saturating_sub(2).clamp(1, 60);
        let highest = |index: usize| {
            let columns = index * Chart::COLUMNS / count..(index + 1) * Chart::COLUMNS / count;
            drawn.iter().flat_map(|curve| curve.values[columns.clone()].iter().flatten().copied()).reduce(f64::max)
        };
        let (values, (bottom, top)) = (Vec::from_iter((0..count).map(highest)), chart.scale());
        let top = values.iter().flatten().copied().fold(bottom, f64::max).min(top);
        let block = |value: f64| BLOCKS[(((value - bottom) / (top - bottom) * 7.0).round() as usize).min(7)];
        let line: String = values.iter().map(|value| value.map_or(' ', block)).collect();
        self.text += &format!("  {}\n", line.trim_end());
        let of = if chart.has_bars { String::new() } else { format!(": {},", drawn[0].label) };
        self.prose("  ", &format!("{}{of} up to {}, from {from} to {to}", chart.title, quantity(top, chart.unit)));
    }

    fn table(&mut self, Table { columns, rows }: &Table) {
        let titles = columns.iter().map(|column| printable(&column.title)).collect();
        let cells = rows.iter().map(|(_, row)| row.iter().map(|cell| printable(cell)).collect());
        let lines: Vec<Vec<_>> = [titles].into_iter().chain(cells).collect();
        let natural = |index: usize| lines.iter().map(|line| display_width(&line[index])).max().unwrap_or(0);
        let mut shown: Vec<_> = (0..columns.len()).map(|index| (index, natural(index))).collect();
        let is_name = |index: usize| columns[index].cells == Cells::Names;
        let needed = |shown: &[(usize, usize)], name_columns: usize| {
            shown.iter().map(|&(index, width)| GAP + if is_name(index) { width.min(name_columns) } else { width }).sum()
        };
        for need in [Need::Minor, Need::Optional] {
            while self.columns < needed(&shown, FAIR_NAME_COLUMNS)
                && let Some(last) = shown.iter().rposition(|&(index, _)| columns[index].need == need)
            {
                shown.remove(last);
            }
        }
        let fitting = (LEAST_NAME_COLUMNS..self.columns).rev().find(|&width| self.columns >= needed(&shown, width));
        for (number, line) in lines.iter().enumerate() {
            let near = &lines[number.saturating_sub(NEIGHBOURS)..lines.len().min(number + NEIGHBOURS)];
            let cell = |&(index, width): &(usize, usize)| {
                let width = if is_name(index) { width.min(fitting.unwrap_or(LEAST_NAME_COLUMNS)) } else { width };
                // Some letters take two columns.
                let mut texts =
                    (1..=width).rev().map(|chars| shorten(&line[index], near.iter().map(|it| &*it[index]), chars));
                let text = texts.find(|text| display_width(text) <= width).unwrap_or_default();
                let padding = " ".repeat(width - display_width(&text));
                if columns[index].cells == Cells::Figures { padding + &text } else { text + &padding }
            };
            let line = format!("  {}", Vec::from_iter(shown.iter().map(cell)).join("  "));
            self.wrapped("", "    ", line.trim_end(), self.columns);
        }
    }
}
