//! The GPU's hardware counters, by CUPTI's PM sampling, which sees the whole GPU and replays nothing.
//!
//! Only the [`sampler`] and `passes`, each a process of its own, load [`cupti`]. The sampler sends to the probe socket.
//! The agent passes its samples on, and keeps their means and its faults in the [`counter_state`], which a sensor
//! reads.

mod choice;
mod counter_state;
mod cupti;
mod passes;
pub(crate) mod sampler;
pub(crate) mod supervisor;
mod zero_pages;

use std::path::Path;

use tegralens_protocol::{Gap, GapCause};

use cupti::Cupti;

pub(crate) use choice::CounterSelection;
pub(crate) use counter_state::CounterState;
pub(crate) use passes::Explanation;

pub(crate) const MAX_RATE_HZ: u32 = 1000;

/// NVIDIA's name of each chip, and what people or the device tree call it.
const CHIPS: [(&str, &[&str]); 6] = [
    ("GA10B", &["orin", "tegra234"]),
    ("GB10B", &["thor", "tegra264"]),
    ("GH100", &["hopper", "h100", "h200"]),
    ("GV11B", &["xavier", "tegra194"]),
    ("GP10B", &["tx2", "tegra186"]),
    ("GM20B", &["tx1", "tegra210"]),
];

fn failed(detail: impl Into<String>) -> Gap {
    Gap::new(GapCause::Failed, detail)
}

fn chip_among(names: &str) -> Option<String> {
    let is_named = |aliases: &[&str]| names.split(['\0', ',']).any(|name| aliases.contains(&name));
    CHIPS.iter().find(|(_, aliases)| is_named(aliases)).map(|(chip, _)| (*chip).to_owned())
}

/// The device tree's names for the board. It is empty on other machines.
fn compatible(root: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(root.join("proc/device-tree/compatible")).unwrap_or_default()).into_owned()
}

/// Explains the passes on the chip that is named, or else on this machine's.
pub(crate) fn explain(root: &Path, chip: Option<&str>, wanted: &CounterSelection) -> Result<Explanation, Gap> {
    let cupti = Cupti::load()?;
    cupti.check_driver()?;
    let chip = match chip {
        Some(name) => chip_among(&name.to_lowercase()).unwrap_or_else(|| name.to_uppercase()),
        None => chip_among(&compatible(root)).map_or_else(|| cupti.start_and_name_chip(false), Ok).map_err(|gap| {
            failed(format!("name the chip, as in --chip orin. This machine's is not known: {}", gap.detail))
        })?,
    };
    Explanation::of(&cupti.chip(&chip, Vec::new())?, wanted)
}
