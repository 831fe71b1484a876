//! Lays a document out as one page that loads nothing and runs no script.

use html_escape::encode_quoted_attribute;
use tegralens_common::text::{cut, printable};

use super::{Block, Cells, Document, FindingBlock, Table, Tone, svg};

/// Mail and chat take a file of this size, with room for the page's end.
const MAX_PAGE_BYTES: usize = (2 << 20) - (4 << 10);

/// The findings must leave room for the tables.
const MAX_FINDINGS_BYTES: usize = MAX_PAGE_BYTES / 4 * 3;

const MAX_TEXT_BYTES: usize = 2000;
const MAX_CELL_BYTES: usize = 200;

/// Even a mistake in the escaping could then load or run nothing.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";

/// Returns a text as HTML that shows just that text, cut to `max_bytes`.
fn escaped(text: &str, max_bytes: usize) -> String {
    let kept = cut(text, max_bytes);
    encode_quoted_attribute(&printable(kept)).into_owned() + if kept.len() < text.len() { "…" } else { "" }
}

/// The same for a sentence, in which commands and functions stand between backticks.
fn sentence(text: &str) -> String {
    let text = escaped(text, MAX_TEXT_BYTES);
    if text.matches('`').count() % 2 == 1 {
        return text;
    }
    let part =
        |(index, part): (usize, &str)| if index % 2 == 1 { format!("<code>{part}</code>") } else { part.to_owned() };
    text.split('`').enumerate().map(part).collect()
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Plain => "plain",
        Tone::Warning => "warning",
        Tone::Bad => "bad",
    }
}

impl Document {
    /// Returns it as a page of under 2 MiB.
    pub fn to_html(&self) -> String {
        let [title, subtitle] = [&self.title, &self.subtitle].map(|text| escaped(text, MAX_TEXT_BYTES));
        let mut page = format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>{title}</title>\n<style>\n{}</style>\n</head>\n<body>\n\
             <header><strong>{title}</strong><span>{subtitle}</span></header>\n",
            include_str!("page.css")
        );
        let mut left_out = 0;
        for block in &self.blocks {
            let max_bytes = if matches!(block, Block::Finding(_)) { MAX_FINDINGS_BYTES } else { MAX_PAGE_BYTES };
            match block_html(block) {
                html if page.len() + html.len() < max_bytes => page += &(html + "\n"),
                _ => left_out += 1,
            }
        }
        if left_out > 0 {
            page += &block_html(&Block::Warning(format!(
                "{left_out} findings and tables are left out, to keep this page small. A shorter span has room for them."
            )));
        }
        page + concat!("<footer>Written by tegralens ", env!("CARGO_PKG_VERSION"), ".</footer>\n</body>\n</html>\n")
    }
}

fn block_html(block: &Block) -> String {
    match block {
        Block::Verdict(tone, verdict, beneath) => format!(
            "<section class=\"verdict {}\"><h1>{}</h1><p>{}</p></section>",
            class(*tone),
            sentence(verdict),
            sentence(beneath)
        ),
        Block::Heading(text) => format!("<h2>{}</h2>", escaped(text, MAX_TEXT_BYTES)),
        Block::Sentence(text) => format!("<p class=\"note\">{}</p>", sentence(text)),
        Block::Warning(text) => format!("<p class=\"notice warning\">{}</p>", sentence(text)),
        Block::Facts(facts) => facts_html(facts.iter().map(|(label, text)| (label.as_str(), text.as_str()))),
        Block::Table(table) => table_html(table),
        Block::Chart(picture) => svg::figure(picture, |text| escaped(text, MAX_CELL_BYTES)),
        Block::Finding(block) => finding_html(block),
    }
}

fn facts_html<'a, 'b>(facts: impl Iterator<Item = (&'a str, &'b str)>) -> String {
    let fact = |(label, text)| format!("<dt>{}</dt><dd>{}</dd>", escaped(label, MAX_CELL_BYTES), sentence(text));
    format!("<dl>{}</dl>", String::from_iter(facts.map(fact)))
}

fn finding_html(FindingBlock { finding, when, picture }: &FindingBlock) -> String {
    let severity = finding.kind.severity;
    format!(
        "<article class=\"finding {}\"><p class=\"when\"><b>{}</b> {when}</p><h3>{}</h3>{}<p><b>Next</b> {}</p>\
         <details><summary>Evidence</summary><p>{}</p>{}</details></article>",
        class(severity.into()),
        severity.word(),
        sentence(&finding.headline),
        picture.as_ref().map(|it| svg::figure(it, |text| escaped(text, MAX_CELL_BYTES))).unwrap_or_default(),
        sentence(finding.next_step().0),
        sentence(&finding.summary),
        facts_html(finding.details()),
    )
}

fn table_html(Table { columns, rows }: &Table) -> String {
    let line = |tag: &str, cells: &mut dyn Iterator<Item = &String>| {
        let cell = |(column, text): (&super::Column, &String)| {
            let class = match column.cells {
                Cells::Figures => " class=\"figure\"",
                Cells::Names => " class=\"name\"",
                Cells::Words => "",
            };
            format!("<{tag}{class}>{}</{tag}>", escaped(text, MAX_CELL_BYTES))
        };
        String::from_iter(columns.iter().zip(cells).map(cell))
    };
    let head = line("th", &mut columns.iter().map(|column| &column.title));
    let body =
        rows.iter().map(|(tone, row)| format!("<tr class=\"{}\">{}</tr>\n", class(*tone), line("td", &mut row.iter())));
    format!(
        "<div class=\"table\"><table><thead><tr>{head}</tr></thead><tbody>\n{}</tbody></table></div>",
        String::from_iter(body)
    )
}
