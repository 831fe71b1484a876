//! Finds the headings of a jtop log, and works out what each column means in the release that wrote it.

use tegralens_protocol::metric;

use crate::import::logs::columns::{Column, Columns, MAX_COLUMNS};

/// jtop writes commas, and spreadsheets save the others.
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The names of the engines begin with these.
const ENGINES: [&str; 12] =
    ["APE", "CVNAS", "DLA", "MSENC", "NVDEC", "NVDLA", "NVENC", "NVJPG", "OFA", "PVA", "SE", "VIC"];

// These metrics are only in jtop's logs.
pub(super) const MEMORY_SHARE: &str = "memory.used_share";
const SWAP_SHARE: &str = "swap.used_share";
const IRAM_SHARE: &str = "iram.used_share";
const JETSON_CLOCKS: &str = "jetson_clocks";

/// The releases whose columns differ in their meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Release {
    Three,
    /// 4.0 and 4.1.
    EarlyFour,
    /// 4.2 and later.
    Current,
}

/// How the cells of a column are written.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reading {
    /// A percentage. The raw value is that times this factor.
    Percent(f64),
    /// A number from 0 to 1.
    Fraction,
    /// A whole number. The raw value is that times this factor.
    Whole(f64),
    /// The temperature of a zone.
    Degrees(String),
    /// `ON` or `OFF`.
    Switch,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Meaning {
    Time,
    PowerMode,
    /// The index of a metric, and how its cells are written.
    Metric(usize, Reading),
    /// It only repeats what other columns say.
    Redundant,
    /// jtop is known to write wrong values into it.
    Faulty,
    Unknown,
}

/// The row of headings.
#[derive(Debug, PartialEq)]
pub(super) struct Header {
    pub(super) delimiter: u8,
    pub(super) headings: Vec<String>,
}

/// Splits a line of CSV into trimmed cells.
pub(super) fn cells(line: &[u8], delimiter: u8) -> Vec<String> {
    // A byte order mark is this or, in UTF-16, no valid UTF-8.
    let line = String::from_utf8_lossy(line);
    let line = line.trim_start_matches(['\u{feff}', char::REPLACEMENT_CHARACTER, ' ']).as_bytes();
    let mut reader = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
    let (mut text, mut ends) = (vec![0; line.len()], vec![0; MAX_COLUMNS]);
    let (_, _, written, count) = reader.read_record(line, &mut text, &mut ends);
    let bounds = std::iter::once(0).chain(ends[..count].iter().copied()).chain([written]).collect::<Vec<_>>();
    bounds.windows(2).map(|pair| String::from_utf8_lossy(&text[pair[0]..pair[1]]).trim().to_owned()).collect()
}

/// Returns what follows a word in a heading. Case does not count, and `_` may stand for the space.
fn after<'a>(heading: &'a str, word: &str) -> Option<&'a str> {
    let (start, rest) = heading.split_at_checked(word.len())?;
    start.eq_ignore_ascii_case(word).then(|| rest.trim_start_matches([' ', '_']))
}

fn is(heading: &str, name: &str) -> bool {
    heading.replace('_', " ").eq_ignore_ascii_case(name)
}

fn core(heading: &str) -> Option<u8> {
    after(heading, "CPU")?.parse::<u8>().ok()?.checked_sub(1)
}

impl Header {
    /// Returns the headings on a line, if they are jtop's. Users' scripts often drop columns, so a few are enough.
    pub(super) fn find(line: &[u8]) -> Option<Self> {
        DELIMITERS.into_iter().find_map(|delimiter| {
            let header = Self { delimiter, headings: cells(line, delimiter) };
            let is_only_jtops = |heading: &String| {
                ["CPU1", "nvp model", "Power TOT", "power cur", "jetson clocks"].iter().any(|name| is(heading, name))
            };
            let has_company = ["RAM", "GPU", "GPU1", "uptime", "time"].iter().any(|name| header.has(name));
            (header.headings.iter().any(is_only_jtops) && has_company).then_some(header)
        })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.headings.iter().any(|heading| is(heading, name))
    }

    fn names_after<'a>(&'a self, word: &'a str) -> impl Iterator<Item = &'a str> {
        self.headings.iter().filter_map(move |heading| after(heading, word)).filter(|name| !name.is_empty())
    }

    /// Tells the release. `is_ram_a_share` is what the first row shows, which decides where columns were dropped.
    pub(super) fn release(&self, is_ram_a_share: Option<bool>) -> Release {
        let is_older = ["power cur", "power avg", "fan"].iter().any(|name| self.has(name));
        if !is_older && (self.has("Power TOT") || is_ram_a_share != Some(false)) {
            Release::Current
        } else if self.has("GPU") {
            Release::Three
        } else {
            Release::EarlyFour
        }
    }

