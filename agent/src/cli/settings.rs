//! What `serve` can be told, by its flags or by a file of `name = value` lines with the same names.

use std::fmt;
use std::io::Read;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::Path;

use anyhow::anyhow;
use tegralens_common::text::cut;
use tegralens_link::DEFAULT_PORT;

use crate::collect::counters::{CounterSelection, MAX_RATE_HZ};
use crate::serve::black_box::BlackBoxOptions;

/// This address covers IPv4 too.
pub(super) const ALL_ADDRESSES: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

const NAMES: &str = "listen, rate, black-box, black-box-all-kernels, announce, arguments, prometheus, gpu-time, counters, counter-rate, watch, watch-webhook, watch-exec and watch-flags";
const MAX_FILE_BYTES: u64 = 64 << 10;

#[derive(clap::Args, Debug, Default, PartialEq)]
pub(super) struct Settings {
    /// The UDP address for viewers: IP:PORT, an IP or a port [default: port 7470 on all addresses]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub(super) listen: Option<SocketAddr>,
    /// Samples a second, from 1 to 200 [default: 10]
    #[arg(long, value_name = "HZ", value_parser = parse_rate)]
    pub(super) rate: Option<f64>,
    /// Keep recordings of the recent past on the board, within this size, such as 256MiB; `tegralens pull` fetches them
    #[arg(long, value_name = "SIZE", value_parser = parse_size, group = "sized")]
    pub(super) black_box: Option<u64>,
    /// Keep every kernel in the black box, and not only totals by the second. That can be gigabytes a day
    #[arg(long, requires = "sized")]
    pub(super) black_box_all_kernels: bool,
    /// Let laptops on this network find the board by mDNS. They still need its ticket
    #[arg(long)]
    pub(super) announce: bool,
    /// Send and keep whole command lines, and not only the program and its script. Secrets are masked, but some will
    /// slip through
    #[arg(long)]
    pub(super) arguments: bool,
    /// Serve /metrics on this TCP address, to whoever reaches it: IP:PORT, an IP or a port
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub(super) prometheus: Option<SocketAddr>,
    /// Measure each process's GPU time on the boards before Thor too. That keeps the GPU awake, and locks Nsight
    /// Systems out of its trace of context switches
    #[arg(long)]
    pub(super) gpu_time: bool,
    /// Sample the GPU's hardware counters in a process of their own, which needs root on a Jetson: SM activity,
    /// occupancy, tensor cores and memory, or NVIDIA's metrics with commas between them. `passes` says which go
    /// together
    #[arg(long, value_name = "METRICS", num_args = 0..=1, default_missing_value = "default", value_parser = parse_counters, group = "counted")]
    pub(super) counters: Option<CounterSelection>,
    /// How often a second those counters are sampled, from 10 to 1000 [default: 1000]
    #[arg(long, value_name = "HZ", value_parser = parse_counter_rate, requires = "counted")]
    pub(super) counter_rate: Option<u32>,
    #[arg(skip)]
    pub(super) watch: WatchSettings,
}

/// What the file says of the watcher, which is a service of its own.
#[derive(Debug, Default, PartialEq)]
pub(super) struct WatchSettings {
    pub(super) is_on: bool,
    pub(super) webhook: Option<String>,
    pub(super) exec: Option<String>,
    /// Further flags of `tegralens watch`, with spaces between them.
    pub(super) flags: Option<String>,
}

/// A fault in the configuration file. It counts as wrong usage, like one in a flag.
#[derive(Debug)]
pub(super) struct BadSetting(pub(super) String);

impl fmt::Display for BadSetting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for BadSetting {}

