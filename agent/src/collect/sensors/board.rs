//! Identifies the board. Every part is optional: containers hide them, and other machines lack them.

use std::sync::Arc;

use tegralens_common::text;
use tegralens_protocol::Board;

use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::CachedSearch;
use crate::host::files::{self, Files};
use crate::host::versions::{self, DPKG_STATUS};

pub(crate) const POWER_CONFIGURATION: &str = "etc/nvpmodel.conf";
/// Where `nvpmodel -f` notes the configuration that it was given.
pub(crate) const POWER_CONFIGURATION_POINTER: &str = "var/lib/nvpmodel/conf_file_path";

const JETPACK_BY_L4T: &[(&str, &str)] = &[
    ("32.1.0", "4.2"),
    ("32.2.0", "4.2.1"),
    ("32.2.1", "4.2.2"),
    ("32.2.3", "4.2.3"),
    ("32.3.1", "4.3"),
    ("32.4.2", "4.4 DP"),
    ("32.4.3", "4.4"),
    ("32.4.4", "4.4.1"),
    ("32.5.0", "4.5"),
    ("32.5.1", "4.5.1"),
    ("32.5.2", "4.5.1"),
    ("32.6.1", "4.6"),
    ("32.7.1", "4.6.1"),
    ("32.7.2", "4.6.2"),
    ("32.7.3", "4.6.3"),
    ("32.7.4", "4.6.4"),
    ("32.7.5", "4.6.5"),
    ("32.7.6", "4.6.6"),
    ("34.1.0", "5.0 DP"),
    ("34.1.1", "5.0.1 DP"),
    ("35.1.0", "5.0.2"),
    ("35.2.1", "5.1"),
    ("35.3.1", "5.1.1"),
    ("35.4.1", "5.1.2"),
    ("35.5.0", "5.1.3"),
    ("35.6.0", "5.1.4"),
    ("35.6.1", "5.1.5"),
    ("35.6.2", "5.1.5"),
    ("35.6.3", "5.1.5"),
    ("35.6.4", "5.1.6"),
    ("36.2.0", "6.0 DP"),
    ("36.3.0", "6.0"),
    ("36.4.0", "6.1"),
    ("36.4.2", "6.1 (rev1)"),
    ("36.4.3", "6.2"),
    ("36.4.4", "6.2.1"),
    ("36.4.7", "6.2.1"),
    ("36.5.0", "6.2.2"),
    ("38.2.0", "7.0"),
    ("38.2.1", "7.0"),
    ("38.2.2", "7.0"),
    ("38.4.0", "7.1"),
    ("39.2.0", "7.2"),
    ("39.2.1", "7.2.1"),
];

pub(super) fn sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let (mut status, mut search) = (files.source("var/lib/nvpmodel/status"), CachedSearch::new());
    // The package database takes megabytes, so it is read once.
    let mut packaged_release = None;
    Box::new(move |tick| {
        let (board, modes) = search.get(tick.now_ns, || {
            let l4t = l4t(&files).or_else(|| packaged_release.get_or_insert_with(|| packaged_l4t(&files)).clone());
            (identity(&files, l4t), power_modes(&power_configuration(&files)))
        });
        let power_mode = status.text().ok().and_then(|status| power_mode(&status, modes));
        Sample { board: Some(Board { power_mode, ..board.clone() }), ..Sample::default() }
    })
}

fn identity(files: &Files, l4t: Option<String>) -> Board {
    let label = |paths: &[&str]| paths.iter().find_map(|path| files.label(path).ok());
    let compatible = compatible(files);
    let jetpack = JETPACK_BY_L4T.iter().find(|(release, _)| Some(*release) == l4t.as_deref());
    Board {
        boot_id: label(&["proc/sys/kernel/random/boot_id"]).unwrap_or_default(),
        name: label(&["proc/sys/kernel/hostname", "etc/hostname"]).unwrap_or_default(),
        model: label(&["proc/device-tree/model", "sys/firmware/devicetree/base/model"]),
        module: compatible.iter().find_map(|name| module(name)),
        soc: compatible.into_iter().find(|name| name.starts_with("tegra")),
        jetpack: jetpack.map(|(_, jetpack)| jetpack.to_string()),
        l4t,
        ..Board::default()
    }
}

/// NVIDIA's entries of the device tree's list, the most specific first.
pub(super) fn compatible(files: &Files) -> Vec<String> {
    let paths = ["proc/device-tree/compatible", "sys/firmware/devicetree/base/compatible"];
    let list = paths.iter().find_map(|path| files.text(path).ok()).unwrap_or_default();
    let names = list.split('\0').filter_map(|name| name.trim().strip_prefix("nvidia,"));
    names.take(16).map(|name| text::cut(name, 64).to_owned()).collect()
}

