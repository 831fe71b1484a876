//! The arguments that several commands share, and their parsers.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use clap::builder::{PathBufValueParser, TypedValueParser};
use jiff::tz::TimeZone;
use tegralens_client::atomic_file::Existing;
use tegralens_client::boards::Boards;
use tegralens_client::destination::Destination;
use tegralens_client::input_file::{InputFile, LogOptions};
use tegralens_client::source;
use tegralens_link::Ticket;
use tegralens_model::store::FrameOptions;

use super::file_span::{FROM_AFTER_TO, FileSpan, Moment};

/// A wrong use of the command line that clap cannot see. It is printed like clap's own errors, with the exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) &'static str);

#[derive(clap::Args)]
pub(crate) struct BoardArgument {
    /// A remembered board's name, or - to read its ticket from standard input [default: $TEGRALENS_TICKET, or else
    /// the agent that runs on this machine]
    pub(crate) board: Option<String>,
}

impl BoardArgument {
    pub(crate) fn ticket(&self, boards: &Boards) -> anyhow::Result<Ticket> {
        if self.board.is_none() && source::ticket_variable().is_none() {
            #[cfg(target_os = "linux")]
            if let Some(ticket) = tegralens_client::local::running_agent()? {
                return Ok(ticket);
            }
            let message =
                "name a remembered board, give - to read a ticket from standard input, or set TEGRALENS_TICKET";
            bail!(UsageError(message));
        }
        source::ticket_from_argument(self.board.as_deref(), boards)
    }
}

#[derive(clap::Args)]
pub(crate) struct OutputArguments {
    /// The file to write, or - for standard output
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Replace it if it exists
    #[arg(long)]
    force: bool,
}

impl OutputArguments {
    /// Returns it as a directory.
    pub(crate) fn directory(self) -> anyhow::Result<PathBuf> {
        if self.output.as_os_str() == "-" || self.output.is_file() {
            bail!(UsageError("--output must name a directory here"));
        }
        Ok(self.output)
    }

    /// Checks the destination at once, so that no work is done in vain.
    pub(crate) fn destination(self, is_binary: bool) -> anyhow::Result<Destination> {
        if self.output.as_os_str() != "-" {
            let existing = Existing::allowed(&self.output, self.force)?;
            return Ok(Destination::File(self.output, existing));
        }
        if is_binary && std::io::stdout().is_terminal() {
            bail!(UsageError("that output is not for a terminal. Redirect standard output, or name a file"));
        }
        Ok(Destination::StandardOutput)
    }
}

#[derive(clap::Args)]
pub(crate) struct LogArguments {
    /// The time between the samples of a tegrastats log that has no times, such as 500ms [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_interval)]
    interval: Option<Duration>,
    /// A tegrastats or jtop log to put beside a trace, joined by the time of day. Of several, each trace takes its own
    #[arg(long = "log", value_name = "FILE")]
    pub(crate) beside: Vec<PathBuf>,
    /// The zone of a log's own times, such as +01:00, UTC or Europe/Berlin [default: this machine's]
    #[arg(long = "log-zone", value_name = "ZONE", allow_hyphen_values = true, value_parser = parse_zone)]
    zone: Option<TimeZone>,
}

impl LogArguments {
    pub(crate) fn options(&self) -> LogOptions {
        LogOptions { interval: self.interval, beside: self.beside.clone(), zone: self.zone.clone() }
    }
}

#[derive(clap::Args)]
pub(crate) struct FrameArguments {
    /// Count each NVTX range whose name begins with this as a frame [default: find the frames]
    #[arg(long = "frames", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    range: Option<String>,
    /// The time that a frame may take, such as 33ms [default: the period of the loop's fixed rate]
    #[arg(long, value_name = "DURATION", value_parser = parse_deadline)]
    deadline: Option<Duration>,
    /// How much of a language model each step reads, such as 2GiB [default: what the program loaded]
    #[arg(long, value_name = "SIZE", value_parser = parse_model_size)]
    model_size: Option<u64>,
}

impl FrameArguments {
    pub(crate) fn options(&self) -> FrameOptions {
        FrameOptions { range: self.range.clone(), deadline: self.deadline, model_bytes: self.model_size }
    }
}

