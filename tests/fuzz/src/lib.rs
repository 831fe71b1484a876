//! What the targets share: whatever is decoded must also survive all that the laptop does with it.

use std::hint::black_box;

use tegralens_model::edit::ExcerptBuilder;
use tegralens_model::import::{Input, OwningDecoder};
use tegralens_model::output::{Export, Format, Report, Table};
use tegralens_model::store::Store;
use tegralens_protocol::Frame;

const ENVELOPE_BYTES: usize = 36;

/// Cuts `bytes` into wire frames, and mends each length that overruns them, so that more mutations reach a payload.
pub fn mended_frames(mut bytes: &[u8]) -> Vec<Frame> {
    let mut frames = Vec::new();
    while let Some(room) = bytes.len().checked_sub(ENVELOPE_BYTES) {
        let length = room.min(u16::from_le_bytes([bytes[0], bytes[1]]).into());
        let (frame, rest) = bytes.split_at(ENVELOPE_BYTES + length);
        frames.extend(Frame::from_bytes(&[&(length as u32).to_le_bytes(), &frame[4..]].concat()));
        bytes = rest;
    }
    frames
}

/// The wire frames of a file, as far as they can be read.
pub fn frames_of_file(bytes: &[u8]) -> Vec<Frame> {
    let mut input = Input::new(std::io::Cursor::new(bytes.to_vec()), Default::default()).ok();
    std::iter::from_fn(|| input.as_mut()?.next_frame().ok()?).collect()
}

/// Imports another tool's file. Each wire frame that is made of it must decode.
pub fn import(bytes: &[u8]) {
    let losses = use_frames(&frames_of_file(bytes)).losses();
    assert_eq!((losses.malformed_frames, losses.readings), (0, 0));
}

/// Does that also behind the `start` of a format, so that mutations which lose it still reach its parser.
pub fn import_with_and_without(start: &[u8], bytes: &[u8]) {
    import(bytes);
    import(&[start, bytes].concat());
}

/// Stores, reports, draws, cuts and exports the wire frames.
pub fn use_frames(frames: &[Frame]) -> Store {
    let mut store = Store::default();
    for frame in frames {
        store.preview(frame);
        store.ingest(frame);
    }
    black_box(Report::of(&store, false).document(true).to_text(80, true));
    let Some(span_ns) = store.span_ns() else { return store };
    let bucket_ns = (span_ns.end() - span_ns.start()) / 64 + 1;
    store.all_series().for_each(|series| drop(black_box(series.lines(span_ns.clone(), bucket_ns))));
    store.activity().lanes().iter().for_each(|lane| drop(black_box(lane.cells(&span_ns, bucket_ns))));
    store.activity().programs().iter().for_each(|it| drop(black_box(it.busy.curve(span_ns.clone(), bucket_ns, &[]))));
    black_box(store.activity().snapshot().statistics(&span_ns, Some(0)));

    let mut builder = ExcerptBuilder::new(&store, span_ns.clone(), false);
    let mut decoder = OwningDecoder::default();
    let tables = Table::ALL.into_iter().flat_map(|table| [Format::Csv(table), Format::Parquet(table)]);
    let formats: Vec<_> = tables.chain([Format::Perfetto, Format::Html, Format::Foxglove]).collect();
    let format = formats[frames.len() % formats.len()];
    let mut export = match Export::new(format, &store, span_ns, None, std::io::sink()) {
        Err(_) if format == Format::Foxglove => return store,
        export => export.unwrap(),
    };
    for frame in frames {
        drop(black_box(builder.take(frame)));
        export.take(decoder.decode(frame.clone())).unwrap();
    }
    export.finish().unwrap();
    store
}
