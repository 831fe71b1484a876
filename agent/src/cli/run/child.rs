//! Runs a program so that whoever started this process cannot tell the difference: signals and the exit pass through.
#![allow(unsafe_code)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags};
use rustix::process::WaitOptions;

use tegralens_common::signals::is_ignored;
use tegralens_protocol::{Event, event};

const PASSED_ON: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

/// Relaxed ordering is enough, since this is set before there is a second thread.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so only a constructor sees whether the caller did, as systemd does.
#[used]
#[unsafe(link_section = ".init_array")]
static LOOK_AT_SIGPIPE: extern "C" fn() = {
    extern "C" fn look() {
        WAS_SIGPIPE_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    }
    look
};

/// Whether a signal means that `run` should end. A signal that is blocked arrives here even if it is ignored, as under
/// `nohup`.
fn asks_to_stop(signal: Signal) -> bool {
    match signal {
        Signal::SIGHUP => !is_ignored(libc::SIGHUP),
        _ => [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM].contains(&signal),
    }
}

/// The signals for the program, which no longer act on this process.
pub(super) struct Signals {
    held: SignalFd,
    // These two are what this process inherited, and the program is to inherit in its place.
    blocked: SigSet,
    was_sigchld_ignored: bool,
    was_asked_to_stop: bool,
}

impl Signals {
    /// Blocks the signals. This must come before any thread is started, since each inherits the mask.
    pub(super) fn hold() -> nix::Result<Self> {
        let set: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
        let blocked = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // While SIGCHLD is ignored, Linux neither sends it nor keeps a child's status.
        // SAFETY: the default action runs no code.
        let earlier = unsafe { nix::sys::signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let (held, was_sigchld_ignored) =
            (SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC)?, matches!(earlier, SigHandler::SigIgn));
        Ok(Self { held, blocked, was_sigchld_ignored, was_asked_to_stop: false })
    }

    /// Starts `command` with the signals as this process got them. SIGKILL, which cannot be passed on, takes it along.
    pub(super) fn spawn(&self, command: &mut Command) -> std::io::Result<Child> {
        let was_sigpipe_ignored = WAS_SIGPIPE_IGNORED.load(Ordering::Relaxed);
        let ignored = [(Signal::SIGCHLD, self.was_sigchld_ignored), (Signal::SIGPIPE, was_sigpipe_ignored)];
        let blocked = self.blocked;
        let prepare = move || {
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
            for (signal, _) in ignored.into_iter().filter(|(_, is_ignored)| *is_ignored) {
                // SAFETY: ignoring a signal runs no code.
                unsafe { nix::sys::signal::signal(signal, SigHandler::SigIgn) }?;
            }
            Ok(blocked.thread_set_mask()?)
        };
        // SAFETY: these are plain system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(prepare) }.spawn()
    }

    /// Waits for `child`, and gives `pass_on` each signal that it has not had too. Other children are reaped meanwhile.
    pub(super) fn wait(&mut self, child: &Child, mut pass_on: impl FnMut(Signal)) -> std::io::Result<ExitStatus> {
        /// A terminal signals its whole foreground group, and a second Ctrl-C makes many programs skip their cleanup.
        const FROM_KERNEL: i32 = 0x80;

        // A terminal that hangs up tells only the session's leader.
        let leads_session = nix::unistd::getsid(None).is_ok_and(|session| session == Pid::this());
        loop {
            while let Some((pid, status)) = rustix::process::wait(WaitOptions::NOHANG)? {
                if pid == rustix::process::Pid::from_child(child) {
                    return Ok(ExitStatus::from_raw(status.as_raw()));
                }
            }
            match self.next()? {
                None | Some((Signal::SIGCHLD, _)) => {}
                Some((Signal::SIGHUP, _)) if leads_session => pass_on(Signal::SIGHUP),
                Some((Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT, FROM_KERNEL)) => {}
                Some((signal, _)) => pass_on(signal),
            }
        }
    }

    /// The next signal, with the code that says who sent it.
    fn next(&mut self) -> std::io::Result<Option<(Signal, i32)>> {
        let info = match self.held.read_signal() {
            Ok(Some(info)) => info,
            Ok(None) | Err(nix::Error::EINTR) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        self.was_asked_to_stop |= asks_to_stop(signal);
        Ok(Some((signal, info.ssi_code)))
    }

    pub(super) fn was_asked_to_stop(&self) -> bool {
        self.was_asked_to_stop
    }

    /// Waits for one signal, at most for `patience`.
    pub(super) fn is_asked_to_stop_within(&mut self, patience: Duration) -> std::io::Result<bool> {
        let patience = patience.try_into().map_err(std::io::Error::other)?;
        let has_come = rustix::event::poll(&mut [PollFd::new(&self.held, PollFlags::IN)], Some(&patience)) == Ok(1);
        Ok(has_come && self.next()?.is_some_and(|(signal, _)| asks_to_stop(signal)))
    }

    /// Says whether any child still runs.
    pub(super) fn reap_children(&self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                outcome => return outcome.is_ok(),
            }
        }
    }
}

pub(super) fn signal(child_id: u32, signal: Signal) {
    // The child may just have exited.
    let _ = nix::sys::signal::kill(Pid::from_raw(child_id as i32), signal);
}

/// Returns the event that tells how the program ended, unless it succeeded. Its trace alone would look like a whole run.
pub(super) fn ending(status: ExitStatus) -> Option<Event> {
    // A shell gives 128 and the signal's number as its exit code.
    let number = status.signal().or(status.code().map(|code| code - 128));
    let was_asked = [Signal::SIGINT, Signal::SIGTERM].iter().any(|signal| Some(*signal as i32) == number);
    let kind = if was_asked { event::PROGRAM_STOPPED } else { event::PROGRAM_FAILED };
    (!status.success()).then(|| Event::new(kind, &status.to_string()))
}

/// Ends this process as the program ended.
pub(in crate::cli) fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(number) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    if let Ok(signal) = Signal::try_from(number) {
        // This process must dump no core, which would replace the program's.
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        // SAFETY: the default action runs no code. Rust's runtime handles or ignores a few signals.
        let _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
        let _ = SigSet::from(signal).thread_unblock().and_then(|()| nix::sys::signal::raise(signal));
    }
    ExitCode::from(128 + number as u8)
}
