//! Events from `/dev/kmsg`. Reading it takes nothing away from other readers.

mod joining;
mod lines;

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::sync::Arc;

use rustix::io::Errno;
use tegralens_protocol::{Event, Gap, GapCause, Metric, event, metric};

use super::base::kernel_log_progress::KernelLogProgress;
use super::base::sample::{Sample, SensorReader, Tick};
use super::base::shared::Shared;
use super::base::timing::{Interval, SECOND_NS};
use crate::host::files::{self, Files};
use crate::host::lock::lock;

const PATH: &str = "dev/kmsg";

/// The device gives one record for each read, and refuses a smaller buffer.
const RECORD_BYTES: usize = 8192;

/// A flood waits for the next tick.
const MAX_READS_PER_TICK: usize = 4096;
const MAX_EVENTS_PER_TICK: usize = 64;

struct OpenLog {
    file: File,
    /// Whether it is a plain file, as under another root. That can be replaced or rewritten.
    is_plain: bool,
    read_bytes: u64,
    unfinished_line: Vec<u8>,
    /// Whether it held lines from before the agent started when it was opened.
    has_past: bool,
}

pub(super) fn sensor(files: Files, shared: Arc<Shared>) -> SensorReader {
    let lost_metric = Arc::new(Metric::new(metric::KERNEL_LOG_LOST, metric::COUNT));
    let mut interval = Interval::new(SECOND_NS);
    let mut opened: Option<Result<OpenLog, Gap>> = None;
    Box::new(move |tick: Tick| {
        let is_due = interval.is_due(tick.now_ns);
        let is_first = opened.is_none();
        opened.take_if(|open| open.as_ref().map_or(is_due, OpenLog::is_outdated));
        let open = opened.get_or_insert_with(|| files.watched(PATH, || OpenLog::new(&files, is_first).map_err(gap)));

        let (mut sample, mut log) = (Sample::default(), lock(&shared.kernel_log).clone());
        if let Ok(file) = open
            && let Err(failure) = files.watched(PATH, || log.read(file, tick.now_ns, &mut sample).map_err(gap))
        {
            *open = Err(failure);
        }
        if let Some(fault) = log.has_caught_up.then(|| log.earlier_lines.due_fault(tick.now_ns)).flatten() {
            log.pass_on(fault, false, &mut sample);
        }
        sample.events.extend(log.bursts.close(tick.now_ns).map(|(_, event)| event));
        sample.events.iter_mut().for_each(|event| name_process_of_thread(&files, event));
        let lost = || open.as_ref().map(|_| log.lost_lines as i64 & i64::MAX).map_err(Gap::clone);
        sample.add(Arc::clone(&lost_metric), is_due.then(lost));
        // The sample of an abandoned sensor is dropped, so the next sensor must read its lines again.
        if !files.is_abandoned() {
            *lock(&shared.kernel_log) = log;
        }
        sample
    })
}

/// nvgpu gives the thread that opened a channel, where people know its process.
fn name_process_of_thread(files: &Files, event: &mut Event) {
    let Some((pid, name)) = event.process.as_mut().filter(|_| event.kind == event::GPU_FAULT) else { return };
    let status = files.text(&format!("proc/{pid}/status")).unwrap_or_default();
    let field = |key| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
    // In a container, that number may be another thread's.
    if name.is_empty() || field("Name:") == Some(name) {
        *pid = field("Tgid:").and_then(|tgid| tgid.parse().ok()).unwrap_or(*pid);
    }
}

fn gap(error: io::Error) -> Gap {
    const FOR_CONTAINER: &str = "give a container `--device /dev/kmsg --cap-add SYSLOG`";

    let gap = files::gap_from_io(PATH, &error);
    let fix = match gap.cause {
        GapCause::NotOnBoard => format!("{}; {FOR_CONTAINER}", gap.detail),
        // Root is refused where it lacks that capability, and sudo would not help.
        GapCause::NeedsRoot if rustix::process::geteuid().is_root() => {
            format!("/{PATH} is closed even to root; {FOR_CONTAINER}")
        }
        GapCause::NeedsRoot => format!("{}, or {FOR_CONTAINER},", gap.detail),
        _ => return gap,
    };
    Gap::new(gap.cause, fix + " to see OOM kills and GPU faults")
}

