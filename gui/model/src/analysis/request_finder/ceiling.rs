//! The most steps a second that the memory allows: each decode step reads all of a model's weights once.

use std::ops::RangeInclusive;

use serde::Serialize;
use tegralens_common::text::{printable, quantity};
use tegralens_protocol::metric::{self, BYTES, HERTZ};

use crate::analysis::evidence::{Evidence, TracedProgram};

/// Each module's part number or its start, the width of its memory bus in bits, and its highest memory clock in MHz.
const MODULES: [(&str, f64, f64); 11] = [
    ("p2180", 64.0, 1600.0),
    ("p3448", 64.0, 1600.0),
    ("p3310", 128.0, 1866.0),
    ("p3489", 128.0, 1600.0),
    ("p3636", 128.0, 1600.0),
    ("p2888", 256.0, 2133.0),
    ("p3668", 128.0, 1866.0),
    ("p3701", 256.0, 3199.0),
    ("p3767-0004", 64.0, 3199.0),
    ("p3767", 128.0, 3199.0),
    ("p3834", 256.0, 4266.0),
];

/// A clock counts as the module's highest from this share of it on.
const FULL_CLOCK_SHARE: f64 = 0.95;

/// If less than this share of a program's memory was copied to the GPU, the trace has missed the loading.
const LOADED_SHARE: f64 = 0.1;

/// An estimate of the highest rate of decoding.
#[derive(Clone, Debug, Serialize)]
pub struct Ceiling {
    /// The rate, or `None` if the model runs faster, and so reads less than its size in a step.
    pub steps_per_s: Option<f64>,
    /// The size that is taken for the model's.
    pub model_bytes: u64,
    /// Where that size is from: `given`, `loaded` or `allocated`.
    pub model_bytes_source: &'static str,
    /// The mean memory clock while it decoded.
    pub memory_clock_hz: f64,
    /// What the memory can deliver at that clock.
    pub bandwidth_bytes_per_s: f64,
    /// Whether the memory clock never reached the module's highest, in a power mode that has limits.
    pub held_by_power_mode: bool,
    /// All of that in sentences, safe to print.
    #[serde(skip)]
    pub sentences: Vec<String>,
}

/// Returns the model's size, the word for where that is from, and a phrase for it.
fn model_bytes(
    evidence: &Evidence,
    program: &TracedProgram,
    time_ns: i64,
) -> Option<(f64, &'static str, &'static str)> {
    let allocated = program.memory.as_ref().and_then(|memory| memory.total.value_at(time_ns));
    let loaded = program.loop_detector.loaded_bytes() as f64;
    let given = evidence.model_bytes.map(|bytes| (bytes as f64, "given", "the model's"));
    let found = match allocated {
        Some(bytes) if loaded > bytes || loaded < LOADED_SHARE * bytes => {
            (bytes, "allocated", "what it has allocated,")
        }
        _ => (loaded, "loaded", "what it copied to the GPU at its start,"),
    };
    given.or(Some(found)).filter(|(bytes, ..)| *bytes >= 1e6)
}

impl Ceiling {
    /// `spans_ns` are those of decoding, in which the GPU worked for `gpu_ns` in each step. Returns `None` where the
    /// module, its memory clock or the model's size is unknown.
    pub(super) fn of(
        evidence: &Evidence,
        program: &TracedProgram,
        spans_ns: &[RangeInclusive<i64>],
        [interval_ns, gpu_ns]: [f64; 2],
    ) -> Option<Self> {
        let module = evidence.board.module.as_deref()?;
        let &(_, bus_bits, top_mhz) = MODULES.iter().find(|(known, ..)| module.starts_with(known))?;
        let (mut sum_hz, mut all_ns, mut highest_hz) = (0.0, 0.0, 0.0_f64);
        for span_ns in spans_ns {
            let Some([_, mean_hz, most_hz]) = evidence.min_mean_max(metric::EMC_CLOCK, span_ns) else { continue };
            let length_ns = (span_ns.end() - span_ns.start()) as f64;
            (sum_hz, all_ns, highest_hz) = (sum_hz + mean_hz * length_ns, all_ns + length_ns, highest_hz.max(most_hz));
        }
        let clock_hz = Some(sum_hz / all_ns).filter(|hertz| *hertz > 0.0)?;
        let (bytes, source, phrase) = model_bytes(evidence, program, *spans_ns.last()?.end())?;

        // The memory moves data on both edges of its clock.
        let bandwidth = |hertz: f64| hertz * 2.0 * bus_bits / 8.0;
        let steps_per_s = Some(bandwidth(clock_hz) / bytes).filter(|ceiling| 1e9 / gpu_ns <= *ceiling);
        let [clock, top] = [clock_hz, top_mhz * 1e6].map(|hertz| quantity(hertz, HERTZ));
        let basis = format!("{:.1} GB/s at a memory clock of {clock}", bandwidth(clock_hz) / 1e9);
        let size = format!("{phrase} {}", quantity(bytes, BYTES));
        let mut sentences = vec![match steps_per_s {
            Some(ceiling) => format!(
                "The memory allows about {ceiling:.1} steps a second, and it reaches {:.0}% of that. This is an estimate from {basis}, and {size}.",
                100.0 * 1e9 / interval_ns / ceiling
            ),
            None => format!(
                "No ceiling is given: {basis} could not read {size} in each step. A mixture of experts reads only a part, and a cache may be unused. `report --model-size` takes the size that a step reads."
            ),
        }];
        let mode = evidence.board.power_mode.as_deref();
        let is_low = highest_hz < FULL_CLOCK_SHARE * top_mhz * 1e6 && clock_hz >= FULL_CLOCK_SHARE * highest_hz;
        let limiting_mode = mode.filter(|mode| is_low && !mode.to_uppercase().starts_with("MAXN"));
        let gain = format!(
            "This module reaches {top}, which would raise the ceiling by {:.0}%",
            100.0 * (top_mhz * 1e6 / clock_hz - 1.0)
        );
        sentences.push(match limiting_mode {
            Some(mode) => format!(
                "The power mode {} most likely holds it down: the memory clock stayed at {clock}. {gain}; `sudo nvpmodel` sets the mode.",
                printable(mode)
            ),
            None if is_low => format!("The memory clock stayed at {clock}. {gain}."),
            None if clock_hz >= FULL_CLOCK_SHARE * top_mhz * 1e6 => {
                "The memory ran at this module's highest clock, so no power mode raises the ceiling.".to_owned()
            }
            None => format!("The memory clock rose and fell. {gain}; `sudo jetson_clocks` holds it up."),
        });
        Some(Self {
            steps_per_s,
            model_bytes: bytes as u64,
            model_bytes_source: source,
            memory_clock_hz: clock_hz,
            bandwidth_bytes_per_s: bandwidth(clock_hz),
            held_by_power_mode: limiting_mode.is_some(),
            sentences,
        })
    }
}
