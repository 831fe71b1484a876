//! Sorts any number of a trace's events in bounded memory. What does not fit goes to a temporary file in sorted runs,
//! which are then merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use rayon::slice::ParallelSliceMut;

/// A run takes 24 MiB, and holds the events of about half a GB of PyTorch's JSON.
pub(super) const RUN_EVENTS: usize = 1 << 20;

/// This many of each run are in memory during the merge.
const BUFFERED_EVENTS: usize = 2048;

const EVENT_BYTES: usize = 24;

/// One execution or reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Event {
    /// The time by which it is sorted.
    pub(super) order_ns: i64,
    /// A duration in nanoseconds, or a raw reading.
    pub(super) value: i64,
    pub(super) correlation: u32,
    /// An index into the trace's subjects.
    pub(super) subject: u32,
}

type Key = (i64, Reverse<i64>);

impl Event {
    /// Of two that start together, the longer one holds the other.
    fn key(&self) -> Key {
        (self.order_ns, Reverse(self.value))
    }

    fn write(&self, output: &mut impl Write) -> io::Result<()> {
        let ids = u64::from(self.correlation) << 32 | u64::from(self.subject);
        output.write_all([self.order_ns, self.value, ids as i64].map(i64::to_le_bytes).as_flattened())
    }

    fn from_words(words: &[[u8; 8]; 3]) -> Self {
        let [order_ns, value, ids] = words.map(i64::from_le_bytes);
        Self { order_ns, value, correlation: (ids >> 32) as u32, subject: ids as u32 }
    }
}

/// Sorted events, of which the next ones are in memory.
#[derive(Default)]
struct Run {
    buffered: std::vec::IntoIter<Event>,
    /// The indexes of the others in the file.
    stored: std::ops::Range<usize>,
}

pub(super) struct Sorter {
    run_events: usize,
    newest: Vec<Event>,
    runs: Vec<Run>,
    file: Option<File>,
}

/// Says where the room was lacking.
pub(in crate::import) fn temporary_file_error(error: io::Error) -> io::Error {
    let directory = std::env::temp_dir();
    io::Error::other(format!(
        "a temporary file in {} failed: {error}. Make room there, or set TMPDIR",
        directory.display()
    ))
}

impl Sorter {
    pub(super) fn new(run_events: usize) -> Self {
        Self { run_events, newest: Vec::new(), runs: Vec::new(), file: None }
    }

    pub(super) fn push(&mut self, event: Event) -> io::Result<()> {
        if self.newest.len() == self.run_events {
            self.store_run().map_err(temporary_file_error)?;
        }
        self.newest.push(event);
        Ok(())
    }

    fn store_run(&mut self) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let first = self.runs.len() * self.run_events;
        self.runs.push(Run { stored: first..first + self.newest.len(), ..Run::default() });
        self.newest.par_sort_by_key(Event::key);
        let mut output = BufWriter::with_capacity(256 << 10, file);
        self.newest.drain(..).try_for_each(|event| event.write(&mut output))?;
        output.flush()
    }

    /// Returns the events in order. Those with equal keys stay in the order in which they were pushed.
    pub(super) fn finish(mut self) -> io::Result<Sorted> {
        self.newest.par_sort_by_key(Event::key);
        self.runs.push(Run { buffered: self.newest.into_iter(), ..Run::default() });
        let mut sorted = Sorted { runs: self.runs, file: self.file, fronts: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.enter_front_of(run))?;
        Ok(sorted)
    }
}

pub(super) struct Sorted {
    runs: Vec<Run>,
    file: Option<File>,
    /// The key of each run's next event, with the run's index.
    fronts: BinaryHeap<Reverse<(Key, usize)>>,
}

impl Sorted {
    fn enter_front_of(&mut self, index: usize) -> io::Result<()> {
        let run = &mut self.runs[index];
        if let Some(file) = self.file.as_mut().filter(|_| run.buffered.len() == 0 && !run.stored.is_empty()) {
            let mut bytes = vec![0; run.stored.len().min(BUFFERED_EVENTS) * EVENT_BYTES];
            file.seek(SeekFrom::Start((run.stored.start * EVENT_BYTES) as u64))?;
            file.read_exact(&mut bytes)?;
            let events = Vec::from_iter(bytes.as_chunks::<8>().0.as_chunks::<3>().0.iter().map(Event::from_words));
            run.stored.start += events.len();
            run.buffered = events.into_iter();
        }
        self.fronts.extend(run.buffered.as_slice().first().map(|event| Reverse((event.key(), index))));
        Ok(())
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Event>> {
        let Some(Reverse((_, index))) = self.fronts.pop() else { return Ok(None) };
        let event = self.runs[index].buffered.next();
        self.enter_front_of(index).map_err(temporary_file_error)?;
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_in_a_file_come_back_as_a_stable_sort_gives_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for (count, run_events) in [(0, 4), (4, 4), (5, 4), (20_000, 3000)] {
            let event = |subject| Event {
                order_ns: random.i64(-500..500),
                value: random.i64(-1..3),
                correlation: random.u32(..),
                subject,
            };
            let (mut events, mut sorter) = (Vec::from_iter((0..count).map(event)), Sorter::new(run_events));
            events.iter().for_each(|event| sorter.push(*event).unwrap());
            assert!(sorter.newest.len() <= run_events);
            let mut sorted = sorter.finish().unwrap();
            events.sort_by_key(Event::key);
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| sorted.next().unwrap())), events);
        }
    }
}
