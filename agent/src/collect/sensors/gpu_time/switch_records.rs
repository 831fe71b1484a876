//! Turns nvgpu's records of context switches into each process's turns on the GPU.
//!
//! Times are on the GPU's clock. Only their ratios are used, so its rate does not matter. Whatever follows a lost or
//! garbled record belongs to nobody, until the next context starts.

pub(super) const RECORD_BYTES: usize = 24;

const MAX_PID: u64 = 1 << 22;

/// The pid of time that cannot be attributed. The driver uses it for that too.
const NOBODY: u32 = 0;

enum Step {
    /// A context starts to run.
    Start,
    /// A context has stopped, because it was idle or was preempted.
    Stop,
    Reset,
    /// A request for a switch, or the saving or restoring of a context.
    Between,
}

struct Record {
    step: Step,
    number: u16,
    pid: u32,
    time: u64,
}

impl Record {
    fn parse(bytes: &[u8; RECORD_BYTES]) -> Option<Self> {
        let [head, pid, time] = [0, 1, 2].map(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        let step = match head as u8 {
            5 => Step::Start,
            2 | 0x0a..=0x0d => Step::Stop,
            0xfe => Step::Reset,
            1 | 3 | 4 => Step::Between,
            _ => return None,
        };
        (pid <= MAX_PID).then_some(Self { step, number: (head >> 16) as u16, pid: pid as u32, time })
    }
}

/// A time for which one context was loaded, as a share of the time since the last reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Turn {
    pub(super) pid: u32,
    share: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Holder {
    /// It is the context that was loaded when the trace began. Its stop tells which that was.
    First,
    Process(u32),
    Switching,
}

pub(super) struct SwitchLog {
    holder: Holder,
    /// The time up to which turns have been made.
    time: u64,
    last_record: Option<(u16, u64)>,
    pub(super) has_had_records: bool,
    pub(super) lost_records: u64,
}

impl SwitchLog {
    pub(super) fn new(time: u64) -> Self {
        Self { holder: Holder::First, time, last_record: None, has_had_records: false, lost_records: 0 }
    }

    /// Takes the records up to the time `now`, and returns the turns since the last call.
    pub(super) fn take(&mut self, records: &[u8], now: u64) -> Vec<Turn> {
        if now <= self.time {
            // The clock starts again when the GPU has been reset.
            *self = Self {
                holder: Holder::Process(NOBODY),
                has_had_records: true,
                lost_records: self.lost_records,
                ..Self::new(now)
            };
            return Vec::new();
        }
        let (length, mut turns) = ((now - self.time) as f64, Vec::new());
        let mut end_turn = |log: &mut Self, time: u64| {
            let share = time.saturating_sub(log.time) as f64 / length;
            log.time = log.time.max(time);
            match log.holder {
                Holder::First => turns.push(Turn { pid: NOBODY, share }),
                Holder::Process(pid) => turns.push(Turn { pid, share }),
                Holder::Switching => {}
            }
        };
        for bytes in records.as_chunks().0 {
            let Some(record) = self.check(bytes, now) else { continue };
            match record.step {
                Step::Between => {}
                Step::Stop => {
                    let is_its_turn = self.holder == Holder::First || self.holder == Holder::Process(record.pid);
                    self.holder = Holder::Process(if is_its_turn { record.pid } else { NOBODY });
                    end_turn(self, record.time);
                    self.holder = Holder::Switching;
                }
                Step::Start | Step::Reset => {
                    end_turn(self, record.time);
                    self.holder = Holder::Process(if matches!(record.step, Step::Start) { record.pid } else { NOBODY });
                }
            }
        }
        end_turn(self, now);
        turns
    }

