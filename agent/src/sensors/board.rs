//! What the board is. Every part is optional: containers hide them, and other machines lack them.

use std::path::Path;
use std::time::Duration;

use tegralens_protocol::Board;

use super::{Sample, Sensor, files};

/// The power mode and the host name can change.
const PERIOD: Duration = Duration::from_secs(5);

const JETPACK_BY_L4T: &[(&str, &str)] = &[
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
    ("36.3.0", "6.0"),
    ("36.4.0", "6.1"),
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

pub(super) fn sensor(root: &Path) -> Sensor {
    let root = root.to_owned();
    Sensor::cheap(Vec::new(), move || Ok(Sample { board: Some(read(&root)), ..Sample::default() }))
        .at_most_every(PERIOD)
}

fn read(root: &Path) -> Board {
    let label = |paths: &[&str]| paths.iter().find_map(|path| files::read_label(&root.join(path)));
    let l4t = label(&["etc/nv_tegra_release"]).and_then(|line| l4t_release(&line));
    Board {
        boot_id: label(&["proc/sys/kernel/random/boot_id"]).unwrap_or_default(),
        name: label(&["proc/sys/kernel/hostname", "etc/hostname"]).unwrap_or_default(),
        model: label(&["proc/device-tree/model", "sys/firmware/devicetree/base/model"]),
        jetpack: JETPACK_BY_L4T
            .iter()
            .find(|(release, _)| Some(*release) == l4t.as_deref())
            .map(|(_, jetpack)| jetpack.to_string()),
        l4t,
        power_mode: label(&["var/lib/nvpmodel/status"])
            .and_then(|status| power_mode(&status, &files::read_text(&root.join("etc/nvpmodel.conf")).ok()?)),
        ..Board::default()
    }
}

/// `# R36 (release), REVISION: 4.3, …` is 36.4.3.
fn l4t_release(line: &str) -> Option<String> {
    let (major, rest) = line.strip_prefix("# R")?.split_once(' ')?;
    let revision = rest.split_once("REVISION: ")?.1.split(',').next()?;
    Some(format!("{major}.{}", revision.trim()))
}

/// The name that the configuration's `< POWER_MODEL ID=2 NAME=MAXN >` gives to the status `pmode:0002`.
fn power_mode(status: &str, configuration: &str) -> Option<String> {
    fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
        line.split([' ', '\t', '>']).find_map(|word| word.strip_prefix(key))
    }
    let id: u32 = value(status, "pmode:")?.parse().ok()?;
    let mut modes =
        configuration.lines().map(str::trim).filter(|line| line.starts_with('<') && line.contains("POWER_MODEL"));
    let line = modes.find(|line| value(line, "ID=").and_then(|id| id.parse().ok()) == Some(id))?;
    value(line, "NAME=").map(|name| tegralens_protocol::text::cut(name, 64).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_power_mode_is_looked_up_past_comments() {
        let configuration =
            "# < POWER_MODEL ID=2 NAME=example >\n< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=2 NAME=MAXN_SUPER>\n";
        assert_eq!(power_mode("pmode:0002 fmode:quiet", configuration).as_deref(), Some("MAXN_SUPER"));
        assert_eq!(power_mode("pmode:0007", configuration), None);
    }
}