    /// Returns the meaning of each column, and adds its metric to `columns`.
    pub(super) fn meanings(&self, release: Release, columns: &mut Columns) -> Vec<Meaning> {
        let mut meanings = Vec::new();
        for heading in &self.headings {
            let meaning = match self.metric(heading, release) {
                Ok((column, reading)) => {
                    // A second column for one metric, such as a second fan, would overwrite the first.
                    let is_taken =
                        |index: &usize| meanings.iter().any(|it| matches!(it, Meaning::Metric(own, _) if own == index));
                    let index = columns.find_or_add(column).filter(|index| !is_taken(index));
                    index.map_or(Meaning::Unknown, |index| Meaning::Metric(index, reading))
                }
                Err(meaning) => meaning,
            };
            meanings.push(meaning);
        }
        meanings
    }

    /// Returns a column's metric, or else what it means.
    fn metric<'a>(&self, heading: &'a str, release: Release) -> Result<(Column<'a>, Reading), Meaning> {
        let load = |name| (Column::Load(name), Reading::Percent(1000.0));
        let share = |name| (Column::Load(name), Reading::Fraction);
        let size = |name, kibibytes| (Column::Size(name), Reading::Whole(kibibytes));
        let name = heading.replace('_', " ").to_ascii_lowercase();
        Ok(match (name.as_str(), release) {
            ("time", _) => return Err(Meaning::Time),
            ("nvp model", _) => return Err(Meaning::PowerMode),
            ("uptime" | "power avg" | "", _) => return Err(Meaning::Redundant),
            // Release 3 copies `RAM` into these. From 4.2 on, the memory controller's load is a hundred times too low.
            ("emc" | "iram", Release::Three) | ("emc", Release::Current) => return Err(Meaning::Faulty),
            ("jetson clocks", _) => (Column::Count(JETSON_CLOCKS), Reading::Switch),
            ("gpu", _) | ("gpu1", Release::EarlyFour) => load(metric::GPU_LOAD),
            ("emc", _) => load(metric::EMC_LOAD),
            ("mts fg", _) => load("mts.foreground"),
            ("mts bg", _) => load("mts.background"),
            ("ram", Release::Current) => share(MEMORY_SHARE),
            ("swap", Release::Current) => share(SWAP_SHARE),
            ("iram", Release::Current) => share(IRAM_SHARE),
            ("ram", _) => size(metric::MEMORY_USED, 1.0),
            ("swap", _) => size(metric::SWAP_USED, 1024.0),
            ("iram", _) => size("iram.used", 1.0),
            ("power cur" | "power tot", _) => (Column::Rail("total"), Reading::Whole(1.0)),
            ("nvjpg", Release::Three) => (Column::EngineKilohertz("NVJPG"), Reading::Whole(0.001)),
            _ if after(heading, "Fan").is_some() => load(metric::FAN_PWM),
            _ => return self.named_metric(heading, release),
        })
    }

    /// Does the same for the columns whose names the board gives.
    fn named_metric<'a>(&self, heading: &'a str, release: Release) -> Result<(Column<'a>, Reading), Meaning> {
        if let Some(core) = core(heading) {
            Ok((Column::CoreLoad(core), Reading::Percent(1.0)))
        } else if let Some(zone) = after(heading, "Temp").filter(|zone| !zone.is_empty()) {
            Ok((Column::Zone(zone), Reading::Degrees(zone.to_owned())))
        } else if let Some(rail) = after(heading, "Power").filter(|rail| !rail.is_empty()) {
            // Releases 4.2.0 to 4.2.9 write only the last rail, under the name of the last zone.
            let is_misnamed = self.names_after("Power").count() <= 2 && self.names_after("Temp").any(|it| it == rail);
            if is_misnamed { Err(Meaning::Faulty) } else { Ok((Column::Rail(rail), Reading::Whole(1.0))) }
        } else if is_engine(heading) {
            let kilohertz = if release == Release::Current { 1.0 } else { 1000.0 };
            Ok((Column::EngineKilohertz(heading), Reading::Whole(kilohertz)))
        } else {
            Err(Meaning::Unknown)
        }
    }

    /// Returns the indexes of the metrics of the cores.
    pub(super) fn cores(&self, columns: &Columns) -> Vec<usize> {
        self.headings.iter().filter_map(|heading| columns.find(Column::CoreLoad(core(heading)?))).collect()
    }
}

/// `SE`, `DLA0` and `PVA0_CPU_AXI` are engines, and a user's own column `SEQUENCE` is not.
fn is_engine(heading: &str) -> bool {
    let family = heading.split(|letter: char| letter.is_ascii_digit() || letter == '_').next().unwrap_or_default();
    ENGINES.iter().any(|engine| engine.eq_ignore_ascii_case(family))
}
