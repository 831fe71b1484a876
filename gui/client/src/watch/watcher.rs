//! Analyses a board's wire frames as they come, and says which incidents begin, go on and end.
//!
//! It goes by the board's time alone and touches neither disk nor network, so tests can run a week through it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use serde_json::{Map, Value};
use tegralens_common::text::cut;
use tegralens_link::{OpenFinding, WatchFigures};
use tegralens_model::analysis::{
    Analysis, Breaches, Demands, Evidence, Finding, FindingKind, JUDGED_NS, KnownVerdicts, Severity, Subject,
};
use tegralens_model::edit::{Backlog, Retention};
use tegralens_model::output::FindingRow;
use tegralens_model::store::{FrameOptions, Store};
use tegralens_protocol::{Board, Frame, Kind, Payload};

use super::capture::{self, Capture};
use super::causes::{Cause, Causes, Change, SETTLING_NS};
use super::tallies::{MAX_NAME_BYTES, Tallies};
use crate::incidents::{FORMAT, Record, Resume, Status};
use crate::pull::dates::viewer_clock;

const SECOND_NS: i64 = 1_000_000_000;

const ANALYSIS_PERIOD_NS: i64 = 2 * SECOND_NS;

/// The oldest kernels of the agent's history have come this long after a greeting.
const FIRST_KERNELS_NS: u64 = 1_000_000_000;

/// Kernels that are behind are waited for this long. On a thin link they stay behind.
const KERNELS_PATIENCE_NS: i64 = 15 * SECOND_NS;

/// The backlog holds an incident's span, a segment before that, and the time that it takes to be sure of a finding.
const BACKLOG_LENGTH: Duration = Duration::from_secs(50);

/// That is 50 s of 250,000 kernels a second.
const BACKLOG_BYTES: usize = 64 << 20;

const NO_DATA: FindingKind =
    FindingKind { name: "no_data", title: "No data", severity: Severity::Failure, subject: Subject::Power };

/// What the user asks a watcher to look for, besides warnings and failures.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Budgets, and hints that count too.
    pub demands: Demands,
    /// How frames are found and judged.
    pub frames: FrameOptions,
}

/// An incident that has begun or changed.
#[derive(Debug)]
pub struct Update {
    /// What is known of it now. Its alerts are not filled in.
    pub record: Record,
    /// Its files, if it has just begun.
    pub capture: Option<Capture>,
}

/// See the module.
pub struct Watcher {
    store: Store,
    backlog: Backlog,
    retention: Retention,
    verdicts: KnownVerdicts,
    demands: Demands,
    causes: Causes,
    tallies: Tallies,
    /// The records of the open causes, by their numbers.
    records: BTreeMap<u64, Record>,
    /// The records of an earlier watcher, until the board's boot is known.
    earlier: Vec<Record>,
    /// The run and the time of the last greeting, until the readings have come that far.
    awaited: Option<(u64, u64)>,
    last_analysis_ns: Option<i64>,
    /// Since when the kernels have been behind the readings.
    behind_since_ns: Option<i64>,
    /// The figures of budgets that the board has not had, and of which the user has been told.
    unknown_figures: BTreeSet<&'static str>,
}

impl Watcher {
    /// Starts a watcher that goes on from the `earlier` records of its directory.
    pub fn new(rules: Rules, zone: TimeZone, earlier: Vec<Record>) -> Self {
        let mut store = Store::for_following().with_frame_options(rules.frames);
        store.clock_mut().set_zone(zone);
        let mut causes = Causes::default();
        causes.last_number = earlier.iter().map(Record::number).max().unwrap_or(0);
        Self {
            store,
            backlog: Backlog::new(BACKLOG_BYTES),
            retention: Retention::new(BACKLOG_LENGTH),
            verdicts: KnownVerdicts::default(),
            demands: rules.demands,
            causes,
            tallies: Tallies::default(),
            records: BTreeMap::new(),
            earlier,
            awaited: None,
            last_analysis_ns: None,
            behind_since_ns: None,
            unknown_figures: BTreeSet::new(),
        }
    }

