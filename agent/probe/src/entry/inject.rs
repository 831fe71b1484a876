//! The CUDA driver's entry point, the start of the worker, and the handlers for a fork.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Once;

use super::tracer::TRACER;
use super::worker::Worker;
use crate::base::guard::{self, guarded, lock};
use crate::base::worker_thread;
use crate::cpu;
use crate::send::frame_sender;

/// Called by the CUDA driver while it starts. It always reports success: the program must run, traced or not.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub(crate) extern "C" fn InitializeInjection() -> c_int {
    guarded(|| start(true));
    1
}

/// Starts the worker the first time that it is called. A program may start OpenCL and then CUDA, as PoCL does, or the
/// other way round.
pub(crate) fn start(is_cuda: bool) {
    static STARTED: Once = Once::new();

    let mut is_first = false;
    STARTED.call_once(|| {
        is_first = true;
        // SAFETY: the handler is a plain function, and this library is never unmapped.
        unsafe { libc::pthread_atfork(None, Some(in_forking_parent), Some(in_forked_child)) };
        let worker = Worker::start(is_cuda);
        without_signals(|| worker.spawn());
    });
    if !is_first {
        lock(&TRACER).note_start(is_cuda);
    }
    worker_thread::finish_before_libraries();
}

/// The program may block signals in its own threads in order to wait for them. Ours must not take them instead.
fn without_signals(spawn: impl FnOnce()) {
    // SAFETY: zeroed signal sets are valid, and this thread's mask is put back as it was.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
    }
}

extern "C" fn in_forking_parent() {
    cpu::note_fork();
}

/// Closes the probe's files in a forked child, which would otherwise make its parent look alive and could read its
/// memory.
extern "C" fn in_forked_child() {
    guard::note_fork();
    for file in frame_sender::take_open_sockets().chain(cpu::take_open_file()) {
        // SAFETY: its owner is one of the probe's threads, which the child does not have.
        unsafe { libc::close(file) };
    }
}