impl Settings {
    /// Parses a configuration file. `path` is used only in messages.
    pub(super) fn parse(text: &str, path: &Path) -> Result<Self, BadSetting> {
        let (mut settings, mut names) = (Self::default(), Vec::new());
        for (number, line) in (1..).zip(text.lines()) {
            let fault = |why: String| BadSetting(format!("{}, line {number}: {why}", path.display()));
            let Some((name, value)) = entry(line).map_err(fault)? else { continue };
            settings.set(&name, value).map_err(fault)?;
            if let Some((_, earlier)) = names.iter().find(|(known, _)| *known == name) {
                return Err(fault(format!("line {earlier} has set {name} already. Remove one of them")));
            }
            names.push((name, number));
        }
        Ok(settings)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let unless_off = Some(value).filter(|value| parse_switch(value) != Ok(false));
        match name {
            "listen" => parse_address(value).map(|it| self.listen = Some(it)),
            "rate" => parse_rate(value).map(|it| self.rate = Some(it)),
            "black-box" => unless_off.map(parse_size).transpose().map(|it| self.black_box = it),
            "black-box-all-kernels" => parse_switch(value).map(|it| self.black_box_all_kernels = it),
            "announce" => parse_switch(value).map(|it| self.announce = it),
            "arguments" => parse_switch(value).map(|it| self.arguments = it),
            "prometheus" => unless_off.map(parse_address).transpose().map(|it| self.prometheus = it),
            "gpu-time" => parse_switch(value).map(|it| self.gpu_time = it),
            "counters" => unless_off.map(parse_counters).transpose().map(|it| self.counters = it),
            "counter-rate" => parse_counter_rate(value).map(|it| self.counter_rate = Some(it)),
            "watch" => parse_switch(value).map(|it| self.watch.is_on = it),
            // The value is not repeated, since a webhook's address is a secret.
            "watch-webhook"
                if unless_off.is_some_and(|url| !url.starts_with("http://") && !url.starts_with("https://")) =>
            {
                return Err("watch-webhook must begin with https:// or http://, or be off".into());
            }
            "watch-webhook" => {
                self.watch.webhook = unless_off.map(str::to_owned);
                Ok(())
            }
            "watch-exec" => unless_off.map(parse_command).transpose().map(|it| self.watch.exec = it),
            "watch-flags" => unless_off.map(parse_words).transpose().map(|it| self.watch.flags = it),
            _ => return Err(format!("there is no setting `{}`. There are {NAMES}", cut(name, 40))),
        }
        .map_err(|fix| format!("{name} cannot be `{}`: {fix}", cut(value, 40)))
    }

    /// Takes the settings of `other` where this has none.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            listen: self.listen.or(other.listen),
            rate: self.rate.or(other.rate),
            black_box: self.black_box.or(other.black_box),
            black_box_all_kernels: self.black_box_all_kernels || other.black_box_all_kernels,
            announce: self.announce || other.announce,
            arguments: self.arguments || other.arguments,
            prometheus: self.prometheus.or(other.prometheus),
            gpu_time: self.gpu_time || other.gpu_time,
            counters: self.counters.or(other.counters),
            counter_rate: self.counter_rate.or(other.counter_rate),
            watch: other.watch,
        }
    }
}

pub(super) fn read_text(path: &Path) -> anyhow::Result<String> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let length = read.map_err(|error| anyhow!("cannot read {shown}: {error}. `tegralens-agent install` writes one"))?;
    if length as u64 > MAX_FILE_BYTES {
        return Err(BadSetting(format!("{shown} is over 64 KiB, and so no configuration. Check the path")).into());
    }
    // An old Mac ends lines with a carriage return alone.
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Splits a line into its name and its value. An empty line gives `None`.
fn entry(line: &str) -> Result<Option<(String, &str)>, String> {
    if line.contains('\0') {
        return Err("this is not plain text. Save the file as UTF-8".into());
    }
    let line = line.split('#').next().unwrap_or_default().trim();
    match line.split_once('=') {
        Some((name, value)) => {
            Ok(Some((name.trim().to_ascii_lowercase().replace('_', "-"), value.trim().trim_matches(['"', '\'']))))
        }
        None if line.is_empty() => Ok(None),
        None => Err(format!("`{}` is no setting. Write it like `rate = 10`", cut(line, 40))),
    }
}

/// One `--set NAME=VALUE`, which is known to be sound.
#[derive(Clone)]
pub(super) struct Change {
    name: String,
    value: String,
}

