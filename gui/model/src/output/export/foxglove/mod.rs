//! An MCAP file that Foxglove plots beside a robot's own recording: JSON messages with schemas, at their Unix times.

mod conclusions;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::RangeInclusive;

use tegralens_protocol::Metric;

use super::moments::{Moment, Moments};
use super::sink::ExportSink;
use crate::analysis::{Analysis, Evidence};
use crate::clock::WallClock;
use crate::index::Series;
use crate::store::Store;
use conclusions::Message;
use topics::{Topics, fields, plain_name};

/// The metrics whose names begin with one word, as the fields of one topic.
struct Family {
    topic: u16,
    /// Each field's name, and its place in a moment's values.
    fields: Vec<(String, usize)>,
}

pub(super) struct Foxglove<W: Write> {
    /// This is `None` once the file is finished.
    topics: Option<Topics<W>>,
    families: Vec<Family>,
    moments: Moments,
    clock: WallClock,
    range_ns: RangeInclusive<i64>,
    /// The whole source and its notes. They are analysed with the first message, since the window waits while an export
    /// starts.
    whole: Option<(Evidence, Vec<(i64, String)>)>,
    /// The messages of the analysis that wait for their turn, the latest first.
    conclusions: Vec<Message>,
}

fn add_families(metrics: &[&Series], topics: &mut Topics<impl Write>) -> io::Result<Vec<Family>> {
    let mut by_word = BTreeMap::<_, Vec<_>>::new();
    for (place, series) in metrics.iter().enumerate() {
        let (word, rest) = series.name.split_once('.').unwrap_or((&series.name, "value"));
        let lead = if word == "cpu" && rest.starts_with(|first: char| first.is_ascii_digit()) { "core" } else { "" };
        by_word.entry(word).or_default().push((format!("{lead}{rest}"), place));
    }
    let mut taken = BTreeSet::from(["loops", "findings", "open_findings", "events"].map(String::from));
    let family = |(word, mut members): (&str, Vec<(String, usize)>)| {
        let (name, mut field_names) = (plain_name(word, &mut taken), BTreeSet::new());
        members.iter_mut().for_each(|(field, _)| *field = plain_name(field, &mut field_names));
        let abouts =
            Vec::from_iter(members.iter().map(|&(_, it)| format!("{}, in {}", metrics[it].name, metrics[it].unit)));
        let schema = fields(members.iter().zip(&abouts).map(|((field, _), about)| [field.as_str(), "number", about]));
        Ok(Family { topic: topics.add(&name, &format!("tegralens.{name}"), &schema)?, fields: members })
    };
    by_word.into_iter().map(family).collect()
}

impl<W: Write> Foxglove<W> {
    pub(super) fn new(store: &Store, range_ns: &RangeInclusive<i64>, output: W) -> io::Result<Self> {
        if !store.clock().is_dated_throughout(range_ns) {
            return Err(io::Error::other(
                "Foxglove needs Unix times, and the date is unknown for some or all of that span. Choose a span that has \
                 dates, or export as Parquet",
            ));
        }
        let ((moments, metrics), mut topics) = (Moments::new(store), Topics::new(output)?);
        let notes = store.notes().iter().map(|(time_ns, text)| (*time_ns, text.clone())).collect();
        Ok(Self {
            families: add_families(&metrics, &mut topics)?,
            topics: Some(topics),
            moments,
            clock: store.clock().clone(),
            range_ns: range_ns.clone(),
            whole: Some((Evidence::of(store), notes)),
            conclusions: Vec::new(),
        })
    }

    /// Writes the analysis's messages up to a moment, and then its readings.
    fn write(&mut self, (time_ns, values): Moment) -> io::Result<()> {
        let Some(topics) = &mut self.topics else { return Ok(()) };
        if let Some((evidence, notes)) = self.whole.take() {
            self.conclusions = conclusions::messages(&Analysis::of(evidence), notes, &self.range_ns, topics)?;
        }
        let unix_ns = |time_ns| self.clock.unix_ns(time_ns).ok_or_else(|| io::Error::other("a moment has no date"));
        while let Some(Message { time_ns, topic, content }) = self.conclusions.pop_if(|next| next.time_ns <= time_ns) {
            let unix_ns = unix_ns(time_ns)?;
            topics.write(topic, unix_ns, &content.into_json(unix_ns))?;
        }
        for Family { topic, fields } in &self.families {
            let value_of = |place: usize| values.get(place).copied().flatten().filter(|value| value.is_finite());
            let message: BTreeMap<_, _> =
                fields.iter().filter_map(|(name, place)| Some((name, value_of(*place)?))).collect();
            if !message.is_empty() {
                topics.write(*topic, unix_ns(time_ns)?, &message)?;
            }
        }
        Ok(())
    }
}

impl<W: Write> ExportSink for Foxglove<W> {
    fn reading(&mut self, time_ns: i64, metric: &Metric, value: f64) -> io::Result<()> {
        self.moments.add(time_ns, &metric.name, value).map_or(Ok(()), |moment| self.write(moment))
    }

    fn finish(&mut self) -> io::Result<u64> {
        while let Some(moment) = self.moments.pop() {
            self.write(moment)?;
        }
        self.write((i64::MAX, Vec::new()))?;
        let Some(topics) = self.topics.take() else { return Ok(0) };
        let messages = topics.messages;
        topics.finish().map(|()| messages)
    }
}
