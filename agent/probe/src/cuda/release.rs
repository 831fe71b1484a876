//! What each release of CUPTI can do, and what is known to crash it.

/// A libcupti and the driver that it runs under.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Release {
    /// CUPTI's version as `cuptiGetVersion` gives it.
    pub(crate) version: u32,
    /// The driver's version as CUDA writes it: 12060 is 12.6.
    pub(crate) driver_version: Option<i32>,
}

// The lowest version that each of these releases reports.
const CUPTI_11_1: u32 = 14;
const CUPTI_11_6: u32 = 17;
const CUPTI_11_8: u32 = 18;
const CUPTI_12_2: u32 = 20;
const CUPTI_12_6: u32 = 24;
const CUPTI_12_8: u32 = 26;

/// This is 13.0.48, which JetPack 7.0 and 7.1 ship. Its first update, 13.0.85, reports 130001.
const FIRST_CUPTI_13: u32 = 130_000;

impl Release {
    /// Refuses a release that is too old for the driver. Some report success and then crash the program, with no code
    /// of ours in it.
    ///
    /// On Hopper under the CUDA 13.0 driver, 10.2, 11.4 and 11.7 crash as a context is made. Which GPU it is cannot be
    /// asked while CUDA starts, so the driver's release decides.
    pub(crate) fn check_fit(self) -> Result<(), String> {
        let first_unknown_driver = match self.version {
            ..=12 => 11_000,
            13..CUPTI_11_8 => 11_080,
            _ => return Ok(()),
        };
        self.driver_version.filter(|&driver| driver >= first_unknown_driver).map_or(Ok(()), |driver| {
            let release = format!("{}.{}", driver / 1000, driver % 1000 / 10);
            Err(format!("this libcupti is too old for the CUDA {release} driver. Install the one of CUDA {release}"))
        })
    }

    /// Release 10.2 exports the function that sets the clock too, but does not document it.
    pub(crate) fn takes_own_clock(self) -> bool {
        self.version >= CUPTI_11_6
    }

    /// In older releases, sizing the device buffers while a context exists can crash.
    pub(crate) fn resizes_buffers_late(self) -> bool {
        self.version >= CUPTI_11_8
    }

    /// 11.8 is the oldest release that was seen to number launches while it does not trace them.
    pub(crate) fn numbers_untraced_launches(self) -> bool {
        self.version >= CUPTI_11_8
    }

    /// Release 10.2 has no records of allocations that are of use while the program runs.
    pub(crate) fn has_memory_records(self) -> bool {
        self.version >= CUPTI_11_1
    }

    /// Whether it calls its subscriber when it gives up after a fatal error.
    pub(crate) fn reports_fatal_errors(self) -> bool {
        self.version >= CUPTI_12_2
    }

    /// Old manuals say that a flush synchronises the program's streams. What 10.2 does is not known.
    pub(crate) fn flush_may_stall_program(self) -> bool {
        self.version < CUPTI_11_1
    }

    /// NVIDIA fixed crashes in the tracing of whole graphs in 12.4 Update 1 and 12.5 Update 1.
    pub(crate) fn traces_whole_graphs_safely(self) -> bool {
        self.version >= CUPTI_12_6
    }

    /// 12.9 crashes under the CUDA 13.0 driver, inside `cuGraphLaunch`, once launches queue up.
    pub(crate) fn crashes_on_graph_nodes(self) -> bool {
        (27..=28).contains(&self.version) && self.driver_version >= Some(13_000)
    }

    /// Whether switching kernels off can deadlock the program. NVIDIA fixed this in 13.0 Update 1.
    pub(crate) fn can_deadlock_when_kernels_stop(self) -> bool {
        self.version == FIRST_CUPTI_13
    }

    /// Long runs of graphs crash unless its buffers are in pinned memory. NVIDIA fixed this in 13.0 Update 1.
    pub(crate) fn needs_pinned_buffers(self) -> bool {
        self.version == FIRST_CUPTI_13
    }

    /// Whether it traces a graph that was built before kernels were traced. That came with 12.0 Update 1, which reports
    /// the same version as 12.0.
    pub(crate) fn traces_earlier_graphs(self) -> bool {
        self.version >= CUPTI_12_2
    }

    /// Whether it traces the kernels within a graph's conditional nodes.
    pub(crate) fn traces_conditional_nodes(self) -> bool {
        self.version >= CUPTI_12_8
    }
}
