//! What Linux tells any program of its own threads. The files are opened each time, so that none stays open.
#![allow(unsafe_code)]

use std::io::Read;

use tegralens_protocol::Blocker;

use super::perf::Registers;

/// Where a thread that is not ready to run has stopped.
pub(super) struct Blocked {
    pub(super) blocker: Blocker,
    /// The address that it waits on, if it waits for a lock.
    pub(super) futex: Option<u64>,
    /// Only the stack pointer and the program counter are known.
    pub(super) registers: Option<Registers>,
}

/// Reads the start of a small file.
pub(super) fn read_text(path: &str) -> Option<String> {
    let mut bytes = [0; 256];
    let length = std::fs::File::open(path).and_then(|mut file| file.read(&mut bytes)).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).trim_end_matches('\n').to_owned())
}

fn read(thread: u32, file: &str) -> Option<String> {
    read_text(&format!("/proc/self/task/{thread}/{file}"))
}

pub(super) fn all_threads() -> Vec<u32> {
    let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub(super) fn name(thread: u32) -> Option<String> {
    read(thread, "comm")
}

/// How long a thread has run, up to this moment. Returns `None` once it has ended.
pub(super) fn running_ns(thread: u32) -> Option<u64> {
    // Linux numbers the clock of a thread's CPU time so.
    let clock = (!(thread as libc::clockid_t) << 3) | 6;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the place for the time is valid, and an unknown clock gives an error.
    let has_read = unsafe { libc::clock_gettime(clock, &raw mut time) } == 0;
    has_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// How long a thread has waited for a core. A wait is added when it ends.
pub(super) fn waiting_ns(thread: u32) -> Option<u64> {
    read(thread, "schedstat")?.split(' ').nth(1)?.parse().ok()
}

/// Returns `None` for a thread that runs or waits for a core.
pub(super) fn blocked(thread: u32) -> Option<Blocked> {
    if let Some(text) = read(thread, "syscall") {
        return parse_system_call(&text);
    }
    let state = read(thread, "stat")?.rsplit_once(") ")?.1.chars().next()?;
    (state != 'R').then_some(Blocked { blocker: Blocker::Other, futex: None, registers: None })
}

/// The text is `running`, or the call's number, its arguments unless the number is -1, and two registers.
fn parse_system_call(text: &str) -> Option<Blocked> {
    let (number, rest) = text.split_once(' ')?;
    let values = rest.split(' ').map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let values: Vec<u64> = values.collect::<Option<_>>()?;
    let (number, &[stack_pointer, program_counter]) = (number.parse().ok()?, values.last_chunk()?);
    let (frame_pointer, link) = (Registers::UNKNOWN, Registers::UNKNOWN);
    Some(Blocked {
        blocker: blocker_of(number, [values[0], values[1]]),
        futex: (number == libc::SYS_futex).then_some(values[0]),
        registers: Some(Registers { frame_pointer, link, stack_pointer, program_counter }),
    })
}

#[allow(non_upper_case_globals)]
fn blocker_of(number: libc::c_long, arguments: [u64; 2]) -> Blocker {
    use libc::*;

    // Before 3.11, Python sleeps by waiting for no files.
    let for_files = |count: u64| if count as u32 == 0 { Blocker::Timer } else { Blocker::Io };
    match number {
        -1 => Blocker::PageFault,
        SYS_nanosleep | SYS_clock_nanosleep => Blocker::Timer,
        SYS_futex | SYS_flock | SYS_semop | SYS_semtimedop => Blocker::Lock,
        SYS_ioctl => Blocker::Driver,
        SYS_pselect6 => for_files(arguments[0]),
        SYS_ppoll => for_files(arguments[1]),
        #[cfg(target_arch = "x86_64")]
        SYS_select => for_files(arguments[0]),
        #[cfg(target_arch = "x86_64")]
        SYS_poll => for_files(arguments[1]),
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait => Blocker::Io,
        SYS_read | SYS_readv | SYS_pread64 | SYS_write | SYS_writev | SYS_pwrite64 | SYS_openat | SYS_close
        | SYS_fsync | SYS_fdatasync | SYS_msync | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_sendto
        | SYS_sendmsg | SYS_accept | SYS_accept4 | SYS_connect | SYS_epoll_pwait => Blocker::Io,
        _ => Blocker::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_call_tells_what_a_thread_waits_for() {
        let parse = |number: i64, first: u64| {
            let blocked = parse_system_call(&format!("{number} {first:#x} 0x1 0x0 0x0 0x0 0x0 0x7ff0 0x4010")).unwrap();
            assert_eq!(blocked.registers.map(|it| (it.stack_pointer, it.program_counter)), Some((0x7ff0, 0x4010)));
            (blocked.blocker, blocked.futex)
        };
        assert_eq!(parse(libc::SYS_futex, 0x99), (Blocker::Lock, Some(0x99)));
        assert_eq!(parse(libc::SYS_pselect6, 0), (Blocker::Timer, None));
        assert_eq!(parse(libc::SYS_pselect6, 5), (Blocker::Io, None));
        assert_eq!(parse_system_call("-1 0x7ff0 0x4010").unwrap().blocker, Blocker::PageFault);
        assert!(parse_system_call("running").is_none());
    }
}
