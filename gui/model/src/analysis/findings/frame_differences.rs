//! Puts into words how one slow frame differs from the median frame around it.

use std::collections::BTreeMap;

use tegralens_common::text::{printable, quantity};
use tegralens_protocol::TraceMode;
use tegralens_protocol::metric::{self, HERTZ};

use super::wording::{percent, time};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::loops::{Delay, Loop};
use crate::clock::length_ns;
use crate::store::loops::{FrameRecord, Gap, OwnAndUsual, SlowFrame};

fn cpu_advice(program: &TracedProgram) -> String {
    let look = "a lock, I/O, garbage collection or a late input";
    match program.cpu.sampled_ns {
        0 if !program.cpu.is_on => {
            format!("{} It gave the GPU nothing to do, as for {look}.", program.how_to_see_cpu_side())
        }
        _ => format!("Look for {look}, since it gave the GPU nothing to do. {}", program.how_to_see_cpu_side()),
    }
}

/// What sets a frame apart, and what to try.
pub(super) struct Differences {
    pub(super) phrases: Vec<String>,
    /// The main difference in a few words, if one stands out.
    pub(super) in_brief: Option<String>,
    pub(super) advice: String,
    /// The full name of the layer that grew, safe to print.
    pub(super) layer: Option<String>,
}

pub(super) fn against(time_ns: OwnAndUsual) -> String {
    format!("{} instead of {}", time(time_ns.own), time(time_ns.usual))
}

/// Returns what the store has kept of a long frame. Of a loop's stages, that is the one that was most delayed.
pub(super) fn details_of<'a>(program: &'a TracedProgram, of: &'a Loop, delay: &Delay) -> Option<&'a SlowFrame> {
    let all = of.parts(&program.loop_detector).flat_map(|part| part.slow.iter());
    let within =
        all.filter(|it| delay.span_ns.contains(it.span_ns.start()) && delay.span_ns.contains(it.span_ns.end()));
    let longest = within.max_by_key(|details| details.time_ns.excess());
    longest.filter(|details| !delay.is_wait && details.time_ns.excess() >= delay.excess_ns() / 2)
}

/// Says where a gap lies, in words that begin with a space.
pub(super) fn gap_place(evidence: &Evidence, gap: Gap) -> String {
    match gap.between.map(|totals| Some(evidence.short_name(totals?))) {
        [Some(before), Some(after)] => format!(" between {before} and {after}"),
        [None, Some(after)] => format!(" before its first work, {after}"),
        [Some(before), None] => format!(" after its last work, {before}"),
        [None, None] => String::new(),
    }
}

/// Returns for how long the loop's stream did other work in a long wait, if that explains much of it.
pub(super) fn other_work_ns(program: &TracedProgram, of: &Loop, delay: &Delay) -> Option<i64> {
    let follows_other_work = delay.is_wait && of.frames[delay.frame].has(FrameRecord::FOLLOWS_OTHER_WORK);
    let busy_ns = || (program.busy_percent(&delay.span_ns) / 100.0 * length_ns(&delay.span_ns) as f64) as i64;
    follows_other_work.then(busy_ns).filter(|busy_ns| *busy_ns >= delay.excess_ns() / 10)
}

/// Finds each difference that accounts for a third of the delay or more.
pub(super) fn of(evidence: &Evidence, own: &Loop, delay: &Delay) -> Differences {
    let (program, frame) = (evidence.program_of(own), &own.frames[delay.frame]);
    let busy_ns = OwnAndUsual { own: frame.busy_ns as i64, usual: own.usual.busy_ns };
    let mut found = Differences { phrases: Vec::new(), in_brief: None, advice: cpu_advice(program), layer: None };
    if delay.is_wait {
        found.phrases.push(format!("the gap since the frame before was {}", against(delay.time_ns)));
        if let Some(other_ns) = other_work_ns(program, own, delay) {
            found.phrases.push(format!("in it the GPU ran work of no such frame for {}", time(other_ns)));
            found.in_brief = Some("other work held its stream".to_owned());
            found.advice = "Spread that work over several frames, or give it a thread and a stream of its own. Select the gap in the window to list its kernels.".to_owned();
        }
    } else if busy_ns.own == 0 && busy_ns.usual == 0 {
        found.phrases.push("its kernels were not traced".to_owned());
        if !program.modes.iter().any(|mode| matches!(mode, TraceMode::Kernels | TraceMode::Full)) {
            found.advice = "Trace in the mode `kernels` or `full` to see where the time went.".to_owned();
        }
    } else if let Some(details) = details_of(program, own, delay) {
        found.add_details(evidence, details);
    } else {
        let (excess_ns, idle_ns) =
            (delay.time_ns.own - own.usual.time_ns, delay.time_ns.own - own.usual.time_ns - busy_ns.excess());
        if idle_ns > excess_ns / 3 && idle_ns > 0 {
            let is_shared = frame.has(FrameRecord::HOLDS_OTHER_WORK);
            let what = if is_shared { "its stream idled or ran another loop's work" } else { "the GPU idled" };
            found.phrases.push(format!("{what} {} longer", time(idle_ns)));
        }
        if busy_ns.excess() > excess_ns / 3 || found.phrases.is_empty() {
            found.phrases.push(format!("its kernels and copies ran for {}", against(busy_ns)));
        }
        if busy_ns.excess() > idle_ns.max(0) || excess_ns <= 0 && busy_ns.own > frame.time_ns() / 2 {
            found.advice =
                "Select a frame in the window to list its kernels, and see which are heavy or new.".to_owned();
            found.in_brief = Some("its kernels took longer".to_owned());
        }
    }

    let before = &own.frames[delay.frame.saturating_sub(16)..delay.frame];
    let Some(usual) = before.iter().min_by_key(|other| other.time_ns().abs_diff(own.usual.time_ns)) else {
        return found;
    };
    let spans_ns = [delay.span_ns.clone(), usual.start_ns..=usual.end_ns];
    if let [Some(own), Some(usual)] = spans_ns.each_ref().map(|span_ns| evidence.mean(metric::GPU_CLOCK, span_ns))
        && !delay.is_wait
        && busy_ns.excess() >= delay.excess_ns() / 3
        && own < 0.9 * usual
    {
        found.phrases.push(format!(
            "the GPU clock read {} instead of {}",
            quantity(own, HERTZ),
            quantity(usual, HERTZ)
        ));
        found.advice =
            "Hold the clock up with `sudo jetson_clocks`, unless the board was throttled then. Its governor lowers it otherwise.".to_owned();
        found.in_brief = Some("the GPU clock was low".to_owned());
    }
    let others = evidence.programs.iter().filter(|other| other.index != program.index && !other.is_sampled);
    let others = others.filter_map(|other| {
        let [own, usual] = spans_ns.each_ref().map(|span_ns| other.busy_percent(span_ns) / 100.0);
        let [busy_ns, more_ns] = [own, own - usual].map(|share| (share * length_ns(&delay.span_ns) as f64) as i64);
        (more_ns > delay.excess_ns() / 3).then_some((other, busy_ns))
    });
    if let Some((other, busy_ns)) = others.max_by_key(|(_, busy_ns)| *busy_ns) {
        found.phrases.push(format!("{} had work on the GPU for about {} of it", other.label, time(busy_ns)));
        found.advice = super::contention::ADVICE.to_owned();
        found.in_brief = Some(format!("{} had the GPU", other.label));
    }
    found
}

