//! The driver's entry point, and the handlers for exit and fork.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::Ordering;

use crate::worker::{self, Worker};
use crate::{IS_FORKED, courier, guarded};

/// Called by the CUDA driver while it starts. It always reports success: the program must run, traced or not.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub(crate) extern "C" fn InitializeInjection() -> c_int {
    static STARTED: Once = Once::new();
    guarded(|| STARTED.call_once(start));
    1
}

fn start() {
    // SAFETY: the handler is a plain function, and this library is never unmapped.
    unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    let worker = Worker::start();
    if without_signals(|| worker.spawn()) {
        // SAFETY: as above. It comes after CUPTI has loaded, so that it runs before CUPTI's own handlers.
        unsafe { libc::atexit(at_exit) };
    }
}

/// Handlers run last to first. CUPTI that is loaded later registers its own, and must not go while the worker uses it.
pub(crate) fn finish_before_cupti() {
    // SAFETY: as in `start`. The handler does nothing the second time.
    unsafe { libc::atexit(at_exit) };
}

/// The program may block signals in its own threads in order to wait for them. Ours must not take them instead.
fn without_signals(spawn: impl FnOnce() -> bool) -> bool {
    // SAFETY: zeroed signal sets are valid, and this thread's mask is put back as it was.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let is_spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        is_spawned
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
