//! Theoretical occupancy: how many of a multiprocessor's warps a launch can keep resident.

use tegralens_protocol::{Device, Launch};

const WARP_THREADS: u64 = 32;

/// A warp gets its registers in units of this size.
const REGISTER_UNIT: u64 = 256;

/// The most barriers that a block can use.
const MAX_BLOCK_BARRIERS: u64 = 16;

/// What keeps more blocks off a multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// Another block's warps would not fit. At 100% this is no limit at all.
    Warps,
    /// The blocks are so small that their number runs out first.
    Blocks,
    /// The registers of each thread.
    Registers,
    /// The shared memory of each block.
    SharedMemory,
}

/// The theoretical occupancy of a launch. It assumes that the driver gives shared memory all the room that it can.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Occupancy {
    /// The resident warps, in percent of those that a multiprocessor can hold.
    pub percent: f64,
    /// Whether barriers may allow fewer blocks. CUPTI does not tell how many a kernel uses.
    pub upper_bound: bool,
    /// How many blocks are resident at once.
    pub blocks_per_multiprocessor: u64,
    /// What limits it. `None` at 100%.
    pub limit: Option<Limit>,
    /// The grid's blocks divided by those that the whole GPU holds. Below 1, the launch is too small to reach
    /// `percent`.
    pub waves: f64,
}

impl Occupancy {
    pub(crate) fn of(device: &Device, launch: &Launch) -> Option<Self> {
        let product =
            |sizes: [u32; 3]| sizes.into_iter().fold(1_u64, |product, size| product.saturating_mul(size.into()));
        let (warps, max_warps) =
            (product(launch.block).div_ceil(WARP_THREADS), u64::from(device.max_threads) / WARP_THREADS);

        // The register file is split among the warp schedulers, and a warp's registers lie in one part.
        let parts = if device.compute_capability == [6, 0] { 2 } else { 4 };
        let warp_registers = (u64::from(launch.registers) * WARP_THREADS).next_multiple_of(REGISTER_UNIT);
        let warps_by_registers =
            (u64::from(device.registers) / parts).checked_div(warp_registers).map(|each| each * parts);

        let shared = [launch.static_shared_bytes, launch.dynamic_shared_bytes, device.reserved_shared_bytes];
        let shared_unit_bytes = if device.compute_capability[0] >= 8 { 128 } else { 256 };
        let shared_bytes = shared.into_iter().map(u64::from).sum::<u64>().next_multiple_of(shared_unit_bytes);

        let limits = [
            (Some(max_warps.checked_div(warps)?), Limit::Warps),
            (warps_by_registers.map(|fitting| fitting / warps), Limit::Registers),
            (u64::from(device.shared_bytes).checked_div(shared_bytes), Limit::SharedMemory),
            (Some(device.max_blocks.into()), Limit::Blocks),
        ];
        let known = limits.into_iter().filter_map(|(blocks, limit)| Some((blocks?, limit)));
        // The kernel did run, so if not one block seems to fit, the figures are wrong.
        let (blocks, limit) = known.min_by_key(|(blocks, _)| *blocks).filter(|(blocks, _)| *blocks > 0)?;
        // From compute capability 9.0 on, a multiprocessor has barriers for its most blocks to use two each, or one.
        let barriers = match device.compute_capability {
            [..9, _] => u64::MAX,
            [9, _] | [10, 0 | 2..] => 2 * u64::from(device.max_blocks),
            _ => device.max_blocks.into(),
        };
        Some(Self {
            upper_bound: blocks * MAX_BLOCK_BARRIERS > barriers,
            percent: 100.0 * (blocks * warps) as f64 / max_warps as f64,
            blocks_per_multiprocessor: blocks,
            limit: (blocks * warps < max_warps).then_some(limit),
            waves: product(launch.grid) as f64 / (blocks * u64::from(device.multiprocessors.max(1))) as f64,
        })
    }

    /// Returns the percentage as text for a table.
    pub fn figure(&self) -> String {
        format!("{}{:.0}%", if self.upper_bound { "≤" } else { "" }, self.percent)
    }

    /// What limits it, in a word or two.
    pub fn limit_name(&self) -> &'static str {
        match self.limit {
            None => "",
            Some(Limit::Warps) => "block size",
            Some(Limit::Blocks) => "small blocks",
            Some(Limit::Registers) => "registers",
            Some(Limit::SharedMemory) => "shared memory",
        }
    }

    /// Explains the occupancy in whole sentences.
    pub fn explain(&self) -> String {
        let limit = self.limit.map(|_| format!(", limited by {}", self.limit_name())).unwrap_or_default();
        let small = (self.waves < 1.0).then(|| match 100.0 * self.waves {
            ..1.0 => " Its grid fills under 1% of that.".to_owned(),
            percent => format!(" Its grid fills only {:.0}% of that.", percent.floor()),
        });
        let (bound, barriers) = match self.upper_bound {
            true => ("at most ", " It is less if the kernel uses several barriers, which is not recorded."),
            false => ("", ""),
        };
        format!("Theoretical occupancy {bound}{:.0}%{limit}.{barriers}{}", self.percent, small.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_is_found_on_an_orin() {
        let orin = Device {
            id: 0,
            compute_capability: [8, 7],
            multiprocessors: 16,
            max_threads: 1536,
            max_blocks: 16,
            registers: 65_536,
            shared_bytes: 164 << 10,
            reserved_shared_bytes: 1024,
        };
        let of = |threads, registers, dynamic_shared_bytes| {
            let launch = Launch {
                grid: [48, 1, 1],
                block: [threads, 1, 1],
                registers,
                dynamic_shared_bytes,
                ..Launch::default()
            };
            Occupancy::of(&orin, &launch).map(|occupancy| occupancy.explain())
        };
        for (found, expected) in [
            (of(512, 32, 0), "100%."),
            (of(1024, 32, 0), "67%, limited by block size."),
            (of(32, 32, 0), "33%, limited by small blocks. Its grid fills only 18% of that."),
            (of(256, 129, 0), "17%, limited by registers."),
            (of(128, 32, 82 << 10), "8%, limited by shared memory."),
        ] {
            assert_eq!(found.unwrap(), format!("Theoretical occupancy {expected}"));
        }
        assert_eq!([of(0, 32, 0), of(u32::MAX, u16::MAX, u32::MAX)], [None, None]);
    }

    #[test]
    fn on_thor_barriers_can_keep_small_blocks_out() {
        let thor = Device {
            compute_capability: [11, 0],
            multiprocessors: 20,
            max_threads: 1536,
            max_blocks: 24,
            registers: 65_536,
            shared_bytes: 228 << 10,
            ..Device::default()
        };
        let of = |threads| Occupancy::of(&thor, &Launch { block: [threads, 1, 1], ..Launch::default() }).unwrap();
        assert_eq!([of(64).figure(), of(1024).figure()], ["≤100%", "67%"]);
        assert!(of(64).explain().starts_with("Theoretical occupancy at most 100%. It is less if"));
    }
}
