//! Allocations that failed in a traced program, which then did or did not recover.

use tegralens_protocol::{CudaMemory, MemoryLevel, event};

use super::*;
use crate::analysis::Severity;

/// The severities for a program that holds 2,000 MiB, fails to get 1,000 more at 5 s, and then has the levels `after`. Its
/// kernels run for `working_s`.
fn severities(after: &[(u64, u64)], working_s: u64, drivers_line: Option<&str>) -> Vec<Severity> {
    let level =
        |&(time_ms, mib): &(u64, u64)| MemoryLevel { time_ns: time_ms * MS, bytes: [mib << 20, 0, 0, 0, 0, 0, 0] };
    let levels = [(1000, 2000)].iter().chain(after).map(level).collect();
    let failure = Event {
        process: Some((7, "app".into())),
        asked_bytes: Some(1000 << 20),
        ..Event::new(event::ALLOCATION_FAILED, "cuMemAlloc gave CUDA_ERROR_OUT_OF_MEMORY")
    };
    let script = Script::new().ledger(30, |_| vec![(Band::Free, 3000.0)]).event(5, failure).program(7, "app", |gpu| {
        gpu.camera(50 * working_s, |gpu, _| gpu.network(1.5));
        gpu.last_frames.push(CudaMemory { levels, ..CudaMemory::default() }.to_frame(30 * SECOND).unwrap());
    });
    let script = drivers_line
        .into_iter()
        .fold(script, |script, line| script.event(5, Event::new(event::ALLOCATION_FAILED, line)));
    let findings = script.analysis().findings.into_iter().filter(|it| it.kind.name == event::ALLOCATION_FAILED);
    findings.map(|finding| finding.kind.severity).collect()
}

#[test]
fn it_is_a_warning_only_if_the_program_then_got_memory_and_a_drivers_line_adds_no_failure() {
    let (retried, halved) = ([(5100, 500), (5200, 1500)], [(5200, 2500)]);
    for line in [None, Some("nvmap: failed to allocate 4096 bytes"), Some("NVRM: Out of memory [NV_ERR_NO_MEMORY]")] {
        assert_eq!(severities(&retried, 4, line), [Severity::Warning]);
    }
    assert_eq!(severities(&halved, 9, None), [Severity::Warning]);

    let (gave_up, much_later) = ([(5100, 0)], [(5100, 500), (25_000, 1500)]);
    for (after, working_s) in [(&gave_up[..], 4), (&halved, 4), (&much_later, 28), (&[], 28)] {
        assert_eq!(
            severities(after, working_s, Some("NVRM: Out of memory [NV_ERR_NO_MEMORY]")),
            [Severity::Failure],
            "{after:?}"
        );
    }
}
