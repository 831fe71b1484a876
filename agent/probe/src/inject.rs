//! The driver's entry point, and the handlers for exit and fork.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::Ordering;

use crate::tracer::TRACER;
use crate::worker::{self, Worker};
use crate::{IS_FORKED, courier, guarded, lock};

/// Called by the CUDA driver while it starts. It always reports success: the program must run, traced or not.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub(crate) extern "C" fn InitializeInjection() -> c_int {
    guarded(|| start(true));
    1
}

/// A program may start OpenCL and then CUDA, as PoCL does, or the other way round.
pub(crate) fn start(is_cuda: bool) {
    static STARTED: Once = Once::new();

    let mut is_first = false;
    STARTED.call_once(|| {
        is_first = true;
        // SAFETY: the handler is a plain function, and this library is never unmapped.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
        let worker = Worker::start(is_cuda);
        without_signals(|| worker.spawn());
    });
    if !is_first {
        lock(&TRACER).note_start(is_cuda);
    }
    finish_before_libraries();
}

/// Exit handlers run last to first. A library that has just loaded has registered its own, and must not go while the
/// worker uses it.
pub(crate) fn finish_before_libraries() {
    // SAFETY: the handler is a plain function, which does nothing the second time, and this library is never unmapped.
    unsafe { libc::atexit(at_exit) };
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

extern "C" fn at_exit() {
    guarded(worker::finish);
}

/// A child that kept the sockets would make its parent look alive.
extern "C" fn in_forked_child() {
    IS_FORKED.store(true, Ordering::Relaxed);
    for socket in courier::take_open_sockets() {
        // SAFETY: its owner is the worker, which the child does not have.
        unsafe { libc::close(socket) };
    }
}