    /// Returns a record if it is sound, and counts what is missing up to it.
    fn check(&mut self, bytes: &[u8; RECORD_BYTES], now: u64) -> Option<Record> {
        self.has_had_records = true;
        let earliest = self.last_record.map_or(0, |(_, time)| time);
        let record = Record::parse(bytes).filter(|record| (earliest..=now).contains(&record.time));
        let expected = self.last_record.map(|(number, _)| number.wrapping_add(1));
        let lost = match &record {
            Some(record) => expected.map_or(0, |expected| record.number.wrapping_sub(expected)),
            None => 1,
        };
        if lost > 0 {
            (self.holder, self.lost_records) = (Holder::Process(NOBODY), self.lost_records + u64::from(lost));
        }
        self.last_record = record.as_ref().map(|it| (it.number, it.time)).or(expected.map(|number| (number, earliest)));
        record
    }
}

/// Divides a load, from 0 to 1, among turns. An idle context stays loaded, which makes its turn long. So the idle time
/// is taken from the longest turns: each is cut to the one length at which all add up to the load.
pub(super) fn busy_shares(turns: &[Turn], load: f64) -> impl Iterator<Item = (u32, f64)> {
    let (mut too_short, mut longest) = (0.0, 1.0);
    for _ in 0..24 {
        let middle = f64::midpoint(too_short, longest);
        if turns.iter().map(|turn| turn.share.min(middle)).sum::<f64>() < load {
            too_short = middle;
        } else {
            longest = middle;
        }
    }
    turns.iter().map(move |turn| (turn.pid, turn.share.min(longest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The five records of each switch, at a time, from one pid to another.
    fn switches(switches: &[(u64, u64, u64)], first_number: u16) -> Vec<[u8; RECORD_BYTES]> {
        let steps = switches.iter().flat_map(|&(time, from, to)| {
            [(1, from), (0x0c, from), (3, from), (4, to), (5, to)].map(|(tag, pid): (u64, u64)| (tag, pid, time))
        });
        let record = |(index, (tag, pid, time)): (usize, (u64, u64, u64))| {
            let head = tag | u64::from(first_number.wrapping_add(index as u16)) << 16 | 77 << 32;
            [head, pid, time].map(u64::to_le_bytes).as_flattened().try_into().unwrap()
        };
        steps.enumerate().map(record).collect()
    }

    fn percents(log: &mut SwitchLog, records: &[[u8; RECORD_BYTES]], now: u64, load: f64) -> [u32; 3] {
        let turns = log.take(records.as_flattened(), now);
        let of = |wanted| busy_shares(&turns, load).filter(|(pid, _)| *pid == wanted).map(|(_, it)| it).sum::<f64>();
        [7, 8, NOBODY].map(|pid| (100.0 * of(pid)).round() as u32)
    }

    #[test]
    fn turns_count_whole_on_a_busy_gpu_and_the_idle_one_that_stays_loaded_is_cut() {
        let mut log = SwitchLog::new(1000);
        assert_eq!(percents(&mut log, &switches(&[(1070, 7, 8)], u16::MAX - 6), 1100, 1.0), [70, 30, 0]);
        assert_eq!(percents(&mut log, &[], 1200, 0.5), [0, 50, 0]);
        let records = switches(&[(1200, 8, 7), (1205, 7, 8), (1210, 8, 7), (1215, 7, 8)], u16::MAX - 1);
        assert_eq!(percents(&mut log, &records, 1300, 0.2), [10, 10, 0]);
        assert_eq!(log.lost_records, 0);
    }

    #[test]
    fn the_time_around_lost_and_garbled_records_is_nobodys() {
        let whole = switches(&[(1020, 7, 8), (1040, 8, 7), (1060, 7, 8), (1080, 8, 7)], 0);
        let mut log = SwitchLog::new(1000);
        assert_eq!(percents(&mut log, &[&whole[..5], &whole[15..]].concat(), 1100, 1.0), [40, 0, 60]);
        assert_eq!(log.lost_records, 10);
        // These bytes are of the tag, the pid and the time.
        for place in [0, 14, 22] {
            let (mut log, mut garbled) = (SwitchLog::new(1000), whole.clone());
            garbled[9][place] = 0x55;
            assert_eq!((percents(&mut log, &garbled, 1100, 1.0), log.lost_records), ([40, 40, 20], 1));
        }
    }

    #[test]
    fn random_bytes_and_clocks_never_give_more_than_the_load() {
        let (mut random, mut log) = (fastrand::Rng::with_seed(2), SwitchLog::new(0));
        for round in 1..2000 {
            let mut records = switches(&[(100 * round - 50, 7, 8), (100 * round - 20, 8, 7)], (10 * round) as u16);
            (0..3).for_each(|_| records[random.usize(..10)][random.usize(..RECORD_BYTES)] = random.u8(..));
            let now = if round % 97 == 0 { random.u64(..) } else { 100 * round };
            assert!(percents(&mut log, &records, now, 0.6).iter().sum::<u32>() <= 61);
        }
    }
}