impl OpenLog {
    fn new(files: &Files, is_first: bool) -> io::Result<Self> {
        let without_blocking = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let file = File::options().read(true).custom_flags(without_blocking).open(files.on_disk(PATH))?;
        let kind = file.metadata()?.file_type();
        let has_past = is_first || kind.is_char_device();
        Ok(Self { file, is_plain: !kind.is_char_device(), read_bytes: 0, unfinished_line: Vec::new(), has_past })
    }

    fn is_outdated(&self) -> bool {
        let is_cut = |file: &std::fs::Metadata| file.is_file() && file.len() < self.read_bytes;
        self.is_plain && self.file.metadata().map_or(true, |file| file.nlink() == 0 || is_cut(&file))
    }
}

impl KernelLogProgress {
    fn read(&mut self, open: &mut OpenLog, now_ns: u64, sample: &mut Sample) -> io::Result<()> {
        // The buffer is not cleared, since nearly each read finds nothing and clearing would cost as much as that.
        let (mut buffer, is_past) = ([MaybeUninit::uninit(); RECORD_BYTES], open.has_past && !self.has_caught_up);
        for _ in 0..MAX_READS_PER_TICK {
            let record: &[u8] = match rustix::io::read(&open.file, &mut buffer) {
                Err(Errno::AGAIN) => &[],
                // The kernel has overwritten records. The next one's number tells how many.
                Err(Errno::PIPE) => continue,
                outcome => outcome?.0,
            };
            if record.is_empty() {
                self.has_caught_up = true;
                if is_past {
                    self.earlier_lines.end_fault().into_iter().for_each(|fault| self.pass_on(fault, true, sample));
                    let held: Vec<_> =
                        self.bursts.close(u64::MAX).map(|(time_ns, event)| (time_ns.min(now_ns), event)).collect();
                    self.list_of_past(sample).extend(held);
                }
                break;
            }
            open.read_bytes += record.len() as u64;
            let mut bytes = std::mem::take(&mut open.unfinished_line);
            bytes.extend(record);
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                match line.strip_suffix(b"\n") {
                    Some(line) => self.take_line(&String::from_utf8_lossy(line), is_past, now_ns, sample),
                    None => open.unfinished_line = line[..line.len().min(RECORD_BYTES)].to_vec(),
                }
            }
            if sample.events.len() + sample.past_events.len() + sample.missed_events.len() >= MAX_EVENTS_PER_TICK {
                break;
            }
        }
        Ok(())
    }

    /// Where the events of the line that was read last go, if that is from before the agent started.
    fn list_of_past<'a>(&self, sample: &'a mut Sample) -> &'a mut Vec<(u64, Event)> {
        let is_news = self.first_unreported_line.is_some_and(|first| self.last_sequence >= Some(first));
        if is_news { &mut sample.missed_events } else { &mut sample.past_events }
    }

    /// A record is `priority,sequence,microseconds,flags;message`, and lines that start with a space may follow it.
    fn take_line(&mut self, line: &str, is_past: bool, now_ns: u64, sample: &mut Sample) {
        let Some((header, message)) = line.split_once(';') else { return };
        let mut numbers = header.split(',').skip(1).map(|number| number.parse::<u64>().ok());
        let Some((sequence, microseconds)) = numbers.next().flatten().zip(numbers.next().flatten()) else { return };
        if let Some(last) = self.last_sequence {
            // A lower number is a line that was seen before the log was opened anew.
            let Some(skipped) = sequence.checked_sub(last).and_then(|step| step.checked_sub(1)) else { return };
            self.lost_lines = self.lost_lines.saturating_add(skipped);
        }
        if let Some(first) = self.first_unreported_line.filter(|&first| is_past && sequence >= first)
            && self.last_sequence < Some(first)
        {
            // These lines were overwritten before any run could read them.
            self.lost_lines += if self.last_sequence.is_none() { sequence - first } else { 0 };
            self.earlier_lines.end_fault().into_iter().for_each(|fault| self.pass_on(fault, true, sample));
            sample.past_events.extend(self.bursts.close(u64::MAX));
        }
        (self.last_sequence, sample.next_kernel_line) = (Some(sequence), Some(sequence.saturating_add(1)));

        // The log's clock drifts from the monotonic one, so it gives an event's time only where there is no other.
        let logged_ns = microseconds.saturating_mul(1000);
        let time_ns = if is_past { logged_ns.min(now_ns) } else { now_ns };
        if let Some(timed) = self.earlier_lines.take(message, logged_ns, time_ns) {
            self.pass_on(timed, is_past, sample);
        }
    }

    fn pass_on(&mut self, (time_ns, event): (u64, Event), is_past: bool, sample: &mut Sample) {
        let mut events: Vec<_> = self.bursts.close(time_ns).collect();
        // OOM kills are never joined, since each victim matters.
        let opening = if event.kind == event::OOM_KILL { Some(event) } else { self.bursts.add(time_ns, event) };
        events.extend(opening.map(|event| (time_ns, event)));
        if is_past {
            self.list_of_past(sample).extend(events)
        } else {
            sample.events.extend(events.into_iter().map(|(_, event)| event))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;

    #[test]
    fn the_past_is_kept_apart_a_burst_is_joined_and_skipped_lines_are_counted() {
        let mut log = "3,1,5,-;Killed process 7 (old) total-vm:1kB\n SUBSYSTEM=x;y\n".to_owned();
        let mut tester = SensorTester::new(sensor, &[(PATH, &log)]);
        let first = tester.sample_after(SECOND_NS);
        assert_eq!((first.events.len(), first.past_events.len(), first.past_events[0].0), (0, 1, 5000));

        log.extend((10..40).map(|sequence| format!("3,{sequence},6,-;soctherm: OC ALARM 0x1\n")));
        tester.set(PATH, &log);
        let counts =
            [(); 4].map(|()| tester.sample_after(SECOND_NS).events.iter().map(|event| event.count).collect::<Vec<_>>());
        assert_eq!(counts, [vec![1], vec![], vec![29], vec![]]);
        assert_eq!(tester.readings(), ["kernel_log.lost=8"]);
    }

    #[test]
    fn a_fault_waits_for_its_channel_and_names_the_process_of_that_thread() {
        let mut log = "6,1,5,-;Booting\n".to_owned();
        let mut tester = SensorTester::new(sensor, &[(PATH, &log), ("proc/78/status", "Name:\tworker\nTgid:\t77\n")]);
        let mut titles_after = |line: &str, pause_ns| {
            log += line;
            tester.set(PATH, &log);
            tester.sample_after(pause_ns).events.iter().map(Event::title).collect::<String>()
        };
        let titles = [
            titles_after("", SECOND_NS),
            titles_after("3,2,6,-;nvgpu: error notifier set to 31 for ch 5 owned by worker\n", SECOND_NS),
            titles_after("6,3,7,-;__ga10b__ 5-ga10b, TSG: 6, pid 78, thread name worker, refs: 2\n", SECOND_NS / 10),
            titles_after("3,4,8,-;nvgpu: error notifier set to 31 for ch 6 owned by other\n", SECOND_NS / 10),
            titles_after("", 5 * SECOND_NS),
            titles_after("3,5,9,-;nvgpu: error notifier set to 31 for ch 5 owned by later\n", SECOND_NS),
            titles_after("", SECOND_NS),
        ];
        assert_eq!(titles, ["", "", "GPU fault in worker (77)", "", "", "", "GPU fault in later"]);
    }

    #[test]
    fn both_reasons_for_a_closed_log_name_the_capability() {
        for kind in [io::ErrorKind::NotFound, io::ErrorKind::PermissionDenied] {
            assert!(gap(kind.into()).detail.contains("--cap-add SYSLOG"), "{kind}");
        }
    }

    #[test]
    fn a_sensor_that_is_built_anew_goes_on_where_the_last_one_was() {
        let kills = |count| (1..=count).map(|pid| format!("3,{pid},5,-;Killed process {pid} (a) total-vm:1kB\n"));
        let (mut tester, shared) = (SensorTester::new(sensor, &[]), Arc::default());
        let samples = [1, 3].map(|count| {
            tester.set(PATH, &kills(count).collect::<String>());
            tester.read = sensor(tester.files.clone(), Arc::clone(&shared));
            let sample = tester.sample_after(SECOND_NS);
            (sample.past_events.len(), sample.events.len())
        });
        assert_eq!(samples, [(1, 0), (0, 2)]);
    }
}
