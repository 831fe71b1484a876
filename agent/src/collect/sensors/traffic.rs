//! Disk and network rates, in all and for each device that has been used.

use std::sync::Arc;

use tegralens_protocol::{Metric, metric};

use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::{CounterDeltas, SECOND_NS};
use crate::host::files::{Files, SensorFile};

const MAX_DEVICES: usize = 16;
const SECTOR_BYTES: i64 = 512;

/// These interfaces are left out, since their traffic stays on the board or passes a real interface too.
const VIRTUAL_INTERFACES: [&str; 12] =
    ["lo", "veth", "docker", "br", "l4tbr", "virbr", "cni", "flannel", "podman", "tun", "wg", "tailscale"];

/// A device's name, and its bytes in and out since boot.
type Device<'a> = (&'a str, [i64; 2]);

struct Table {
    source: SensorFile,
    /// Tells a garbled file from one that lists no device.
    is_sound: fn(&str) -> bool,
    device: fn(&str) -> Option<Device<'_>>,
    totals: [&'static str; 2],
}

pub(super) fn sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let mut tables = [
        Table {
            source: files.source("proc/diskstats"),
            is_sound: |text| text.lines().any(|line| column(line, 9).is_some()),
            device: disk,
            totals: [metric::DISK_READ, metric::DISK_WRITE],
        },
        Table {
            source: files.source("proc/net/dev"),
            is_sound: |text| text.starts_with("Inter-"),
            device: interface,
            totals: [metric::NETWORK_RECEIVE, metric::NETWORK_SEND],
        },
    ];
    let (mut counters, mut last_ns) = (CounterDeltas::default(), None);
    Box::new(move |tick| {
        let elapsed_ns = last_ns.replace(tick.now_ns).map(|last_ns| tick.now_ns.saturating_sub(last_ns));
        let seconds =
            elapsed_ns.filter(|&elapsed_ns| elapsed_ns > 0).map(|elapsed_ns| elapsed_ns as f64 / SECOND_NS as f64);
        let mut sample = Sample::default();
        counters.next_round();
        tables.iter_mut().for_each(|table| table.read(&mut counters, seconds, &mut sample));
        sample
    })
}

impl Table {
    fn read(&mut self, counters: &mut CounterDeltas, seconds: Option<f64>, sample: &mut Sample) {
        let rate = |name: &str| Metric::new(name, metric::BYTES_PER_SECOND);
        let per_second = |bytes: Option<i64>| Some(Ok((bytes? as f64 / seconds?).round() as i64));
        let text = match self.source.parsed("a table of devices", |text| (self.is_sound)(text).then(|| text.to_owned()))
        {
            Ok(text) => text,
            Err(gap) => return self.totals.iter().for_each(|total| sample.add(rate(total), Err(gap.clone()))),
        };
        let used = text.lines().filter_map(self.device).filter(|(_, bytes)| *bytes != [0; 2]);
        let devices: Vec<_> = used.take(MAX_DEVICES).collect();
        for (direction, total) in self.totals.into_iter().enumerate() {
            let mut sum = devices.is_empty().then_some(0_i64);
            for (device, bytes) in &devices {
                let name = total.replacen('.', &format!(".{}.", tegralens_common::text::cut(device, 32)), 1);
                let rise = counters.rise(&name, bytes[direction]);
                sum = rise.map(|rise| rise.saturating_add(sum.unwrap_or(0))).or(sum);
                sample.add(rate(&name), per_second(rise));
            }
            sample.add(rate(total), per_second(sum));
        }
    }
}

fn column(line: &str, index: usize) -> Option<i64> {
    line.split_ascii_whitespace().nth(index)?.parse().ok().filter(|&count| count >= 0)
}

/// Parses the line of a whole disk. A partition's traffic is in its disk's too, and zram and loop devices are no disks.
fn disk(line: &str) -> Option<Device<'_>> {
    let name = line.split_ascii_whitespace().nth(2)?;
    let is_whole = match name.strip_prefix("mmcblk").or_else(|| name.strip_prefix("nvme")) {
        Some(numbers) => numbers.chars().all(|character| character.is_ascii_digit() || character == 'n'),
        None => ["sd", "vd", "xvd"].iter().any(|prefix| name.starts_with(prefix)) && !name.ends_with(char::is_numeric),
    };
    let bytes = |index| column(line, index)?.checked_mul(SECTOR_BYTES);
    is_whole.then(|| Some((name, [bytes(5)?, bytes(9)?])))?
}

fn interface(line: &str) -> Option<Device<'_>> {
    let (name, counts) = line.trim_start().rsplit_once(':')?;
    // A name with a dot is a VLAN.
    let is_real = !name.contains('.') && !VIRTUAL_INTERFACES.iter().any(|prefix| name.starts_with(prefix));
    is_real.then(|| Some((name, [column(counts, 0)?, column(counts, 8)?])))?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;

    #[test]
    fn nothing_is_counted_twice_and_the_first_look_gives_no_rate() {
        let mut tester = SensorTester::new(sensor, &[]);
        let mut after = |step: i64| {
            let disks = ["mmcblk0", "mmcblk0p1", "mmcblk0boot0", "nvme0n1", "nvme0n1p1", "sda1", "zram0", "loop0"];
            tester.set(
                "proc/diskstats",
                &disks.map(|name| format!(" 8 0 {name} 1 0 {} 0 1 0 {} 0\n", 2 * step, 4 * step)).concat(),
            );
            let interfaces = ["lo", "eth0", "eth0.5", "docker0", "veth12"]
                .map(|name| format!(" {name}:{} 0 0 0 0 0 0 0 {step} 0\n", 9 * step));
            tester.set("proc/net/dev", &format!("Inter-|\n face |\n{}", interfaces.concat()));
            tester.readings().join(" ")
        };
        assert_eq!(after(1), "");
        let expected = "disk.mmcblk0.read=1024 disk.nvme0n1.read=1024 disk.read=2048 \
                        disk.mmcblk0.write=2048 disk.nvme0n1.write=2048 disk.write=4096 \
                        network.eth0.receive=9 network.receive=9 network.eth0.send=1 network.send=1";
        assert_eq!(after(2), expected);
    }
}
