//! What a thread did instead of launching a frame's work, and the words for that.

use std::fmt;

use serde::Serialize;
use tegralens_common::text::{duration, printable};
use tegralens_protocol::Function;

/// A place in a program's code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    /// The function.
    pub name: String,
    /// Its library or source file.
    pub file: String,
    /// The line at which it was found most often, in Python.
    pub line: Option<u32>,
}

impl Location {
    pub(super) fn of(function: &Function, line: u32) -> Self {
        Self { name: function.name.clone(), file: function.file.clone(), line: (line > 0).then_some(line) }
    }
}

/// Writes `` `flush` (app.py:70) ``, safe to print.
impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, file) = (printable(&self.name), printable(&self.file));
        match self.line {
            Some(line) => write!(out, "`{name}` ({file}:{line})"),
            None if file.is_empty() || name.starts_with(&file) => write!(out, "`{name}`"),
            None => write!(out, "`{name}` ({file})"),
        }
    }
}

/// What a thread did for longer than usual. Where several threads launch a loop's work, an earlier kind is the likelier
/// cause, since the later ones may be waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CpuCauseKind {
    /// Python collected garbage.
    GarbageCollection,
    /// It ran.
    Running,
    /// It waited for a core.
    Core,
    /// It waited for a page from disk or from swap.
    PageFault,
    /// It waited for a file, a pipe, a socket or a device.
    Io,
    /// It slept.
    Asleep,
    /// It waited for Python's global interpreter lock.
    Gil,
    /// It waited for the GPU.
    Gpu,
    /// It waited for a lock, a condition or another thread.
    Lock,
}

/// Who had what a thread waited for.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Holder {
    /// Its pid as the program sees it, if it is another process.
    pub pid: Option<u32>,
    /// Its id, if it is another thread of the program.
    pub thread: Option<u32>,
    /// Its name, or for a thread its label.
    pub name: String,
    /// Where that thread was.
    pub function: Option<Location>,
}

impl fmt::Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            Some(pid) if self.name.is_empty() => write!(out, "process {pid}"),
            Some(_) => write!(out, "`{}`", printable(&self.name)),
            None => write!(out, "its own {}", printable(&self.name)),
        }
    }
}

/// Why a frame was late, on the CPU's side.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CpuCause {
    /// What the thread did.
    pub kind: CpuCauseKind,
    /// The thread that launches the frame's work, as the program sees its id.
    pub thread: u32,
    /// For how long it did that in the frame.
    pub time_ns: i64,
    /// The same in a usual frame.
    pub usual_ns: i64,
    /// Where it was. `None` if the samples do not tell.
    pub function: Option<Location>,
    /// The outermost function that led there and that usual frames do not call, if that is another.
    pub called_from: Option<Location>,
    /// The native function within that, or the library's, which had most of the time.
    pub within: Option<Location>,
    /// Who had the core or the GIL. For a lock, the thread that ran more than usual meanwhile.
    pub holder: Option<Holder>,
}

impl CpuCause {
    /// What is equal for late frames that have the same cause.
    pub(crate) fn identity(&self) -> (CpuCauseKind, Option<(String, String)>, Option<String>) {
        let is_located = !matches!(self.kind, CpuCauseKind::GarbageCollection | CpuCauseKind::Gil);
        let function = self.function.clone().filter(|_| is_located).map(|it| (it.name, it.file));
        let holder = self.holder.as_ref().filter(|_| matches!(self.kind, CpuCauseKind::Core | CpuCauseKind::Gil));
        (self.kind, function, holder.map(|it| it.function.as_ref().map_or(&it.name, |function| &function.name).clone()))
    }

    /// What the thread was doing, in words that follow "it was".
    pub(crate) fn doing(&self) -> String {
        let verb = match self.kind {
            CpuCauseKind::GarbageCollection => "collecting garbage",
            CpuCauseKind::Running => "running",
            CpuCauseKind::Core => "waiting for a core",
            CpuCauseKind::PageFault => "waiting for pages from disk or swap",
            CpuCauseKind::Io => "asleep on input or output",
            CpuCauseKind::Asleep => "asleep",
            CpuCauseKind::Gil => "waiting for the GIL",
            CpuCauseKind::Gpu => "waiting for the GPU",
            CpuCauseKind::Lock => "waiting for a lock or a condition",
        };
        format!("{verb}{}", self.particulars())
    }