#[derive(clap::Args)]
pub(crate) struct InputArguments {
    /// Begin at this time of day, such as 03:12 or "2026-12-28 03:12", or this long after the start, such as 10s
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    from: Option<Moment>,
    /// End at this time of day, or this long after the start
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    to: Option<Moment>,
    #[command(flatten)]
    logs: LogArguments,
}

impl InputArguments {
    pub(crate) fn file(&self, path: PathBuf) -> InputFile {
        InputFile { path, logs: self.logs.options() }
    }

    pub(crate) fn span(&self) -> anyhow::Result<FileSpan> {
        if let (Some(Moment::Length(from)), Some(Moment::Length(to))) = (self.from, self.to)
            && from > to
        {
            bail!(UsageError(FROM_AFTER_TO));
        }
        Ok(FileSpan { from: self.from, to: self.to })
    }
}

/// Parses `--interval`. A bare whole number is milliseconds to tegrastats and seconds to our other flags, so it is
/// refused.
fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let interval = parse_duration(text).ok().filter(|_| text.parse::<u64>().is_err());
    let is_sound = |interval: &Duration| (Duration::from_millis(1)..=Duration::from_hours(24)).contains(interval);
    interval.filter(is_sound).ok_or("write it with its unit, like 500ms or 2s, from 1ms to 24h")
}

/// Parses a zone's name or its offset. `UTC+1` is refused, since POSIX reads it as one hour behind.
fn parse_zone(text: &str) -> Result<TimeZone, &'static str> {
    let is_offset = text.starts_with(['+', '-']);
    let zone =
        if is_offset { jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text) } else { TimeZone::get(text) };
    zone.or(Err("write it like +01:00, -08:00, UTC or Europe/Berlin"))
}

/// Parses `--deadline`. A bare 33 would be seconds, where people mean milliseconds, so it is refused.
fn parse_deadline(text: &str) -> Result<Duration, &'static str> {
    let is_sound = |deadline: &Duration| (Duration::from_micros(10)..=Duration::from_hours(1)).contains(deadline);
    parse_with_units(text).filter(is_sound).ok_or("write it with its unit, like 33ms or 16.7ms, from 10us to 1h")
}

fn parse_model_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|&bytes| bytes >= 1_000_000).ok_or("write it with its unit, like 800MB or 2GiB, from 1MB on")
}

/// Parses a percentage. It must have its sign, since 0.05 could mean 5%.
pub(crate) fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number.filter(|percent| (0.0..1e6).contains(percent)).ok_or("write it with a percent sign, like 5% or 2.5%")
}

/// Parses a time of day, or else a length of time.
pub(crate) fn parse_moment(text: &str) -> Result<Moment, &'static str> {
    match text.contains(':') {
        true => text.parse().map(Moment::TimeOfDay),
        false => parse_duration(text)
            .map(Moment::Length)
            .or(Err("write it like 30s, 5m or 2h, or as a time of day like 03:12")),
    }
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let bare_seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    bare_seconds.or_else(|| parse_with_units(text)).ok_or("write it like 500ms, 30s, 5m or 2h")
}

fn parse_with_units(text: &str) -> Option<Duration> {
    // jiff would take 03:12:30 for a duration, where people mean a time of day.
    if text.contains(':') {
        return None;
    }
    let span: jiff::Span = text.trim().parse().ok()?;
    // A month or a year has a length only from some date on.
    span.to_duration(jiff::civil::Date::constant(1970, 1, 1)).ok()?.try_into().ok()
}

/// Parses an argument that cannot stand for standard output, so that `-` does not become a file of that name.
pub(crate) fn path_parser() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        if path.as_os_str() == "-" { Err("this cannot go to standard output. Give it a name") } else { Ok(path) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        let cases = [
            ("500ms", 0.5),
            ("30", 30.0),
            ("0.25", 0.25),
            ("1.5s", 1.5),
            ("5m", 300.0),
            ("5min", 300.0),
            ("1h30m", 5400.0),
            ("1h 30m", 5400.0),
            ("2 hours", 7200.0),
            ("1d", 86_400.0),
            ("1week", 604_800.0),
            ("250us", 0.000_25),
            ("0s", 0.0),
        ];
        for (text, seconds) in cases {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        for text in ["", "soon", "-5s", "5s ago", "5x", "1M", "03:12", "03:12:30"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
