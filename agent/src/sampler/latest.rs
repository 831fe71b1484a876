//! The last word of each sensor, and what follows from them together.

use std::cmp::Reverse;

use tegralens_protocol::{Board, Gap, Metric, Process, ProcessTable};

use crate::sensors::Sample;

// A table goes out each second and is named in full each segment, so it lists only the processes that matter.
const MAX_GPU_HOLDERS: usize = 256;
const LARGEST_LISTED: usize = 24;
const BUSIEST_LISTED: usize = 8;

/// One sample for each sensor.
#[derive(Clone, Default)]
pub(crate) struct Latest(pub(super) Vec<Sample>);

impl Latest {
    pub(crate) fn readings(&self) -> impl Iterator<Item = &(Metric, Result<i64, Gap>)> {
        self.0.iter().flat_map(|sample| &sample.readings)
    }

    pub(crate) fn board(&self) -> Board {
        self.0.iter().find_map(|sample| sample.board.clone()).unwrap_or_default()
    }

    /// Every process with its GPU memory: the GPU's holders first, then by resident size.
    pub(crate) fn processes(&self) -> Vec<Process> {
        let mut processes = self.0.iter().find_map(|sample| sample.processes.clone()).unwrap_or_default();
        if let Some(mut holders) = self.0.iter().find_map(|sample| sample.gpu_holders.clone()) {
            for process in &mut processes {
                process.gpu_bytes = Some(holders.remove(&process.pid).map_or(0, |(_, bytes)| bytes));
            }
            // The driver also lists the kernel, processes that have died, and those of other pid namespaces.
            processes.extend(holders.into_iter().filter(|(_, (_, bytes))| *bytes > 0).map(|(pid, (name, bytes))| {
                let mut process = Process::new(pid, name.unwrap_or_else(|| "(not visible)".to_owned()));
                process.gpu_bytes = Some(bytes);
                process
            }));
        }
        processes.sort_by_key(|process| (Reverse((process.gpu_bytes, process.cpu_bytes)), process.pid));
        processes
    }

    pub(super) fn process_table(&self) -> ProcessTable {
        let mut processes = self.processes();
        let holders = processes.iter().take(MAX_GPU_HOLDERS).take_while(|process| process.gpu_bytes > Some(0)).count();
        let mut rest = processes.split_off(processes.len().min(holders + LARGEST_LISTED));
        rest.sort_by_key(|process| Reverse(process.cpu_load_permille));
        let busy = rest.iter().take(BUSIEST_LISTED).take_while(|process| process.cpu_load_permille > Some(0)).count();
        processes.extend(rest.drain(..busy));
        ProcessTable { processes, omitted: rest.len() as u32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_processes_are_listed_if_they_hold_gpu_memory_or_are_busy() {
        let processes = (1..=100).map(|pid| {
            let mut process = Process::new(pid, "p");
            process.cpu_bytes = Some(pid.into());
            process.cpu_load_permille = Some(if pid == 2 { 900 } else { 0 });
            process
        });
        let table = Latest(vec![
            Sample { processes: Some(processes.collect()), ..Sample::default() },
            Sample { gpu_holders: Some([(1, (None, 5)), (500, (Some("dead".into()), 9))].into()), ..Sample::default() },
        ])
        .process_table();

        let pids: Vec<_> = table.processes.iter().map(|process| process.pid).collect();
        assert_eq!(pids, [500, 1].into_iter().chain((77..=100).rev()).chain([2]).collect::<Vec<_>>());
        assert_eq!((table.omitted, table.processes[0].cpu_bytes, table.processes[2].gpu_bytes), (74, None, Some(0)));
    }
}
