//! The one way from a file to the store and the exports: one thread reads, a second decodes, and the caller gets the
//! decoded wire frames.

use std::io;
use std::sync::mpsc;

use tegralens_protocol::recording::Damage;

use super::decoded::{DecodedFrame, OwningDecoder};
use super::input::Input;

/// A thread is slow to wake, and a wire frame of readings is small, so wire frames are passed on in batches.
const BATCH_FRAMES: usize = 256;
const BATCH_BYTES: usize = 256 << 10;

/// How soon the caller needs each wire frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// At once, since somebody watches and the file may be a pipe that fills slowly.
    EachFrame,
    /// By the end of the file, which is faster.
    Batched,
}

/// What passes from one thread to the next.
enum Loaded<T> {
    Frame(T),
    End(io::Result<Damage>),
}

/// A file that is being read. Its threads end with the file, or when the loader is dropped.
pub struct Loader {
    decoded: Box<dyn Iterator<Item = Loaded<DecodedFrame>> + Send>,
    /// This is known once the end has been reached.
    damage: Option<Damage>,
}

impl Loader {
    /// Starts reading.
    pub fn start(mut input: Input, delivery: Delivery) -> io::Result<Self> {
        let frames = std::iter::repeat_with(move || match input.next_frame() {
            Ok(Some(frame)) => Loaded::Frame(frame),
            Ok(None) => Loaded::End(Ok(input.damage())),
            Err(error) => Loaded::End(Err(error)),
        });
        let frames = on_own_thread("reader", frames, delivery, |frame| frame.as_bytes().len())?;

        let mut decoder = OwningDecoder::default();
        let decoded = frames.map(move |loaded| match loaded {
            Loaded::Frame(frame) => Loaded::Frame(decoder.decode(frame)),
            Loaded::End(outcome) => Loaded::End(outcome),
        });
        let decoded = on_own_thread("decoder", decoded, delivery, DecodedFrame::size_bytes)?;
        Ok(Self { decoded: Box::new(decoded), damage: None })
    }

    /// Returns the next wire frame, or `None` at the end of the file.
    pub fn next_frame(&mut self) -> io::Result<Option<DecodedFrame>> {
        match self.decoded.next() {
            Some(Loaded::Frame(decoded)) => return Ok(Some(decoded)),
            Some(Loaded::End(outcome)) => self.damage = Some(outcome?),
            None if self.damage.is_some() => {}
            None => return Err(io::Error::other("the reader crashed; please report this")),
        }
        Ok(None)
    }

    /// Returns what was wrong with the file, once all wire frames have been taken.
    pub fn damage(&self) -> Damage {
        self.damage.unwrap_or_default()
    }
}

/// Runs `items` up to their end on a new thread, a bounded number of batches ahead of the iterator that it returns.
fn on_own_thread<T: Send + 'static>(
    name: &str,
    items: impl Iterator<Item = Loaded<T>> + Send + 'static,
    delivery: Delivery,
    size_bytes: fn(&T) -> usize,
) -> io::Result<std::iter::Flatten<mpsc::IntoIter<Vec<Loaded<T>>>>> {
    // A decoded wire frame takes up to half a MiB.
    let (batch_frames, queued_batches) = match delivery {
        Delivery::EachFrame => (1, 24),
        Delivery::Batched => (BATCH_FRAMES, 4),
    };
    let (sender, batches) = mpsc::sync_channel(queued_batches);
    std::thread::Builder::new().name(name.into()).spawn(move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for item in items {
            let Loaded::Frame(frame) = &item else {
                batch.push(item);
                return drop(sender.send(batch));
            };
            bytes += size_bytes(frame);
            batch.push(item);
            if batch.len() >= batch_frames || bytes >= BATCH_BYTES {
                if sender.send(std::mem::take(&mut batch)).is_err() {
                    return;
                }
                bytes = 0;
            }
        }
    })?;
    Ok(batches.into_iter().flatten())
}
