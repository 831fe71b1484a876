//! How much the CPU's sampling can see with which rights, in the words of the probe and of `doctor`.

/// Why a program with a system call filter is sampled through `/proc` alone.
pub const FILTER_REASON: &str = "It has a system call filter, which could kill it for calling perf_event_open.";

/// How a container gets the rights.
pub const CONTAINER_FIX: &str = "Start its container with `--cap-add PERFMON`, or before Linux 5.8 with SYS_ADMIN.";

/// Which system call filter a thread has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// None.
    Absent,
    /// Only that of Docker or Podman, which refuses a call with an error.
    OfContainer,
    /// Another, which may kill the program for a call, as systemd's does.
    Unknown,
}

impl Filter {
    /// That of the calling thread.
    pub fn own() -> Self {
        let filters_of = |process: &str| {
            let status = std::fs::read(format!("/proc/{process}/status")).unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            Vec::from_iter(status.lines().filter(|line| line.starts_with("Seccomp")).map(str::to_owned))
        };
        let own = filters_of("thread-self");
        let is_in_container = ["/.dockerenv", "/run/.containerenv"].iter().any(|it| std::path::Path::new(it).exists());
        if own.iter().all(|line| line.ends_with("\t0")) {
            Self::Absent
        } else if is_in_container && own == filters_of("1") {
            Self::OfContainer
        } else {
            Self::Unknown
        }
    }
}

/// What perf events a program may open, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CpuRights {
    /// None.
    ProcOnly,
    /// Those of its own threads, while they run its own code.
    UserCode,
    /// Those of its own threads, also within system calls.
    OwnThreads,
    /// Also those of each core.
    All,
}

impl CpuRights {
    /// The rights of a user without capabilities, at a value of `kernel.perf_event_paranoid`.
    pub fn at_paranoid_level(level: i64) -> Self {
        match level {
            ..=0 => Self::All,
            1 => Self::OwnThreads,
            2 => Self::UserCode,
            _ => Self::ProcOnly,
        }
    }

    /// A sentence on what these rights leave out.
    pub fn lacks(self) -> &'static str {
        match self {
            Self::ProcOnly => {
                "Without perf events, a running thread has no native stack, a sleeping one's may be cut, and who had a \
                 core is not seen."
            }
            Self::UserCode => {
                "With these rights, time in system calls has no native stack, a sleeping thread's may be cut, and who \
                 had a core is not seen."
            }
            Self::OwnThreads => "With these rights, who had a core is not seen.",
            Self::All => "Nothing is left out.",
        }
    }
}
