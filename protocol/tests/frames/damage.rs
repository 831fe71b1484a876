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
    let frames = [golden::all_frames(), golden::label_frames(), crate::cpu::frames()].concat();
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
                Ok(Message::CpuSamples(mut samples)) => {
                    samples.clip(0, samples.end_ns);
                    assert!(samples.stacks.iter().all(|node| (node.function as usize) < samples.functions.len()))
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
    for kind in [Kind::ACTIVITY, Kind::READINGS, Kind::PROCESSES, Kind::DIGEST, Kind::REMARK] {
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
fn any_wrong_bit_costs_at_most_its_chunk_and_never_goes_unsaid() {
    let frames = golden::frames();
    let file = golden::recording(&frames);
    for bit in 0..8 * file.len() {
        let mut changed = file.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        let (survivors, damage) = read(&changed).unwrap_or_else(|| panic!("refused for bit {bit}"));
        assert!(survivors.iter().all(|frame| frames.contains(frame)));
        let is_told = survivors.len() == frames.len() - 1 && damage.skipped_bytes > 0;
        assert!(is_told || survivors == frames && damage != Damage::default(), "bit {bit}: {damage:?}");
    }
}

#[test]
fn zeros_cost_only_the_chunks_that_they_cover() {
    let frames = golden::frames();
    let file = golden::recording(&frames);
    let frames_before = |length: usize| read(&file[..length.clamp(8, file.len())]).unwrap().0.len();
    for start in (0..file.len() - 512).step_by(16) {
        let mut changed = file.clone();
        changed[start..start + 512].fill(0);
        let (survivors, damage) = read(&changed).unwrap();
        let untouched = frames[..frames_before(start)].iter().chain(frames.iter().skip(frames_before(start + 512) + 1));
        assert!(untouched.into_iter().all(|frame| survivors.contains(frame)), "zeros from {start}");
        assert_ne!(damage, Damage::default());
    }
    let (survivors, damage) = read(&[&file[..], &[0; 4096]].concat()).unwrap();
    assert_eq!((survivors, damage.skipped_bytes), (frames, 4096));
}

#[test]
fn a_false_record_of_any_length_hides_no_chunk() {
    let frames = golden::frames();
    let file = golden::recording(&frames);
    let (header, chunks) = file.split_at(51);
    for length in 0..400_u64 {
        assert_eq!(read(&[header, &[1], &length.to_le_bytes(), chunks].concat()).unwrap().0, frames, "{length}");
    }
}

#[test]
fn a_file_of_false_chunks_is_searched_once_and_the_true_ones_after_it_are_found() {
    const CLAIMED_BYTES: u64 = 1 << 20;

    // Each claims the next MiB. Summing them all would take 100 GiB.
    let lengths = [CLAIMED_BYTES + 40, 0, 0, CLAIMED_BYTES].map(u64::to_le_bytes).concat();
    let false_chunk = [&[6][..], &lengths, &[1; 4], &[0; 4], &CLAIMED_BYTES.to_le_bytes()].concat();
    let frames = golden::frames();
    let file = golden::recording(&frames);
    let changed = [&file[..8], &false_chunk.repeat(100_000), &[0; 2 << 20], &file[8..]].concat();
    assert_eq!(read(&changed).unwrap().0, frames);
}

/// Rewrites a recording without checksums, with its messages sorted by their time as other tools sort them.
fn sorted_without_checksums(recording: &[u8]) -> Vec<u8> {
    let mut messages: Vec<_> = mcap::MessageStream::new(recording).unwrap().map(Result::unwrap).collect();
    messages.sort_by_key(|message| message.log_time);
    let options = mcap::WriteOptions::new().profile("tegralens/1").compression_threads(0);
    let options = options.calculate_chunk_crcs(false).calculate_data_section_crc(false);
    let mut writer = options.create(std::io::Cursor::new(Vec::new())).unwrap();
    for message in &messages {
        writer.write(message).unwrap();
        writer.flush().unwrap();
    }
    writer.finish().unwrap();
    writer.into_inner().into_inner()
}

#[test]
fn a_file_that_was_rewritten_by_time_and_without_checksums_is_sound_and_in_order() {
    // The clock starts again after a reboot.
    let frames = [900, 950, 5, 10].map(|time_ns| Begin.to_frame(time_ns).unwrap());
    let mut writer = recording::Writer::new(Vec::new()).unwrap();
    for frame in &frames {
        writer.write(frame).unwrap();
        writer.flush().unwrap();
    }
    let mut bytes = sorted_without_checksums(&writer.finish().unwrap());
    assert_eq!(read(&bytes), Some((frames.to_vec(), Damage::default())));

    // Past damage, only a checksum shows where a chunk starts.
    let second_chunk = bytes.windows(4).enumerate().filter(|(_, four)| four == b"zstd").nth(1).unwrap().0;
    bytes[second_chunk] ^= 1;
    let (kept, damage) = read(&bytes).unwrap();
    assert!(kept == frames[..1] && damage.skipped_bytes > 0);
}
