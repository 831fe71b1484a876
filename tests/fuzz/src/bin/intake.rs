//! What any local program may send to the probe's socket. All that the agent passes on or keeps must decode.
#![no_main]

use std::time::Duration;

use tegralens_agent::serve::black_box::BlackBoxOptions;
use tegralens_agent::serve::simulation::SimulatedAgent;
use tegralens_fuzz::{frames_of_file, mended_frames, use_frames};
use tegralens_protocol::{Frame, Kind, Payload, ProbeStatus};

/// That of the golden wire frames.
const NOW_NS: u64 = 1_000_300_000_000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let directory = tempfile::tempdir().unwrap();
    let options = BlackBoxOptions { size_bytes: 8 << 20, keeps_all_kernels: false };
    let mut simulation =
        SimulatedAgent::new(directory.path(), directory.path().into(), options, Duration::from_secs(1), NOW_NS);
    simulation.expect_sampler(NOW_NS);
    let (samples, mut frames): (Vec<_>, _) =
        mended_frames(bytes).into_iter().partition(|it| it.kind() == Kind::COUNTERS);
    // The others end the connection at once, which the unmended bytes try.
    frames.retain(|it| [Kind::PROBE_STATUS, Kind::ACTIVITY, Kind::CUDA_MEMORY, Kind(999)].contains(&it.kind()));
    frames.insert(0, ProbeStatus::default().to_frame(NOW_NS).unwrap());
    let joined = |frames: &[Frame]| frames.iter().flat_map(Frame::as_bytes).copied().collect();
    for (pid, bytes) in [(1, joined(&frames)), (2, joined(&samples)), (3, bytes.to_vec())] {
        let _ = simulation.receive_from_probe(pid, &bytes, NOW_NS).unwrap();
    }
    if !samples.is_empty() {
        simulation.sample(NOW_NS);
    }
    let passed_on = simulation.write(NOW_NS);
    let file = std::fs::read_dir(directory.path().join("black-box")).unwrap().next().unwrap().unwrap();
    for frames in [passed_on, frames_of_file(&std::fs::read(file.path()).unwrap())] {
        assert_eq!(use_frames(&frames).losses().malformed_frames, 0);
    }
});
