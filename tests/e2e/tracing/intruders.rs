//! Clients of the probes' socket that are no probes.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use tegralens_protocol::{Board, CudaMemory, FailedAllocation, Kind, Log, Payload, ProbeStatus};
use tegralens_tests::monotonic_ns;

use super::*;

#[test]
fn a_malformed_oversized_or_forged_frame_ends_only_that_connection() {
    let rig = rig_with_program();
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    let mut program = Program::start(&rig, &[]);

    let hello = ProbeStatus { program: "garbage".into(), ..Default::default() }.to_frame(1).unwrap();
    let forged = Board { name: "forged".into(), ..Board::default() }.to_frame(1).unwrap();
    let mut malformed = forged.as_bytes().to_vec();
    (malformed[4], malformed[6]) = (Kind::ACTIVITY.0 as u8, 2);
    for bytes in [&[0xff; 4][..], &malformed, forged.as_bytes()] {
        for opening in [&[][..], hello.as_bytes()] {
            let mut socket = UnixStream::connect(rig.path("state/run/probe.sock")).unwrap();
            socket.write_all(&[opening, bytes].concat()).unwrap();
            assert_eq!(socket.read(&mut [0]).unwrap(), 0);
        }
    }
    program.order("kernel sound 5 100");
    watcher.wait_until(|seen| seen.operations() == 5);
    let seen = watcher.seen();
    assert_eq!(
        (seen.connections, seen.store.losses(), seen.store.board().unwrap().name.as_str()),
        (1, Default::default(), "orin-01")
    );
    let dropped = seen.store.activity().programs().iter().find(|program| program.status.program == "garbage").unwrap();
    assert!(dropped.status.problem.as_ref().unwrap().contains("dropped its probe"));
}

#[test]
fn a_flood_of_frames_failures_and_connections_is_held_to_its_rate_and_a_real_program_gets_through() {
    let rig = rig_with_program();
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    let connect = || UnixStream::connect(rig.path("state/run/probe.sock")).unwrap();
    let hello = ProbeStatus { program: "flood".into(), ..Default::default() }.to_frame(1).unwrap();
    let failure = FailedAllocation { time_ns: 1, count: 1, call: "x".into(), asked_bytes: None, error: 2 };
    let (started_ns, has_ended) = (monotonic_ns(), AtomicBool::new(false));
    let frame = CudaMemory { failures: vec![failure; 4], ..Default::default() }.to_frame(started_ns).unwrap();

    let mut flooding = connect();
    flooding.write_all(hello.as_bytes()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !has_ended.load(Ordering::Relaxed) {
                flooding.write_all(frame.as_bytes()).unwrap();
            }
        });
        // Twice as many as the agent has places.
        let _squatters: Vec<_> =
            (0..128).map(|_| connect()).inspect(|mut it| drop(it.write_all(hello.as_bytes()))).collect();
        let mut program = Program::start(&rig, &[]);
        program.order("kernel sound 5 100");
        watcher.wait_until(|seen| seen.operations() == 5 && seen.frames.len() > 600);
        has_ended.store(true, Ordering::Relaxed);
    });

    let seen = watcher.seen();
    let allowed_s = 3.0 + (monotonic_ns() - started_ns) as f64 / 1e9;
    let count = |log| seen.frames.iter().filter(|(frame, _)| frame.log() == log).count() as f64;
    assert!(count(Log::Activity) < 220.0 * allowed_s && count(Log::Readings) < 40.0 * allowed_s);
    assert_eq!(seen.store.losses(), Default::default());
}
