//! The report's layers and requests, as JSON and as text.

use serde::Serialize;
use tegralens_common::text::{JOULES, duration, duration_or_dash, quantity};

use crate::analysis::{Analysis, Ceiling, LayerTable, Request, RequestSummary};
use crate::output::document::{Column, Document};
use crate::store::Store;

const LAYERS_IN_TEXT: usize = 40;
const REQUESTS_IN_TEXT: usize = 20;

#[derive(Debug, Serialize)]
pub(crate) struct ModelRows {
    pub(crate) layers: Vec<LayerRow>,
    pub(crate) requests: Vec<RequestRow>,
    language_models: Vec<LanguageModelRow>,
    /// The heading of each program's layers, the sentence below them, and how many rows it has.
    #[serde(skip)]
    layer_tables: Vec<(String, String, usize)>,
}

#[derive(Debug, Serialize)]
pub(crate) struct LayerRow {
    pid: Option<u32>,
    name: String,
    path: String,
    depth: usize,
    count: u64,
    gpu_ns: u64,
    own_ns: u64,
    share_percent: f64,
    per_frame_ns: Option<u64>,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    reformat_ns: u64,
    copy_ns: u64,
    estimated: bool,
    kernels: Vec<String>,
    #[serde(skip)]
    main_kernel: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct RequestRow {
    pid: Option<u32>,
    at: Option<String>,
    #[serde(skip)]
    when: String,
    from_s: f64,
    to_s: f64,
    #[serde(flatten)]
    figures: Figures,
    first_token_ns: Option<i64>,
    prefill_gpu_ns: Option<i64>,
    decode_ns: i64,
    decode_gpu_ns: i64,
}

/// What a request and a sum of requests both have. The figures for tokens are `None` where only steps are known.
#[derive(Debug, Serialize)]
struct Figures {
    tokens: Option<u64>,
    steps: u64,
    tokens_per_s: Option<f64>,
    steps_per_s: f64,
    interval_p50_ns: i64,
    interval_p99_ns: i64,
    step_gpu_ns: u64,
    step_gap_ns: u64,
    energy_j_per_token: Option<f64>,
    energy_j_per_step: Option<f64>,
}

#[derive(Debug, Serialize)]
struct LanguageModelRow {
    pid: Option<u32>,
    name: String,
    requests: u64,
    #[serde(flatten)]
    figures: Figures,
    first_token_p50_ns: Option<i64>,
    first_token_worst_ns: Option<i64>,
    ceiling: Option<Ceiling>,
    notes: Vec<String>,
    #[serde(skip)]
    summary: RequestSummary,
}

impl Figures {
    fn of(summary: &RequestSummary) -> Self {
        Self {
            tokens: summary.counts_tokens.then_some(summary.steps),
            steps: summary.steps,
            tokens_per_s: summary.counts_tokens.then_some(summary.steps_per_s),
            steps_per_s: summary.steps_per_s,
            interval_p50_ns: summary.interval_ns[0],
            interval_p99_ns: summary.interval_ns[1],
            step_gpu_ns: summary.gpu_ns as u64,
            step_gap_ns: summary.gap_ns as u64,
            energy_j_per_token: summary.joules_per_step.filter(|_| summary.counts_tokens),
            energy_j_per_step: summary.joules_per_step,
        }
    }
}

fn layer_rows<'a>(store: &'a Store, table: &'a LayerTable) -> impl Iterator<Item = LayerRow> + 'a {
    let (activity, label) = (store.activity(), |totals: &usize| &store.activity().totals()[*totals].label);
    table.rows.iter().map(move |row| LayerRow {
        pid: activity.programs()[table.program].pid,
        name: row.name.clone(),
        path: row.path.clone(),
        depth: row.depth,
        count: row.count,
        gpu_ns: row.gpu_ns,
        own_ns: row.own_ns,
        share_percent: table.share_percent(row.gpu_ns),
        per_frame_ns: row.per_frame_ns,
        p50_ns: row.p50_ns,
        p99_ns: row.p99_ns,
        reformat_ns: row.reformat_ns,
        copy_ns: row.copy_ns,
        estimated: row.is_estimate,
        kernels: row.kernels.iter().map(|totals| label(totals).full.clone()).collect(),
        main_kernel: row.kernels.first().map(|totals| label(totals).short.clone()).unwrap_or_default(),
    })
}

impl ModelRows {
    pub(crate) fn of(store: &Store, analysis: &Analysis) -> Self {
        let program = |index: usize| &store.activity().programs()[index];
        let seconds = |time_ns: &i64| (time_ns - store.zero_ns().unwrap_or(*time_ns)).max(0) as f64 / 1e9;
        let request_row = |(request, summary): (&Request, RequestSummary)| RequestRow {
            pid: program(summary.of.program).pid,
            at: store.clock().iso(*request.span_ns.start()),
            when: store.time_labels().moment(*request.span_ns.start(), 1_000_000),
            from_s: seconds(request.span_ns.start()),
            to_s: seconds(request.span_ns.end()),
            figures: Figures::of(&summary),
            first_token_ns: request.first_token_ns(),
            prefill_gpu_ns: request.prefill_gpu_ns,
            decode_ns: request.decode_time_ns(),
            decode_gpu_ns: request.decode_gpu_ns,
        };
        let model_row = |summary: &RequestSummary| LanguageModelRow {
            pid: program(summary.of.program).pid,
            name: program(summary.of.program).status.program.clone(),
            requests: summary.count,
            figures: Figures::of(summary),
            first_token_p50_ns: summary.first_token_ns.map(|[median_ns, _]| median_ns),
            first_token_worst_ns: summary.first_token_ns.map(|[_, worst_ns]| worst_ns),
            ceiling: summary.ceiling.clone(),
            notes: summary.notes(),
            summary: summary.clone(),
        };
        let heading =
            |it: &LayerTable| (format!("Layers of {}", program(it.program).label()), it.overhead(), it.rows.len());
        Self {
            layers: analysis.layers.iter().flat_map(|table| layer_rows(store, table)).collect(),
            requests: analysis.requests().iter().flat_map(|of| analysis.each_request(of)).map(request_row).collect(),
            language_models: analysis.whole.requests.iter().map(model_row).collect(),
            layer_tables: analysis.layers.iter().map(heading).collect(),
        }
    }
}

fn add_layers(document: &mut Document, rows: &[LayerRow]) {
    // A layer has no more time than the one around it, so the heaviest rows are a tree too.
    let mut by_time: Vec<_> = (0..rows.len() - 1).collect();
    by_time.sort_by_key(|&index| std::cmp::Reverse(rows[index].gpu_ns));
    by_time.truncate(LAYERS_IN_TEXT);
    by_time.sort_unstable();
    let shown: Vec<_> = by_time.iter().map(|&index| &rows[index]).chain(rows.last()).collect();
    let cells = shown.iter().map(|row| {
        let [frame, total, p50, p99] =
            [row.per_frame_ns, Some(row.gpu_ns), row.p50_ns, row.p99_ns].map(duration_or_dash);
        let [total, count] = [total, row.count.to_string()].map(|it| if row.estimated { format!("~{it}") } else { it });
        let name = "  ".repeat(row.depth) + &row.name;
        let others = row.kernels.len().checked_sub(1).map(|count| count.to_string()).unwrap_or_default();
        [format!("{:.2}%", row.share_percent), frame, total, count, p50, p99, name, row.main_kernel.clone(), others]
    });
    let [share, frame] = ["Share", "Per frame"].map(Column::figures);
    let [total, p50, p99] = ["Total", "p50", "p99"].map(|title| Column::figures(title).optional());
    let [count, others] = ["Runs", "Others"].map(|title| Column::figures(title).minor());
    let [layer, kernel] = [Column::names("Layer"), Column::names("Busiest kernel").optional()];
    document.table([share, frame, total, count, p50, p99, layer, kernel, others], cells);
    document.left_out(rows.len() - shown.len(), "lighter ones");
}

fn add_requests(document: &mut Document, summary: &RequestSummary, rows: &[RequestRow]) {
    let count = if summary.count == 1 { "1 request".to_owned() } else { format!("{} requests", summary.count) };
    document.heading(format!("{count} to {}", summary.of.label));
    document.facts(summary.facts().iter().map(|(title, text)| (&**title, text.clone())));
    document.sentences(&summary.notes());
    let cells = rows.iter().take(REQUESTS_IN_TEXT).map(
        |RequestRow { when, figures, first_token_ns, prefill_gpu_ns, decode_ns, .. }| {
            let [first, prefill] = [first_token_ns, prefill_gpu_ns].map(|it| duration_or_dash(it.map(|it| it as u64)));
            let [decode, p50, p99] =
                [*decode_ns, figures.interval_p50_ns, figures.interval_p99_ns].map(|it| duration(it as f64));
            let energy = figures.energy_j_per_step.map(|joules| quantity(joules, JOULES)).unwrap_or_default();
            [
                when.clone(),
                figures.steps.to_string(),
                first,
                format!("{:.1}", figures.steps_per_s),
                prefill,
                decode,
                p50,
                p99,
                energy,
            ]
        },
    );
    let noun = if summary.counts_tokens { "Token" } else { "Step" };
    let [start, steps, first, rate] =
        ["Start", &format!("{noun}s"), "First token", &format!("{noun}s/s")].map(Column::figures);
    let [prefill, p50] = ["Prefill on GPU", "p50 each"].map(|title| Column::figures(title).minor());
    let optional = ["Decode", "p99 each", &format!("Energy/{}", noun.to_lowercase())];
    let [decode, p99, energy] = optional.map(|title| Column::figures(title).optional());
    document.table([start, steps, first, rate, prefill, decode, p50, p99, energy], cells);
    document.left_out(rows.len().saturating_sub(REQUESTS_IN_TEXT), "later ones");
}

impl ModelRows {
    pub(super) fn add_to(&self, document: &mut Document) {
        let (mut layers, mut requests) = (&self.layers[..], &self.requests[..]);
        for (heading, overhead, count) in &self.layer_tables {
            document.heading(heading);
            layers.split_off(..*count).into_iter().for_each(|rows| add_layers(document, rows));
            document.sentence(overhead);
        }
        for model in &self.language_models {
            add_requests(document, &model.summary, requests.split_off(..model.requests as usize).unwrap_or_default());
        }
    }
}
