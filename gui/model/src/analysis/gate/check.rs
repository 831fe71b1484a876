//! Holds one run to budgets and to findings that it must not have. Serialised it is the JSON, whose keys are public.

use serde::Serialize;
use tegralens_common::text::printable;
use tegralens_protocol::{event, metric};

use crate::import::is_imported;

use super::budgets::{Budget, Forbidden};
use super::figures::{self, DROPPED, FRAMES, Figure, GPU_TIME_A_SECOND, REQUESTS, Reading, STEP_RATE};
use super::kernels::Kernels;
use super::{Outcome, doubts, matching, tokens};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::findings::{contention, exhaustion, freezes, leaks, slow_frames, starvation, throttling};
use crate::analysis::summary::Analysis;

/// What the user asks of a run.
#[derive(Clone, Debug, Default)]
pub struct Demands {
    /// Figures that must not be higher.
    pub max: Vec<Budget>,
    /// Figures that must not be lower.
    pub min: Vec<Budget>,
    /// Findings that it must not have.
    pub forbidden: Vec<Forbidden>,
    /// The name or the pid of the only program that they are about.
    pub program: Option<String>,
    /// The number of the only loop that they are about.
    pub loop_number: Option<usize>,
}

/// One demand, held against one loop, program or board.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Row {
    /// The figure, or the kind of finding.
    pub(super) name: &'static str,
    /// `max`, `min` or `forbid`.
    pub(super) bound: &'static str,
    #[serde(skip)]
    pub(super) subject: String,
    pub(super) pid: Option<u32>,
    pub(super) r#loop: Option<usize>,
    pub(super) unit: &'static str,
    pub(super) limit: f64,
    /// The figure, or the number of such findings. It is `None` if the run does not tell.
    pub(super) value: Option<f64>,
    pub(crate) outcome: Outcome,
    /// The summaries of the forbidden findings.
    pub(crate) findings: Vec<String>,
}

/// How a run meets the demands.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// What it comes to.
    pub outcome: Outcome,
    /// Why it cannot pass, each reason with what to do. Safe to print.
    pub doubts: Vec<String>,
    pub(crate) checks: Vec<Row>,
}

/// A loop, a program or the board, with its figures.
struct Subject {
    label: String,
    pid: Option<u32>,
    loop_number: Option<usize>,
    readings: Vec<Reading>,
    too_short: Option<String>,
}

impl Check {
    /// Holds a run to the demands. A budget on a loop's or a program's figure holds for each of them.
    pub fn of(analysis: &Analysis, demands: &Demands) -> Self {
        let evidence = &analysis.evidence;
        let is_chosen =
            |program: &&TracedProgram| demands.program.as_ref().is_none_or(|word| matching::is_called(program, word));
        let programs: Vec<_> = evidence.programs.iter().filter(is_chosen).collect();
        let subjects = subjects(analysis, &programs, demands.loop_number);
        let mut check =
            Self { outcome: Outcome::Passed, doubts: doubts::of_run("The run", evidence), checks: Vec::new() };
        if let Some(word) = demands.program.as_ref().filter(|_| programs.is_empty()) {
            let known = Vec::from_iter(evidence.programs.iter().map(|program| program.label.as_str())).join(", ");
            check.doubts.push(format!("The run has no program \"{}\". It has: {known}.", printable(word)));
        }
        for (bound, budgets) in [("max", &demands.max), ("min", &demands.min)] {
            budgets.iter().for_each(|budget| check.add_budget(bound, budget, &subjects));
        }
        let has_frames = subjects.iter().any(|subject| subject.loop_number.is_some());
        for forbidden in &demands.forbidden {
            let is_about_others = |pid: Option<u32>| {
                demands.program.is_some() && pid.is_some() && programs.iter().all(|it| it.pid != pid)
            };
            let found = analysis
                .findings
                .iter()
                .filter(|it| forbidden.covers(it) && !is_about_others(it.process.as_ref().map(|(pid, _)| *pid)));
            let found =
                found.filter(|it| it.loop_number.zip(demands.loop_number).is_none_or(|(own, chosen)| own == chosen));
            check.add_forbidden(
                *forbidden,
                found.map(|it| it.summary.clone()).collect(),
                lacking_for(*forbidden, evidence, has_frames),
            );
        }
        check.outcome = match check.checks.iter().any(|row| row.outcome == Outcome::Failed) {
            // Data that is missing can make a figure too low, so it is no proof of a failure of that kind.
            true if evidence.losses.is_empty()
                || check.checks.iter().any(|it| it.outcome == Outcome::Failed && it.bound != "min") =>
            {
                Outcome::Failed
            }
            _ if check.doubts.is_empty() => Outcome::Passed,
            _ => Outcome::CannotJudge,
        };
        check
    }

