//! What tells this board from another that boots a copy of its card. `/etc/machine-id` cannot: it is on the card.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::files::{Files, Root};

/// The files that hold serial numbers. No board has all of them.
const SERIAL_FILES: [(&str, &str); 6] = [
    ("module", "proc/device-tree/serial-number"),
    ("module", "sys/firmware/devicetree/base/serial-number"),
    ("chip", "sys/module/tegra_fuse/parameters/tegra_chip_uid"),
    ("chip", "sys/module/fuse_burn/parameters/tegra_chip_uid"),
    ("soc", "sys/devices/soc0/serial_number"),
    ("firmware", "sys/class/dmi/id/product_uuid"),
];

/// Ethernet addresses are the last resort, since network cards are swapped and come up late.
const ETHERNET: &str = "ethernet";

/// Each identifier's line in the identity's file starts with this.
const LINE_START: &str = "board ";

/// The board's identifiers, each as a kind and a value.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct HardwareIds(BTreeSet<(String, String)>);

impl HardwareIds {
    pub(crate) fn read(root: Arc<Root>) -> Self {
        let files = Files::new(root);
        let is_built_in = |card: &String| {
            let device = files.on_disk(&format!("{card}/device")).canonicalize();
            let is_permanent = files.label(&format!("{card}/addr_assign_type")).is_ok_and(|kind| kind == "0");
            is_permanent && device.is_ok_and(|path| !path.to_string_lossy().contains("/usb"))
        };
        let cards = files.paths_in("sys/class/net", |name| name.starts_with('e')).into_iter().filter(is_built_in);
        let serials = SERIAL_FILES.map(|(kind, path)| (kind, path.to_owned()));
        let mark = |(kind, path): (&str, String)| {
            let value: String = files.label(&path).ok()?.chars().filter(char::is_ascii_alphanumeric).take(64).collect();
            // A board that lacks a serial number may give zeros.
            value.contains(|digit| digit != '0' && digit != 'x').then(|| (kind.to_owned(), value))
        };
        Self(serials.into_iter().chain(cards.map(|card| (ETHERNET, card + "/address"))).filter_map(mark).collect())
    }

    pub(crate) fn from_lines(text: &str) -> Self {
        let marks = text.lines().filter_map(|line| line.strip_prefix(LINE_START)?.split_once(' '));
        Self(marks.map(|(kind, value)| (kind.to_owned(), value.to_owned())).collect())
    }

    pub(crate) fn to_lines(&self) -> String {
        self.0.iter().map(|(kind, value)| format!("{LINE_START}{kind} {value}\n")).collect()
    }

    /// Whether this is another board. An identifier that only one side has proves nothing: it may be closed to this
    /// user, or new with this kernel.
    pub(crate) fn is_other_than(&self, stored: &Self) -> bool {
        let shared_kinds = self.0.iter().map(|(kind, _)| kind.as_str()).filter(|kind| stored.has(kind));
        let (ethernet, serials): (Vec<_>, Vec<_>) = shared_kinds.partition(|&kind| kind == ETHERNET);
        let differs = |wanted: &str| self.0.intersection(&stored.0).all(|(kind, _)| kind != wanted);
        let deciding_kinds = if serials.is_empty() { ethernet } else { serials };
        deciding_kinds.into_iter().any(differs)
    }

    /// Adds those kinds of `stored` that cannot be read now.
    pub(crate) fn completed_by(mut self, stored: &Self) -> Self {
        let unread: Vec<_> = stored.0.iter().filter(|(kind, _)| !self.has(kind)).cloned().collect();
        self.0.extend(unread);
        self
    }

    fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|(kind, _)| kind == wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serials_decide_and_ethernet_only_where_there_are_none() {
        let of = |marks: &str| {
            HardwareIds::from_lines(&marks.split(',').map(|it| format!("board {it}\n")).collect::<String>())
        };
        for (stored, now, is_other) in [
            ("module 1,ethernet a", "module 2,ethernet a", true),
            ("module 1,chip 7", "module 1,chip 8", true),
            ("module 1,ethernet a", "module 1,ethernet b", false),
            ("module 1", "chip 7", false),
            ("ethernet a,ethernet b", "ethernet b", false),
            ("ethernet a", "module 1,ethernet b", true),
            ("", "module 1", false),
        ] {
            assert_eq!(of(now).is_other_than(&of(stored)), is_other, "{stored} and {now}");
        }
    }

    #[test]
    fn placeholders_and_made_up_addresses_are_no_marks() {
        let (directory, _) = crate::host::files::tree(&[
            ("proc/device-tree/serial-number", "1421 7\0"),
            ("sys/module/tegra_fuse/parameters/tegra_chip_uid", "0x0000\n"),
            ("sys/class/net/eth0/address", "48:b0:2d:00:00:01"),
            ("sys/class/net/eth0/addr_assign_type", "0"),
            ("sys/class/net/eth0/device/uevent", ""),
            ("sys/class/net/eth1/address", "02:00:00:00:00:02"),
            ("sys/class/net/eth1/addr_assign_type", "1"),
            ("sys/class/net/eth1/device/uevent", ""),
        ]);
        let lines = HardwareIds::read(Arc::new(Root::new(directory.path()))).to_lines();
        assert_eq!(lines, "board ethernet 48b02d000001\nboard module 14217\n");
    }
}
