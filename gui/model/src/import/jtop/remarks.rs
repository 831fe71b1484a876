//! Says what a jtop log cannot tell, and what of it could not be used.

use std::collections::BTreeSet;

use tegralens_common::text::{cut, printable};

use super::header::{Header, MEMORY_SHARE, Meaning, Release};

/// No more headings or power modes than this are named.
const MAX_NAMED: usize = 8;
const MAX_NAME_BYTES: usize = 40;

#[derive(Default)]
pub(super) struct Notes {
    pub(super) broken_rows: u64,
    pub(super) rows_without_time: u64,
    pub(super) is_last_number_dropped: bool,
    pub(super) is_gzip_broken: bool,
    pub(super) has_fractions: bool,
    pub(super) has_no_date: bool,
    bad_cells: u64,
    first_bad_cell: String,
    /// The release, if the log has a column for RAM.
    release_of_ram: Option<Release>,
    faulty: BTreeSet<String>,
    unknown: BTreeSet<String>,
    /// The power modes in the order of their first appearance.
    power_modes: Vec<String>,
}

fn shown(text: &str) -> String {
    printable(cut(text, MAX_NAME_BYTES))
}

impl Notes {
    pub(super) fn note_columns(&mut self, header: &Header, release: Release, meanings: &[Meaning]) {
        self.release_of_ram = header.has("RAM").then_some(release);
        for (heading, meaning) in header.headings.iter().zip(meanings) {
            let headings = match meaning {
                Meaning::Faulty => &mut self.faulty,
                Meaning::Unknown => &mut self.unknown,
                Meaning::Time | Meaning::PowerMode | Meaning::Metric(..) | Meaning::Redundant => continue,
            };
            headings.extend((headings.len() < MAX_NAMED).then(|| shown(heading)));
        }
    }

    pub(super) fn note_bad_cell(&mut self, cell: &str, metric: &str) {
        if self.bad_cells == 0 {
            self.first_bad_cell = format!("“{}” for {}", shown(cell), shown(metric));
        }
        self.bad_cells += 1;
    }

    pub(super) fn note_power_mode(&mut self, cell: &str) {
        let mode = shown(cell);
        if !mode.is_empty() && self.power_modes.len() < MAX_NAMED && !self.power_modes.contains(&mode) {
            self.power_modes.push(mode);
        }
    }

    pub(super) fn power_mode(&self) -> Option<String> {
        self.power_modes.first().cloned()
    }

    /// Returns the remarks, each with whether samples were lost.
    pub(super) fn remarks(&self) -> Vec<(String, bool)> {
        let Self { broken_rows, rows_without_time, bad_cells, first_bad_cell, .. } = self;
        let losses = [
            (*broken_rows > 0)
                .then(|| format!("Rows that are cut, or do not fit the headings, were dropped: {broken_rows}.")),
            (*rows_without_time > 0).then(|| format!("Rows without a time were dropped: {rows_without_time}.")),
            (*bad_cells > 0).then(|| {
                format!("Cells that hold no possible value were dropped: {bad_cells}, first {first_bad_cell}.")
            }),
            self.is_last_number_dropped
                .then(|| "A number that ends a line without a line end may be cut, so it was dropped.".into()),
            self.is_gzip_broken.then(|| "The rest of the log was not read: its gzip stream is cut or damaged.".into()),
        ];
        let listed =
            |start: &str, names: Vec<String>| (!names.is_empty()).then(|| format!("{start}: {}.", names.join(", ")));
        let memory = self.release_of_ram.map(|release| match release {
            Release::Current => format!(
                "jtop logs RAM only as a share, {MEMORY_SHARE}, so there are no sizes and no findings on memory."
            ),
            Release::Three | Release::EarlyFour => {
                "jtop logs no total of RAM, and its memory.used is the total less what is available.".to_owned()
            }
        });
        let others = [
            Some("A jtop log has no processes, kernels, throttle state or clocks of the CPU and the GPU.".to_owned()),
            memory,
            self.has_no_date.then(|| {
                "The log's dates are missing or can be read in two ways, so only its times of day count.".into()
            }),
            listed(
                "This release of jtop writes wrong values into these columns, which are left out",
                self.faulty.iter().cloned().collect(),
            ),
            listed("Columns of no known meaning are left out", self.unknown.iter().cloned().collect()),
            listed("The power mode changes within the log", self.power_modes.clone())
                .filter(|_| self.power_modes.len() > 1),
        ];
        let losses = losses.into_iter().flatten().map(|text| (text, true));
        losses.chain(others.into_iter().flatten().map(|text| (text, false))).collect()
    }
}
