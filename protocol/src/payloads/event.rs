//! Things that happen at one moment. Their kinds are names, so a new kind changes no schema.

use bincode::{Decode, Encode};

use crate::display;
use crate::error::{DecodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::payload::Payload;

/// Linux ran out of memory and killed the event's process.
pub const OOM_KILL: &str = "oom_kill";
/// The kernel, the GPU's driver or a traced program could not get memory.
pub const ALLOCATION_FAILED: &str = "allocation_failed";
/// The GPU's driver reported an error.
pub const GPU_FAULT: &str = "gpu_fault";
/// The module drew too much current, or its voltage fell, and the hardware slowed it down.
pub const OVER_CURRENT: &str = "over_current";
/// Linux began to lower clocks because of heat.
pub const THERMAL_THROTTLE: &str = "thermal_throttle";
/// The board went into another nvpmodel mode.
pub const POWER_MODE: &str = "power_mode";
/// The agent started anew. No wire frame holds this: a reader notes it where the run changes.
pub const AGENT_RESTART: &str = "agent_restart";
/// The board rebooted. No wire frame holds this either: a reader notes it where the boot id changes.
pub const REBOOT: &str = "reboot";
/// The black box stopped writing. The detail says why.
pub const BLACK_BOX_PAUSED: &str = "black_box_paused";
/// The black box writes again after a pause.
pub const BLACK_BOX_RESUMED: &str = "black_box_resumed";
/// A process was seen for the first time.
pub const PROCESS_START: &str = "process_start";
/// A process is gone. The event's sizes are its peaks.
pub const PROCESS_EXIT: &str = "process_exit";
/// The program that `run` started has crashed, or exited with an error. The detail says how.
pub const PROGRAM_FAILED: &str = "program_failed";
/// The program that `run` started was ended by SIGINT or SIGTERM, as Ctrl-C and `timeout` do.
pub const PROGRAM_STOPPED: &str = "program_stopped";

/// Stands for the pid of a process of which only the name is known.
pub const UNKNOWN_PID: u32 = 0;

const MAX_EVENTS_PER_FRAME: usize = 1024;
const MAX_TEXT_BYTES: usize = 1024;

/// One event, or a run of like ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Event {
    /// One of this module's names, or one from a later release.
    pub kind: String,
    /// How many like events this one stands for. The other fields describe the last of them.
    pub count: u32,
    /// The pid and the name of the process that it happened to. A GPU's driver may give only one of them, and then the
    /// pid is [`UNKNOWN_PID`] or the name is empty.
    pub process: Option<(u32, String)>,
    /// That process's GPU memory.
    pub gpu_bytes: Option<u64>,
    /// That process's CPU memory.
    pub cpu_bytes: Option<u64>,
    /// What an allocation that failed had asked for.
    pub asked_bytes: Option<u64>,
    /// The kernel's own line, or other particulars. It may be empty.
    pub detail: String,
}

impl Event {
    /// Creates one event that belongs to no process. A long detail is cut.
    pub fn new(kind: &str, detail: &str) -> Self {
        let detail = display::cut(detail, MAX_TEXT_BYTES).to_owned();
        Self { kind: kind.to_owned(), count: 1, detail, ..Self::default() }
    }

    /// Whether it is a start or an exit, which come by the thousand.
    pub fn is_routine(&self) -> bool {
        [PROCESS_START, PROCESS_EXIT].contains(&self.kind.as_str())
    }

    /// Whether memory has run out or the GPU has failed.
    pub fn is_failure(&self) -> bool {
        [OOM_KILL, ALLOCATION_FAILED, GPU_FAULT].contains(&self.kind.as_str())
    }

    /// The pid of its process, if that is known.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|(pid, _)| *pid).filter(|&pid| pid != UNKNOWN_PID)
    }

    /// The name of its process, if that is known.
    pub fn name(&self) -> Option<&str> {
        self.process.as_ref().map(|(_, name)| name.as_str()).filter(|name| !name.is_empty())
    }

    /// Its process as far as that is known, such as `python3 (4242)`, safe to print.
    pub fn who(&self) -> Option<String> {
        let name = self.process.as_ref().map(|_| display::printable(self.name().unwrap_or("a process")))?;
        Some(self.pid().map_or_else(|| name.clone(), |pid| format!("{name} ({pid})")))
    }

    /// What happened, on one line, safe to print.
    pub fn title(&self) -> String {
        let who = self.who().unwrap_or_else(|| "a process".to_owned());
        let of_whom = if self.process.is_some() { format!(" in {who}") } else { String::new() };
        let what = match self.kind.as_str() {
            PROCESS_START if self.count > 1 => return format!("{} more processes started", self.count),
            PROCESS_EXIT if self.count > 1 => return format!("{} more processes exited", self.count),
            PROCESS_START => format!("{who} started"),
            PROCESS_EXIT => format!("{who} exited"),
            PROGRAM_FAILED => format!("The program failed with {}", self.detail),
            PROGRAM_STOPPED => format!("The program was stopped with {}", self.detail),
            OOM_KILL => format!("Out of memory: {who} was killed"),
            ALLOCATION_FAILED if let Some(asked_bytes) = self.asked_bytes => {
                format!("An allocation of {} failed{of_whom}", display::size(asked_bytes as f64))
            }
            ALLOCATION_FAILED => format!("An allocation failed{of_whom}"),
            GPU_FAULT => format!("GPU fault{of_whom}"),
            OVER_CURRENT => "Over-current alarm".to_owned(),
            THERMAL_THROTTLE => "Throttled for heat".to_owned(),
            POWER_MODE => "The power mode changed".to_owned(),
            AGENT_RESTART => "The agent restarted".to_owned(),
            REBOOT => "The board rebooted".to_owned(),
            BLACK_BOX_PAUSED => "The black box paused".to_owned(),
            BLACK_BOX_RESUMED => "The black box writes again".to_owned(),
            unknown => format!("{unknown}{of_whom}"),
        };
        let mut sizes = Vec::new();
        for (bytes, kind) in [(self.gpu_bytes, "GPU"), (self.cpu_bytes, "CPU")] {
            if let Some(bytes @ 1..) = bytes {
                sizes.push(format!("{} of {kind} memory", display::size(bytes as f64)));
            }
        }
        let suffix = match (self.count, sizes.join(" and ")) {
            (count @ 2.., _) => format!(", {count} times"),
            (_, sizes) if sizes.is_empty() => sizes,
            (_, sizes) if self.kind == PROCESS_EXIT => format!(", after a peak of {sizes}"),
            (_, sizes) => format!(", holding {sizes}"),
        };
        display::printable(&(what + &suffix))
    }
}

/// The events that were noticed at this wire frame's time, at most 1,024.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Events(pub Vec<Event>);

impl Payload for Events {
    const KIND: Kind = Kind::EVENTS;
}

pub(crate) fn decode(frame: &Frame) -> Result<Vec<Event>, DecodeError> {
    let Events(events) = Events::from_frame(frame)?;
    let is_sound = |event: &Event| {
        let name = event.process.as_ref().map(|(_, name)| name);
        [&event.kind, &event.detail].into_iter().chain(name).all(|text| text.len() <= MAX_TEXT_BYTES)
    };
    ensure(events.len() <= MAX_EVENTS_PER_FRAME && events.iter().all(is_sound), "its events are too many or too long")?;
    Ok(events)
}