/// The module in a name such as `p3768-0000+p3767-0005-super`, where it can come before or after the carrier.
fn module(name: &str) -> Option<String> {
    const MODULES: [&str; 10] =
        ["p2180", "p3448", "p3310", "p3489", "p3636", "p2888", "p3668", "p3701", "p3767", "p3834"];
    let part = name.split('+').find(|part| MODULES.iter().any(|module| part.starts_with(module)))?;
    Some(part.split('-').take(2).collect::<Vec<_>>().join("-"))
}

/// The L4T release. A line such as `# R36 (release), REVISION: 4.3, …` gives 36.4.3.
pub(super) fn l4t(files: &Files) -> Option<String> {
    let line = files.label("etc/nv_tegra_release").ok()?;
    let (major, rest) = line.strip_prefix("# R")?.split_once(' ')?;
    let revision = rest.split_once("REVISION: ")?.1.split(',').next()?;
    Some(format!("{major}.{}", revision.trim()))
}

/// The version of `nvidia-l4t-core`, such as `32.7.1-20220219090432`, without its date.
fn packaged_l4t(files: &Files) -> Option<String> {
    let search = || {
        let database =
            std::fs::File::open(files.on_disk(DPKG_STATUS)).map_err(|error| files::gap_from_io(DPKG_STATUS, &error))?;
        Ok(versions::packages(database).find(|(name, _)| name == "nvidia-l4t-core").map(|(_, version)| version))
    };
    files.watched(DPKG_STATUS, search).ok()?
}

fn power_configuration(files: &Files) -> String {
    let named = files.label(POWER_CONFIGURATION_POINTER).and_then(|path| files.text(path.trim_start_matches('/')));
    named.or_else(|_| files.text(POWER_CONFIGURATION)).unwrap_or_default()
}

fn word_after<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split(|character: char| character.is_whitespace() || "<>\0".contains(character))
        .find_map(|word| word.strip_prefix(key))
}

/// Whether it is a line such as `< POWER_MODEL ID=2 NAME=MAXN >`.
pub(crate) fn names_power_mode(line: &str) -> bool {
    line.trim_start_matches(['\u{feff}', ' ', '\t']).starts_with('<') && line.contains("POWER_MODEL")
}

fn power_modes(configuration: &str) -> Vec<(u32, String)> {
    let mode =
        |line| Some((word_after(line, "ID=")?.parse().ok()?, text::cut(word_after(line, "NAME=")?, 64).to_owned()));
    configuration.lines().filter(|line| names_power_mode(line)).filter_map(mode).collect()
}

/// The name of the mode in a status such as `pmode:0002`, or else its number.
fn power_mode(status: &str, modes: &[(u32, String)]) -> Option<String> {
    let id: u32 = word_after(status, "pmode:")?.parse().ok()?;
    Some(modes.iter().find(|(known, _)| *known == id).map_or_else(|| format!("mode {id}"), |(_, name)| name.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;

    fn board(contents: &[(&str, &str)]) -> Board {
        SensorTester::new(sensor, contents).sample_after(0).board.unwrap()
    }

    #[test]
    fn the_power_mode_is_looked_up_past_comments() {
        let modes = power_modes(
            "# < POWER_MODEL ID=2 NAME=example >\n< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=2 NAME=MAXN_SUPER>\n",
        );
        assert_eq!(power_mode("pmode:0002 fmode:quiet", &modes).as_deref(), Some("MAXN_SUPER"));
        assert_eq!(power_mode("pmode:0007\n", &modes).as_deref(), Some("mode 7"));
        assert_eq!(power_mode("", &modes), None);
    }

    #[test]
    fn previews_and_revisions_have_their_jetpack_and_an_unknown_release_has_none() {
        let jetpacks =
            [("32", "4.2"), ("34", "1.0"), ("34", "1.1"), ("36", "4.2"), ("99", "1.0")].map(|(major, rest)| {
                board(&[("etc/nv_tegra_release", &format!("# R{major} (release), REVISION: {rest}, GCID: 1"))]).jetpack
            });
        assert_eq!(jetpacks.map(Option::unwrap_or_default), ["4.4 DP", "5.0 DP", "5.0.1 DP", "6.1 (rev1)", ""]);
    }

    #[test]
    fn the_release_and_the_modes_are_also_found_in_their_second_places() {
        let board = board(&[
            (
                DPKG_STATUS,
                "Package: a\nVersion: 1\n\nPackage: nvidia-l4t-core\nStatus: install ok installed\nVersion: 32.7.1-2022\n",
            ),
            (POWER_CONFIGURATION_POINTER, "/etc/mine.conf"),
            ("etc/mine.conf", "< POWER_MODEL ID=0 NAME=MINE >"),
            ("etc/nvpmodel.conf", "< POWER_MODEL ID=0 NAME=MAXN >"),
            ("var/lib/nvpmodel/status", "pmode:0000"),
        ]);
        assert_eq!([board.l4t, board.jetpack, board.power_mode].map(Option::unwrap), ["32.7.1", "4.6.1", "MINE"]);
    }
}