    /// The cause in a few words, for a headline.
    pub(crate) fn in_brief(&self) -> String {
        let bare = Self { function: None, holder: None, ..self.clone() }.doing();
        match (self.kind, &self.function, &self.holder) {
            (CpuCauseKind::Core, _, Some(holder)) => format!("{holder} had its core"),
            (CpuCauseKind::Gil, _, Some(holder)) => format!("{holder} held the GIL"),
            (CpuCauseKind::Running, Some(function), _) => format!("busy in {function}"),
            (CpuCauseKind::Running, None, _) => "busy on the CPU".to_owned(),
            (CpuCauseKind::GarbageCollection | CpuCauseKind::Gil, ..) | (_, None, _) => bare,
            (_, Some(function), _) => format!("{bare} in {function}"),
        }
    }

    /// The cause with its time, as in ``39 ms in `flush` (app.py:70)``.
    pub(crate) fn phrase(&self) -> String {
        // Where usual frames do the same, only the difference is the cause.
        let is_usual_too = self.usual_ns >= self.time_ns / 10;
        let time = match is_usual_too {
            true => format!("{} longer", duration((self.time_ns - self.usual_ns) as f64)),
            false => duration(self.time_ns as f64),
        };
        // States are measured, but the time in a function is worked out from samples.
        let time = if self.function.is_some() { format!("about {time}") } else { time };
        match self.kind {
            CpuCauseKind::Running if self.function.is_some() => format!("{time}{}", self.particulars()),
            CpuCauseKind::Core => format!("its thread waited {time} for a core{}", self.particulars()),
            CpuCauseKind::Gil => format!("its thread waited {time} for the GIL{}", self.particulars()),
            _ => format!("{time} {}", self.doing()),
        }
    }

    fn particulars(&self) -> String {
        let part =
            |lead: &str, place: &Option<Location>| place.as_ref().map(|it| format!("{lead} {it}")).unwrap_or_default();
        let place = match (self.kind, &self.function) {
            (CpuCauseKind::GarbageCollection, _) => part(", set off in", &self.function),
            (CpuCauseKind::Gil, _) | (_, None) => String::new(),
            _ => {
                part(" in", &self.function)
                    + &part(", called from", &self.called_from)
                    + &part(", mostly within", &self.within)
            }
        };
        let holder = self.holder.as_ref().map(|holder| match self.kind {
            CpuCauseKind::Core => format!(" that {holder} had{}", part(" in", &holder.function)),
            CpuCauseKind::Gil => format!(", which {holder} held{}", part(" in", &holder.function)),
            _ => format!(", while {holder} was busy{}", part(" in", &holder.function)),
        });
        place + &holder.unwrap_or_default()
    }

    pub(crate) fn advice(&self) -> &'static str {
        match self.kind {
            CpuCauseKind::GarbageCollection => {
                "Call `gc.freeze()` after the start-up, or make fewer objects in each frame."
            }
            CpuCauseKind::Running => {
                "Move that work to another thread or process, or spread it over several frames. The window has the frame's flame graph."
            }
            CpuCauseKind::Core => {
                "Give the thread a core of its own (`taskset`) or a higher priority (`chrt`), or lower the other's (`nice`). In a container, see whether `--cpus` holds it back."
            }
            CpuCauseKind::PageFault => "Free some memory, or lock the program's pages with `mlockall`.",
            CpuCauseKind::Io => {
                "See what it reads or writes there. If that is its input, look at the camera or the sender; else move it to another thread."
            }
            CpuCauseKind::Asleep => "See why it slept there, or slept for longer than usual.",
            CpuCauseKind::Gil => {
                "Move the other thread's work to a process of its own, or into code that releases the GIL."
            }
            CpuCauseKind::Gpu => {
                "See whether another process had the GPU then, since it did not run the work that it had."
            }
            CpuCauseKind::Lock => {
                "See which thread holds that lock or fills that queue, and what it does meanwhile. The threads' lanes show that."
            }
        }
    }
}

/// What the samples say of one late frame.
#[derive(Clone, Debug)]
pub(crate) struct CpuVerdict {
    pub(crate) cause: Option<CpuCause>,
    /// A sentence on what the samples cannot tell.
    pub(crate) doubt: Option<String>,
    pub(crate) facts: Vec<(&'static str, String)>,
    /// Whether the cause is a usual sleep that took longer, but less than a beat.
    pub(super) may_be_wait_for_beat: bool,
}

impl CpuVerdict {
    pub(crate) fn unknown(doubt: &str) -> Self {
        Self { cause: None, doubt: Some(doubt.to_owned()), facts: Vec::new(), may_be_wait_for_beat: false }
    }
}