/// Returns the innermost layer that has over half of the time that the frame's work gained.
fn grown_layer(evidence: &Evidence, frame: &SlowFrame) -> Option<(u32, OwnAndUsual)> {
    let mut with_inner = BTreeMap::<u32, OwnAndUsual>::new();
    for &(innermost, time_ns) in &frame.layers {
        for layer in evidence.layers_around(innermost) {
            let OwnAndUsual { own, usual } = with_inner.entry(layer).or_default();
            (*own, *usual) = (own.saturating_add(time_ns.own), usual.saturating_add(time_ns.usual));
        }
    }
    // A range around the whole frame has grown with any of its kernels, and so tells nothing.
    let is_whole = |time_ns: &OwnAndUsual| time_ns.usual >= frame.busy_ns.usual / 10 * 9;
    let has_grown = |time_ns: &OwnAndUsual| time_ns.excess() > frame.busy_ns.excess() / 2;
    with_inner.into_iter().rfind(|(_, time_ns)| has_grown(time_ns)).filter(|(_, time_ns)| !is_whole(time_ns))
}

impl Differences {
    fn add_details(&mut self, evidence: &Evidence, frame: &SlowFrame) {
        let (excess_ns, busy_ns, gap) = (frame.time_ns.excess(), frame.busy_ns, frame.gap);
        let idle_ns = excess_ns - busy_ns.excess();
        if gap.length_ns.excess() >= excess_ns / 3 {
            let layer =
                gap.next_layer.map(|it| format!(" of the layer {}", evidence.short_name(it))).unwrap_or_default();
            let place = gap_place(evidence, gap);
            self.phrases.push(format!("a gap of {} on the GPU{place}{layer}", time(gap.length_ns.own)));
        } else if idle_ns >= excess_ns / 3 {
            self.phrases.push(format!(
                "the GPU idled {} longer, in gaps of up to {}",
                time(idle_ns),
                time(gap.length_ns.own)
            ));
        }
        self.in_brief = (!self.phrases.is_empty()).then(|| "the GPU waited for work".to_owned());
        if busy_ns.excess() < excess_ns / 3 {
            return;
        }
        let has_more = percent(frame.executions.excess() as f64, frame.executions.usual as f64) >= 10.0;
        let grown = frame.grown.filter(|(_, time_ns)| time_ns.excess() >= busy_ns.excess() / 2);
        let layer = grown_layer(evidence, frame);
        self.layer = layer.map(|(totals, _)| printable(&evidence.names[totals as usize].label.full));
        let named = layer.map(|it| ("the layer ", it)).or(grown.map(|it| ("", it)));
        let grown = named.map(|(kind, (totals, time_ns))| {
            format!(", above all {kind}{} with {}", evidence.short_name(totals), against(time_ns))
        });
        let what = if has_more {
            format!("{} kernels and copies instead of {}, for", frame.executions.own, frame.executions.usual)
        } else {
            "longer kernels,".to_owned()
        };
        self.phrases.push(format!("{what} {}{}", against(busy_ns), grown.unwrap_or_default()));
        if idle_ns > busy_ns.excess() {
            return;
        }
        let (in_brief, advice) = match has_more {
            true => (
                "it did more work",
                "Spread or bound the work that such a frame adds. Select it in the window to list its kernels.",
            ),
            false => (
                "its kernels took longer",
                "See whether the input was larger. A kernel's time also includes turns of other processes on the GPU, traced or not.",
            ),
        };
        let of_name = named.map(|(kind, (totals, _))| format!("{kind}{} took longer", evidence.short_name(totals)));
        (self.in_brief, self.advice) = (Some(of_name.unwrap_or(in_brief.to_owned())), advice.to_owned());
    }
}