    fn add_budget(&mut self, bound: &'static str, budget: &Budget, subjects: &[Subject]) {
        let (name, unit, limit) = (budget.figure.name, budget.figure.unit, budget.limit);
        let (subject, findings, outcome) = (String::new(), Vec::new(), Outcome::CannotJudge);
        let lacking =
            Row { name, bound, subject, pid: None, r#loop: None, unit, limit, value: None, outcome, findings };
        let rows_before = self.checks.len();
        for subject in subjects {
            let Some(reading) = subject.readings.iter().find(|reading| budget.is_on(&reading.figure)) else { continue };
            let holds = if bound == "max" { reading.value <= limit } else { reading.value >= limit };
            let too_short =
                subject.too_short.clone().filter(|doubt| budget.figure != FRAMES && !self.doubts.contains(doubt));
            self.doubts.extend(too_short);
            self.checks.push(Row {
                subject: subject.label.clone(),
                pid: subject.pid,
                r#loop: subject.loop_number,
                value: Some(reading.value),
                outcome: if holds { Outcome::Passed } else { Outcome::Failed },
                ..lacking.clone()
            });
        }
        if self.checks.len() == rows_before {
            let has_frames = subjects.iter().any(|subject| subject.loop_number.is_some());
            let has =
                |figure: Figure| subjects.iter().flat_map(|it| &it.readings).any(|it| it.figure.name == figure.name);
            let is_of_requests = name.contains("token") || [REQUESTS, STEP_RATE].contains(&budget.figure);
            let advice = match is_of_requests {
                _ if has_frames && budget.figure == DROPPED => {
                    "No loop keeps a beat. Say with --deadline how long a frame may take"
                }
                true if has(STEP_RATE) => "A step of its model may hold several tokens, so hold it to steps_per_s",
                true if !has(REQUESTS) => {
                    "No language model answered a request. Trace one in the mode `graphs` or `kernels`"
                }
                _ => "Trace the program in the mode `kernels`, on a board that has this reading",
            };
            self.doubts.push(format!("The run has no {name}. {advice}."));
            self.checks.push(lacking);
        }
    }

    fn add_forbidden(&mut self, forbidden: Forbidden, findings: Vec<String>, lacking: Option<&str>) {
        let (name, lacking) = (forbidden.name(), lacking.filter(|_| findings.is_empty()));
        self.doubts.extend(
            lacking.map(|what| format!("The run cannot show {name}, since it has no {what}. Record one that has.")),
        );
        let outcome = match (lacking, findings.is_empty()) {
            (Some(_), _) => Outcome::CannotJudge,
            (None, true) => Outcome::Passed,
            (None, false) => Outcome::Failed,
        };
        let (subject, value) = (String::new(), lacking.is_none().then_some(findings.len() as f64));
        let unit = metric::COUNT;
        self.checks.push(Row {
            name,
            bound: "forbid",
            subject,
            pid: None,
            r#loop: None,
            unit,
            limit: 0.0,
            value,
            outcome,
            findings,
        });
    }
}

fn subjects(analysis: &Analysis, programs: &[&TracedProgram], loop_number: Option<usize>) -> Vec<Subject> {
    let (evidence, mut subjects) = (&analysis.evidence, Vec::new());
    for program in programs {
        let loops = matching::loops_of(analysis, program);
        let mut readings = [tokens::of_requests(analysis, program), figures::of_memory(evidence, program)].concat();
        readings.extend(
            GPU_TIME_A_SECOND.read(Kernels::of_second(evidence, program).time_ns(), None).filter(|_| loops.is_empty()),
        );
        let is_chosen = |it: &&crate::analysis::LoopMeasures| {
            loop_number.map_or_else(|| matching::loop_matters(evidence, it), |number| number == it.of.number)
        };
        subjects.extend(loops.into_iter().filter(is_chosen).map(|measures| Subject {
            label: measures.of.label.clone(),
            pid: program.pid,
            loop_number: Some(measures.of.number),
            readings: figures::of_loop(evidence, measures),
            too_short: doubts::too_short("The run", measures),
        }));
        subjects.push(Subject {
            label: program.label.clone(),
            pid: program.pid,
            loop_number: None,
            readings,
            too_short: None,
        });
    }
    let readings = figures::of_board(evidence);
    subjects.push(Subject { label: "the board".to_owned(), pid: None, loop_number: None, readings, too_short: None });
    subjects
}

/// Returns what a run would need for a kind of finding to show, if it lacks that.
fn lacking_for(forbidden: Forbidden, evidence: &Evidence, has_frames: bool) -> Option<&'static str> {
    let is = |kinds: &[crate::analysis::FindingKind]| kinds.iter().any(|kind| forbidden == Forbidden::Kind(kind.name));
    let has_kernels = evidence.programs.iter().any(|program| program.busy.total_ns() > 0);
    let has_memory = evidence.series(metric::MEMORY_USED).is_some()
        || !evidence.processes.is_empty()
        || evidence.programs.iter().any(|program| program.memory.is_some());
    let needs_agent = [
        event::OOM_KILL,
        event::ALLOCATION_FAILED,
        event::GPU_FAULT,
        event::OVER_CURRENT,
        "memory_not_returned",
        "stack_reservation",
    ];
    let needs_agent = needs_agent.into_iter().any(|kind| forbidden == Forbidden::Kind(kind));
    let has_heat =
        evidence.series(metric::THROTTLE_ACTIVE).is_some() || evidence.family("temperature.").next().is_some();
    let needs = [
        (is(&[slow_frames::SLOW_FRAME, freezes::FREEZE]) && !has_frames, "frames"),
        (is(&[contention::GPU_CONTENTION, starvation::GPU_STARVED]) && !has_kernels, "kernels"),
        (is(&[leaks::MEMORY_LEAK]) && !has_memory, "readings of memory"),
        (is(&[exhaustion::MEMORY_EXHAUSTED]) && evidence.series(metric::MEMORY_TOTAL).is_none(), "total of RAM"),
        (needs_agent && is_imported(&evidence.board), "events or allocations, which only the agent records"),
        (is(&[throttling::THERMAL_THROTTLE]) && !has_heat, "temperatures"),
    ];
    needs.into_iter().find(|(is_lacking, _)| *is_lacking).map(|(_, what)| what)
}
