//! Runs a program so that whoever started this process cannot tell the difference: signals and the exit pass through.
#![allow(unsafe_code)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

const PASSED_ON: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

/// The signals for the program, which no longer act on this process.
pub(super) struct Signals(SignalFd);

impl Signals {
    /// Must come before any thread is started, since each inherits the mask.
    pub(super) fn hold() -> nix::Result<Self> {
        let set: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
        set.thread_block()?;
        SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC).map(Self)
    }

    /// Waits for `child`, and gives `pass_on` each signal that it has not had too.
    pub(super) fn wait(&self, child: &mut Child, mut pass_on: impl FnMut(Signal)) -> std::io::Result<ExitStatus> {
        /// A terminal signals its whole foreground group, and a second Ctrl-C makes many programs skip their cleanup.
        const FROM_KERNEL: i32 = 0x80;

        // A terminal that hangs up tells only the session's leader.
        let leads_session = nix::unistd::getsid(None).is_ok_and(|session| session == Pid::this());
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            let info = match self.0.read_signal() {
                Ok(Some(info)) => info,
                Ok(None) | Err(nix::Error::EINTR) => continue,
                Err(error) => return Err(error.into()),
            };
            match Signal::try_from(info.ssi_signo as i32)? {
                Signal::SIGCHLD => {}
                Signal::SIGHUP if leads_session => pass_on(Signal::SIGHUP),
                Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT if info.ssi_code == FROM_KERNEL => {}
                signal => pass_on(signal),
            }
        }
    }
}

/// Starts `command` with no signal blocked. SIGKILL, which cannot be passed on, takes it along.
pub(super) fn spawn(command: &mut Command) -> std::io::Result<Child> {
    let prepare = || {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: both are plain system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(prepare) }.spawn()
}

pub(super) fn signal(child_id: u32, signal: Signal) {
    // It may just have exited.
    let _ = nix::sys::signal::kill(Pid::from_raw(child_id as i32), signal);
}

/// Ends this process as the program ended.
pub(super) fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(number) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    if let Ok(signal) = Signal::try_from(number) {
        // This process's core would replace the program's.
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        // SAFETY: the default action runs no code. Rust's runtime handles or ignores a few signals.
        let _ = unsafe { nix::sys::signal::signal(signal, nix::sys::signal::SigHandler::SigDfl) };
        let _ = SigSet::from(signal).thread_unblock().and_then(|()| nix::sys::signal::raise(signal));
    }
    ExitCode::from(128 + number as u8)
}
