//! Bytes that are not what an encoder made.

use tegralens_protocol::recording::{Damage, Reader};
use tegralens_protocol::*;

use crate::golden;

fn read(bytes: &[u8]) -> Option<(Vec<Frame>, Damage)> {
    let mut reader = Reader::new(bytes).ok()?;
    Some((std::iter::from_fn(|| reader.next_frame().unwrap()).collect(), reader.damage()))
}

fn forged(kind: Kind, flags: u8, payload: &[u8]) -> Frame {
    let mut bytes = Begin.to_frame(0).unwrap().as_bytes().to_vec();
    bytes[..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    bytes[4..6].copy_from_slice(&kind.0.to_le_bytes());
    bytes[6] = flags;
    Frame::from_bytes(&[&bytes, payload].concat()).unwrap()
}

#[test]
fn changed_frames_never_panic_and_what_decodes_can_be_indexed() {
    let frames = golden::frames();
    let mut random = fastrand::Rng::with_seed(4);
    let mut refused = 0;
    for _ in 0..3000 {
        let mut decoder = Decoder::default();
        for frame in &frames {
            let mut bytes = frame.as_bytes().to_vec();
            for _ in 0..random.u8(0..3) {
                let (at, any) = (random.usize(4..bytes.len()), random.u8(..));
                bytes[at] = [0, 1, 251, 252, 253, 255, any][random.usize(..7)];
            }
            let Ok(frame) = Frame::from_bytes(&bytes) else { continue };
            match decoder.decode(&frame).map(|decoded| decoded.message) {
                Ok(Message::Activity(batch)) => assert!(
                    batch
                        .spans
                        .iter()
                        .all(|span| span.operation < batch.operations.len() && span.start_ns <= span.end_ns)
                ),
                Ok(Message::Readings(batch)) => {
                    assert!(batch.readings.iter().all(|reading| reading.metric < batch.metrics.len()))
                }
                Ok(_) => {}
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 1000);
}

#[test]
fn claimed_sizes_are_refused_before_they_are_allocated() {
    let bomb = zstd::bulk::compress(&vec![0; MAX_PAYLOAD_BYTES + 1], 1).unwrap();
    assert_eq!(
        Decoder::default().decode(&forged(Kind::ACTIVITY, 3, &bomb)).unwrap_err(),
        DecodeError::Oversized(MAX_PAYLOAD_BYTES + 1)
    );
    let endless_list = [253, 255, 255, 255, 255, 255, 0, 0, 0];
    for kind in [Kind::ACTIVITY, Kind::READINGS, Kind::PROCESSES] {
        assert!(Decoder::default().decode(&forged(kind, 2, &endless_list)).is_err());
    }
}

#[test]
fn a_kind_from_a_later_release_is_skipped() {
    assert!(matches!(Decoder::default().decode(&forged(Kind(999), 0, b"anything")).unwrap().message, Message::Unknown));
}

#[test]
fn a_file_cut_at_any_byte_gives_the_frames_before_the_cut_and_says_so() {
    let frames = golden::frames();
    let file = golden::recording(&frames);
    let mut most = 0;
    for length in 8..file.len() {
        let (survivors, damage) = read(&file[..length]).unwrap();
        assert!(damage.unfinished && frames.starts_with(&survivors) && survivors.len() >= most, "cut at {length}");
        most = survivors.len();
    }
    assert_eq!(most, frames.len());
}

#[test]
fn a_wrong_bit_costs_at_most_its_chunk_and_never_goes_unsaid() {
    let frames = golden::frames();
    let file = golden::recording(&frames);
    // Before this lie the magic and the profile, without which a file is refused.
    for at in 32..file.len() {
        let mut changed = file.clone();
        changed[at] ^= 1 << (at % 8);
        let (survivors, damage) = read(&changed).unwrap();
        assert!(survivors.iter().all(|frame| frames.contains(frame)));
        assert!(
            survivors == frames || survivors.len() == frames.len() - 1 && damage.skipped_bytes > 0,
            "bit flipped at {at}"
        );
    }
}
