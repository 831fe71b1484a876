//! The metrics of a log, under the names that the agent gives them.

use foldhash::HashMap;
use tegralens_protocol::{Metric, metric};

/// Five times what Thor prints.
pub(super) const MAX_COLUMNS: usize = 512;
pub(super) const MAX_NAME_BYTES: usize = 32;

/// Which metric a field is, and what its raw values count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Column<'a> {
    /// In KiB.
    Size(&'static str),
    Count(&'static str),
    /// In thousandths of a percent, as all loads but those of cores.
    Load(&'static str),
    /// In MHz, as all clocks.
    Clock(&'static str),
    CoreLoad(u8),
    CoreClock(u8),
    EngineLoad(&'a str),
    EngineClock(&'a str),
    /// In thousandths of a degree.
    Zone(&'a str),
    /// In milliwatts.
    Rail(&'a str),
}

impl<'a> Column<'a> {
    /// One that borrows nothing, unless the name is too long.
    fn key(self) -> Option<[u8; MAX_NAME_BYTES + 2]> {
        let (shape, name) = match &self {
            Self::Size(name) | Self::Count(name) | Self::Load(name) | Self::Clock(name) => (0, name.as_bytes()),
            Self::CoreLoad(core) => (1, std::slice::from_ref(core)),
            Self::CoreClock(core) => (2, std::slice::from_ref(core)),
            Self::EngineLoad(name) => (3, name.as_bytes()),
            Self::EngineClock(name) => (4, name.as_bytes()),
            Self::Zone(name) => (5, name.as_bytes()),
            Self::Rail(name) => (6, name.as_bytes()),
        };
        let mut key = [shape; MAX_NAME_BYTES + 2];
        key.get_mut(2..2 + name.len())?.copy_from_slice(name);
        Some(key)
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

/// tegrastats cuts a zone's name at its first dash.
fn zone(name: &str) -> String {
    let known = match name {
        "thermal" => "thermal-fan-est",
        "PMIC" => "pmic-die",
        other => other,
    };
    known.to_ascii_lowercase()
}

#[derive(Default)]
pub(super) struct Columns {
    pub(super) metrics: Vec<Metric>,
    /// Several spellings may be one metric.
    indexes: HashMap<[u8; MAX_NAME_BYTES + 2], usize>,
}

impl Columns {
    pub(super) fn find(&self, column: Column<'_>) -> Option<usize> {
        self.indexes.get(&column.key()?).copied()
    }

    /// `None` past the limits.
    #[inline]
    pub(super) fn find_or_add(&mut self, column: Column<'_>) -> Option<usize> {
        self.find(column).or_else(|| self.add(column))
    }

    #[cold]
    fn add(&mut self, column: Column<'_>) -> Option<usize> {
        let key = column.key().filter(|_| self.indexes.len() < MAX_COLUMNS)?;
        let metric = column.metric();
        let index = self.metrics.iter().position(|known| known.name == metric.name).unwrap_or_else(|| {
            self.metrics.push(metric);
            self.metrics.len() - 1
        });
        self.indexes.insert(key, index);
        Some(index)
    }
}