    /// Notes a new connection. What the agent has from before its greeting comes in no order, and is judged only when all
    /// of that is there.
    pub fn connected(&mut self, greeting: &Frame, now: SystemTime) {
        viewer_clock(greeting, now).iter().for_each(|date| self.store.ingest(date));
        self.awaited = Board::from_frame(greeting).ok().map(|board| (board.run_id, greeting.time_ns()));
    }

    /// Takes the next wire frame.
    pub fn take(&mut self, frame: Frame) -> Vec<Update> {
        self.store.ingest(&frame);
        let (kind, time_ns) = (frame.kind(), frame.time_ns());
        self.backlog.push(frame);
        if kind != Kind::READINGS {
            return Vec::new();
        }
        let run_id = self.store.board().map(|board| board.run_id);
        self.awaited.take_if(|(awaited_id, awaited_ns)| {
            Some(*awaited_id) == run_id && time_ns >= *awaited_ns + FIRST_KERNELS_NS
        });
        let now_ns = self.store.boot_ns() + time_ns as i64;
        if self.awaited.is_some() || self.last_analysis_ns.is_some_and(|last_ns| now_ns - last_ns < ANALYSIS_PERIOD_NS)
        {
            return Vec::new();
        }
        self.behind_since_ns = self.store.awaits_kernels().then(|| self.behind_since_ns.unwrap_or(now_ns));
        if self.behind_since_ns.is_some_and(|since_ns| now_ns - since_ns < KERNELS_PATIENCE_NS) {
            return Vec::new();
        }
        self.last_analysis_ns = Some(now_ns);
        self.analyse(false, None)
    }

    /// Judges what has come, without waiting for more.
    pub fn finish(&mut self) -> Vec<Update> {
        if self.last_analysis_ns.is_none() { Vec::new() } else { self.analyse(true, None) }
    }

    /// Notes that the board has sent nothing for a while, which is an incident too: it may have hung or lost power.
    pub fn note_silence(&mut self, reason: &str) -> Vec<Update> {
        let end_ns = self.store.span_ns().map_or(0, |span_ns| *span_ns.end());
        let summary = format!("The board has stopped sending, so it is not being watched: {reason}.");
        let advice = "Check its power and its network. Once it is back, `tegralens pull` fetches its black box.";
        let finding =
            Finding::new(NO_DATA, end_ns..=end_ns, summary, advice).headed("The board has stopped sending".into());
        self.analyse(true, Some(finding))
    }

    /// Returns its figures on loops, models and open causes.
    pub fn figures(&self) -> WatchFigures {
        let open = self.records.values().map(|record| OpenFinding {
            kind: record.text("kind"),
            severity: record.text("severity"),
            program: cut(&record.text("name"), MAX_NAME_BYTES).to_owned(),
        });
        WatchFigures {
            loops: self.tallies.loops.values().cloned().collect(),
            models: self.tallies.models.values().cloned().collect(),
            open: open.collect(),
            ..WatchFigures::default()
        }
    }

    fn analyse(&mut self, is_last: bool, silence: Option<Finding>) -> Vec<Update> {
        let mut analysis = Analysis::of(Evidence::of(&self.store).with_verdicts(&self.verdicts));
        if self.store.awaits_kernels() {
            analysis.drop_final_freezes();
        }
        let (first_ns, now_ns) = analysis.span_ns().clone().into_inner();
        self.resume_earlier(now_ns);
        let breaches = Breaches::of(&mut analysis, &self.demands, now_ns - SETTLING_NS);
        for name in breaches.unknown.iter().filter(|_| now_ns - first_ns > 2 * JUDGED_NS) {
            if self.unknown_figures.insert(name) {
                log::info!("Warning: the board has no {name} at present, so that budget is not held until it has.");
            }
        }
        let is_wanted = |it: &&Finding| it.is_problem() || self.demands.forbidden.iter().any(|kind| kind.covers(it));
        let findings: Vec<_> =
            analysis.findings.iter().filter(is_wanted).chain(&breaches.findings).chain(&silence).collect();

        let (mut begun, mut changed) = (Vec::new(), BTreeMap::new());
        for change in self.causes.update(&analysis, &findings, is_last) {
            match change {
                Change::Began(number, finding, span_ns) => begun.push((number, finding.clone(), span_ns)),
                Change::Updated(number) => _ = changed.insert(number, None),
            }
        }
        if !self.store.awaits_kernels() {
            self.tallies.update(&self.store, &analysis);
        }
        if begun.is_empty() {
            self.retention.apply(&mut self.store, &mut self.backlog, &analysis);
        }
        // Making an incident's files takes as much memory again as the analysis holds.
        drop(analysis);
        changed.extend(
            begun.into_iter().map(|(number, finding, span_ns)| (number, self.begin(number, &finding, &span_ns))),
        );
        let update = |(number, capture)| Some(Update { record: self.refresh(number)?, capture });
        changed.into_iter().filter_map(update).collect()
    }