impl Change {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.contains(['#', '\n', '\r']) {
            return Err("a value is one line without #, which would begin a comment".into());
        }
        let (name, value) = entry(text)?.ok_or("write it like rate=20")?;
        Settings::default().set(&name, value)?;
        Ok(Self { name, value: value.to_owned() })
    }

    /// Applies the change to a file's text, in place of the line that has set the name, or else at the end.
    pub(super) fn apply(&self, text: &str) -> String {
        let is_its = |line: &str| entry(line).is_ok_and(|entry| entry.is_some_and(|(name, _)| name == self.name));
        let (mut lines, new): (Vec<_>, _) = (text.lines().collect(), format!("{} = {}", self.name, self.value));
        match lines.iter_mut().find(|line| is_its(line)) {
            Some(line) => *line = &new,
            None => lines.push(&new),
        }
        lines.join("\n") + "\n"
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let from_ip = |_| text.parse().map(|ip| SocketAddr::new(ip, DEFAULT_PORT));
    let from_port = |_| text.trim_start_matches(':').parse().map(|port| SocketAddr::new(ALL_ADDRESSES, port));
    text.parse().or_else(from_ip).or_else(from_port).map_err(|_| "write it like 7470, 0.0.0.0:7470 or [::]:7470")
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (1.0..=200.0).contains(rate)).ok_or("give a number from 1 to 200")
}

fn parse_counters(text: &str) -> Result<CounterSelection, &'static str> {
    if parse_switch(text) == Ok(true) { Ok(CounterSelection::default()) } else { CounterSelection::parse(text) }
}

pub(super) fn parse_counter_rate(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|rate| (10..=MAX_RATE_HZ).contains(rate)).ok_or("give a whole number from 10 to 1000")
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes
        .filter(|&bytes| bytes >= BlackBoxOptions::MIN_SIZE_BYTES)
        .ok_or("write it like 256MiB or 2GB, and give at least 256KiB")
}

/// Quotes are refused, since those around a value are taken off.
fn parse_words(text: &str) -> Result<String, &'static str> {
    (!text.contains(['"', '\''])).then(|| text.to_owned()).ok_or("write it without quotes")
}

fn parse_command(text: &str) -> Result<String, &'static str> {
    let command = parse_words(text).ok().filter(|command| command.starts_with('/'));
    command.ok_or("give a program's whole path, and arguments without quotes. Put anything else in a script")
}

fn parse_switch(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        _ => Err("write on or off"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Settings, String> {
        Settings::parse(text, Path::new("a.conf")).map_err(|fault| fault.0)
    }

    #[test]
    fn format_1_opens_and_is_what_is_shipped() {
        let listen = Some(SocketAddr::new(ALL_ADDRESSES, 7470));
        let expected =
            Settings { listen, rate: Some(10.0), black_box: Some(256 << 20), announce: true, ..Settings::default() };
        assert_eq!(parse(include_str!("../../../tests/data/golden/1/agent.conf")).as_ref(), Ok(&expected));
        assert_eq!(parse(crate::cli::install::DEFAULT_SETTINGS), Ok(Settings { counter_rate: Some(1000), ..expected }));
    }

    #[test]
    fn each_fault_names_its_line() {
        for (line, says) in [
            ("rate = 0", "rate cannot be `0`: give a number"),
            ("rat = 5", "there is no setting `rat`. There are listen,"),
            ("[serve]", "`[serve]` is no setting"),
            ("Black_Box = '2GB'", "line 2 has set black-box already"),
            ("prometheus = on", "prometheus cannot be `on`: write it like 7470"),
            ("announce =", "announce cannot be ``: write on or off"),
            ("r\0a\0", "this is not plain text"),
        ] {
            let fault = parse(&format!("# a = b\nblack-box = 1GiB # much\n\n{line}")).unwrap_err();
            assert!(fault.starts_with(&format!("a.conf, line 4: {says}")), "{fault}");
        }
    }

    #[test]
    fn a_change_keeps_the_other_lines() {
        let change = |text| Change::parse(text).unwrap();
        let text = change("announce=off").apply(&change("rate=20").apply("# rate = 1\nrate = fast\n# end"));
        assert_eq!(text, "# rate = 1\nrate = 20\n# end\nannounce = off\n");
        assert!(Change::parse("rate=20\nlisten=1").is_err());
    }
}
