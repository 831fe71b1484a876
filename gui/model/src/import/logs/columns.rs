//! The metrics of a log, under the names that the agent gives them.

use foldhash::HashMap;
use tegralens_protocol::{Metric, metric};

/// This is five times what Thor prints.
pub(in crate::import) const MAX_COLUMNS: usize = 512;
pub(in crate::import) const MAX_NAME_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::import) enum Value {
    Absent,
    Off,
    /// What the power chip shows in place of a temperature.
    Constant,
    Raw(i64),
}

/// The values of one sample, by the index of their columns.
pub(in crate::import) type Row = Vec<Value>;

impl Value {
    pub(in crate::import) fn raw(self) -> Option<i64> {
        if let Self::Raw(raw) = self { Some(raw) } else { None }
    }

    /// Returns what a zone's reading stands for.
    pub(in crate::import) fn of_zone(name: &str, millidegrees: i64) -> Self {
        /// What a zone without power shows.
        const SWITCHED_OFF_MILLIDEGREES: i64 = -256_000;

        match millidegrees {
            SWITCHED_OFF_MILLIDEGREES => Self::Off,
            50_000 | 100_000 if name == "PMIC" => Self::Constant,
            _ => Self::Raw(millidegrees),
        }
    }
}

/// Which metric a field is, and what its raw values count.
#[derive(Clone, Copy)]
pub(in crate::import) enum Column<'a> {
    /// A size in KiB.
    Size(&'static str),
    Count(&'static str),
    /// A load in thousandths of a percent, as all loads are except those of cores.
    Load(&'static str),
    /// A clock in MHz, as all clocks are.
    Clock(&'static str),
    CoreLoad(u8),
    CoreClock(u8),
    EngineLoad(&'a str),
    EngineClock(&'a str),
    /// The same in kHz, as jtop has it.
    EngineKilohertz(&'a str),
    /// A temperature in thousandths of a degree.
    Zone(&'a str),
    /// A power in milliwatts.
    Rail(&'a str),
}

impl Column<'_> {
    /// Returns a number for the column's variant, and its name.
    #[inline(always)]
    fn key(&self) -> (u8, &[u8]) {
        match self {
            Self::Size(name) | Self::Count(name) | Self::Load(name) | Self::Clock(name) => (0, name.as_bytes()),
            Self::CoreLoad(core) => (1, std::slice::from_ref(core)),
            Self::CoreClock(core) => (2, std::slice::from_ref(core)),
            Self::EngineLoad(name) => (3, name.as_bytes()),
            Self::EngineClock(name) => (4, name.as_bytes()),
            Self::Zone(name) => (5, name.as_bytes()),
            Self::Rail(name) => (6, name.as_bytes()),
            Self::EngineKilohertz(name) => (7, name.as_bytes()),
        }
    }

    fn metric(self) -> Metric {
        let load = |name| Metric::new(name, metric::PERCENT).scaled(1, 1000);
        let clock = |name| Metric::new(name, metric::HERTZ).scaled(1_000_000, 1);
        match self {
            Self::Size(name) => Metric::new(name, metric::BYTES).scaled(1024, 1),
            Self::Count(name) => Metric::new(name, metric::COUNT),
            Self::Load(name) => load(name.to_owned()),
            Self::Clock(name) => clock(name.to_owned()),
            Self::CoreLoad(core) => Metric::new(metric::cpu_load(core.into()), metric::PERCENT),
            Self::CoreClock(core) => clock(metric::cpu_clock(core.into())),
            Self::EngineLoad(name) => load(metric::engine_load(&engine(name))),
            Self::EngineClock(name) => clock(metric::engine_clock(&engine(name))),
            Self::EngineKilohertz(name) => {
                Metric::new(metric::engine_clock(&engine(name)), metric::HERTZ).scaled(1000, 1)
            }
            Self::Zone(name) => Metric::new(metric::temperature(&zone(name)), metric::CELSIUS).scaled(1, 1000),
            Self::Rail(name) => Metric::new(metric::power(name), metric::WATTS).scaled(1, 1000),
        }
    }
}

fn engine(name: &str) -> String {
    let known = match name {
        "MSENC" | "NVENC0" => "nvenc",
        "NVDEC0" => "nvdec",
        "NVJPG0" => "nvjpg",
        "NVDLA0" => "dla0",
        "NVDLA1" => "dla1",
        other => other,
    };
    known.to_ascii_lowercase()
}

/// Returns the agent's name for a zone. tegrastats cuts a zone's name at its first dash.
fn zone(name: &str) -> String {
    match name.to_ascii_lowercase() {
        name if name == "thermal" => "thermal-fan-est".to_owned(),
        name if name == "pmic" => "pmic-die".to_owned(),
        name => name,
    }
}

/// One way in which a log has spelt a metric.
struct Spelling {
    shape: u8,
    name: Box<[u8]>,
    metric: usize,
    /// The spelling that followed it last. Lines seldom differ in their fields, so this saves most lookups.
    next: usize,
}

#[derive(Default)]
pub(in crate::import) struct Columns {
    pub(in crate::import) metrics: Vec<Metric>,
    spellings: Vec<Spelling>,
    /// The index of each spelling, by shape and name.
    indexes: [HashMap<Box<[u8]>, usize>; 8],
    last: usize,
}

impl Columns {
    pub(in crate::import) fn find(&self, column: Column<'_>) -> Option<usize> {
        let (shape, name) = column.key();
        self.indexes[usize::from(shape)].get(name).map(|&index| self.spellings[index].metric)
    }

    /// Returns the index of a column's metric, or `None` beyond the limits.
    #[inline(always)]
    pub(in crate::import) fn find_or_add(&mut self, column: Column<'_>) -> Option<usize> {
        let (shape, name) = column.key();
        let is_it = |&next: &usize| self.spellings[next].shape == shape && self.spellings[next].name.iter().eq(name);
        let expected = self.spellings.get(self.last).map(|last| last.next).filter(is_it);
        self.last = expected.or_else(|| self.look_up(column))?;
        Some(self.spellings[self.last].metric)
    }

    #[cold]
    fn look_up(&mut self, column: Column<'_>) -> Option<usize> {
        let (shape, name) = column.key();
        let index = self.indexes[usize::from(shape)].get(name).copied().unwrap_or(self.spellings.len());
        if index == self.spellings.len() {
            let metric = (index < MAX_COLUMNS && name.len() <= MAX_NAME_BYTES).then(|| column.metric())?;
            let known = self.metrics.iter().position(|known| known.name == metric.name);
            self.spellings.push(Spelling {
                shape,
                name: name.into(),
                metric: known.unwrap_or(self.metrics.len()),
                next: 0,
            });
            self.metrics.extend(known.is_none().then_some(metric));
            self.indexes[usize::from(shape)].insert(name.into(), index);
        }
        self.spellings[self.last].next = index;
        Some(index)
    }
}