    /// Takes over the causes of an earlier watcher. The agent sends its history again, of which those have been told.
    fn resume_earlier(&mut self, now_ns: i64) {
        let Some(board) = self.store.board() else { return };
        for record in std::mem::take(&mut self.earlier) {
            let Resume { subject, cause, boot_id, last_ns } = record.resume.clone();
            let (number, has_ended) = (record.number(), record.status == Status::Ended);
            let last_ns = last_ns.clamp(0, 1 << 60) + self.store.boot_ns();
            let is_of_this_boot = boot_id == board.boot_id && last_ns <= now_ns;
            if is_of_this_boot || !has_ended {
                self.causes.all.push(Cause {
                    number,
                    subject,
                    name: cause,
                    severity: record.severity(),
                    count: record.count,
                    last_ns: if is_of_this_boot { last_ns } else { self.store.boot_ns() },
                    longest_pause_ns: 0,
                    has_ended,
                });
            }
            self.records.extend((!has_ended).then_some((number, record)));
        }
    }

    fn begin(&mut self, number: u64, finding: &Finding, happened_ns: &RangeInclusive<i64>) -> Option<Capture> {
        let (moment_ns, range_ns) = capture::moment_and_span(happened_ns, &self.store);
        let (capture, problem) = match capture::of(&self.store, &self.backlog, finding, &range_ns) {
            Ok((capture, lack)) => (Some(capture), lack),
            Err(error) => (None, Some(format!("there is no recording: {error:#}"))),
        };
        let time =
            self.store.clock().wall_ns(moment_ns).and_then(|it| jiff::Timestamp::from_nanosecond(it.into()).ok());
        let time = time.map_or_else(|| "undated".to_owned(), |time| time.strftime("%Y%m%dT%H%M%SZ").to_string());
        let record = Record {
            format: FORMAT,
            incident: format!("{number:06}-{time}-{}", finding.kind.name),
            board: self.store.board().map(|board| board.name.clone()).unwrap_or_default(),
            status: Status::Open,
            count: 0,
            first_at: self.store.clock().iso(moment_ns),
            last_at: None,
            finding: self.json_of(finding, *range_ns.start()),
            problem,
            alerts: Vec::new(),
            resume: Resume::default(),
        };
        self.records.insert(number, record);
        capture
    }

    /// Returns a finding as JSON whose seconds count from `zero_ns`, where the incident's recording begins.
    fn json_of(&self, finding: &Finding, zero_ns: i64) -> Map<String, Value> {
        match serde_json::to_value(FindingRow::of(&self.store, finding.clone()).counted_from(&self.store, zero_ns)) {
            Ok(Value::Object(keys)) => keys,
            _ => Map::new(),
        }
    }

    /// Brings a cause's record up to date, and returns a copy.
    fn refresh(&mut self, number: u64) -> Option<Record> {
        let (cause, record) = (self.causes.get(number)?, self.records.get_mut(&number)?);
        // One that was taken over from an earlier boot keeps its time.
        if cause.last_ns > self.store.boot_ns() {
            record.last_at = self.store.clock().iso(cause.last_ns);
            let boot_id = self.store.board().map(|board| board.boot_id.clone()).unwrap_or_default();
            (record.resume.boot_id, record.resume.last_ns) = (boot_id, cause.last_ns - self.store.boot_ns());
        }
        (record.count, record.resume.subject, record.resume.cause) =
            (cause.count, cause.subject.clone(), cause.name.clone());
        if cause.has_ended {
            return self.records.remove(&number).map(|record| Record { status: Status::Ended, ..record });
        }
        Some(record.clone())
    }
}
