//! Plays a recording of one program to an agent, as its probe did, with its times moved to the present.
//!
//! `replay-probe SOCKET RECORDING`. It plays the kernels and copies once, at their own pace.
#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tegralens_protocol::{ActivityEncoder, Decoder, Message, Payload, Work};
use tegralens_tests::{frames_of, monotonic_ns};

fn main() {
    let [_, socket, recording] = Vec::from_iter(std::env::args()).try_into().unwrap();
    let (mut socket, mut decoder, mut encoder) =
        (UnixStream::connect(socket).unwrap(), Decoder::default(), ActivityEncoder::default());
    let mut offset_ns = None;
    for frame in frames_of(recording.as_ref()) {
        match decoder.decode(&frame).unwrap().message {
            Message::Source(source) => {
                socket.write_all(source.status.to_frame(monotonic_ns()).unwrap().as_bytes()).unwrap()
            }
            Message::Activity(batch) => {
                let offset_ns = *offset_ns.get_or_insert(monotonic_ns().wrapping_sub(frame.time_ns()));
                let moved = |time_ns: u64| time_ns.wrapping_add(offset_ns);
                std::thread::sleep(Duration::from_nanos(moved(frame.time_ns()).saturating_sub(monotonic_ns())));
                for span in &batch.spans {
                    let mut operation = batch.operations[span.operation];
                    if let Work::Kernel { name, .. } = &mut operation.work {
                        *name = encoder.name(&batch.names[name.0 as usize]);
                    }
                    if operation.work.is_on_gpu() {
                        encoder.push(&operation, moved(span.start_ns), moved(span.end_ns), 0);
                    }
                }
                encoder
                    .finish(monotonic_ns())
                    .unwrap()
                    .iter()
                    .for_each(|batch| socket.write_all(batch.as_bytes()).unwrap());
            }
            _ => {}
        }
    }
}
