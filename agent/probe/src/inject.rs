//! Everything that C calls: the driver's entry point, CUPTI's buffer callbacks and the exit handler.
//!
//! A panic that reached C would abort the program, so each entry catches them.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{LazyLock, Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use tegralens_protocol::{ProbeStatus, text};

use crate::buffers::Buffers;
use crate::courier::Courier;
use crate::cupti::Cupti;
use crate::outbox::Outbox;
use crate::{clock_ns, discovery, lock, monotonic_ns, records};

/// Sets how late a kernel reaches the viewer, and how much a killed program takes with it.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);

/// The longest that a stalled agent delays the program's exit.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

static CUPTI: OnceLock<Cupti> = OnceLock::new();
static BUFFERS: Buffers = Buffers::new();
static OUTBOX: LazyLock<Mutex<Outbox>> = LazyLock::new(Mutex::default);
static WORKER: OnceLock<Worker> = OnceLock::new();

struct Worker {
    /// A forked child inherits the exit handler but not the thread, and would hang in CUPTI.
    pid: u32,
    /// Asks for the last flush. The worker drops the sender that it is given when it is done.
    finish: SyncSender<SyncSender<()>>,
}

/// Called by the CUDA driver while it starts. It always reports success: the program must run, traced or not.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub(crate) extern "C" fn InitializeInjection() -> c_int {
    static STARTED: Once = Once::new();
    drop(catch_unwind(|| STARTED.call_once(start)));
    1
}

fn start() {
    let problem = start_tracing().err();
    let program = std::fs::read("/proc/self/comm").unwrap_or_default();
    let program = String::from_utf8_lossy(&program).trim_end_matches('\n').to_owned();
    if let Some(problem) = &problem {
        use std::io::Write;
        drop(writeln!(std::io::stderr(), "tegralens: not tracing {}: {problem}", text::printable(&program)));
    }
    let cupti = CUPTI.get().filter(|_| problem.is_none());
    let courier = Courier::new(ProbeStatus { program, problem });

    let (finish, finish_requests) = mpsc::sync_channel(1);
    if spawn_without_signals(move || work(cupti, courier, &finish_requests)) {
        WORKER.get_or_init(|| Worker { pid: std::process::id(), finish });
        // SAFETY: the handler is a plain function, and this library is never unmapped.
        unsafe { libc::atexit(at_exit) };
    }
}

fn start_tracing() -> Result<(), String> {
    if discovery::lacks_privilege(Path::new("/"), rustix::process::geteuid().is_root()) {
        return Err(discovery::NEEDS_ROOT.to_owned());
    }
    let cupti = Cupti::load()?;
    CUPTI.get_or_init(|| cupti).start(request_buffer, complete_buffer)
}

/// The program may block signals in its own threads in order to wait for them. Ours must not take them instead.
fn spawn_without_signals(run: impl FnOnce() + Send + 'static) -> bool {
    // SAFETY: zeroed signal sets are valid, and this thread's mask is put back as it was.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let spawned = std::thread::Builder::new().name("tegralens".into()).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        spawned.is_ok()
    }
}

fn work(cupti: Option<&Cupti>, mut courier: Courier, finish_requests: &Receiver<SyncSender<()>>) {
    let collect = |is_last| {
        let dropped = cupti.map_or(0, |cupti| cupti.flush(is_last));
        BUFFERS.adapt_size();
        let mut outbox = lock(&OUTBOX);
        outbox.encoder.count_lost(dropped);
        outbox.seal(monotonic_ns());
    };
    let _done_when_dropped = loop {
        // What the socket could not take at once should not wait for a whole period.
        let deadline = Instant::now() + FLUSH_PERIOD;
        deliver_until(&mut courier, deadline);
        match finish_requests.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Err(RecvTimeoutError::Timeout) => collect(false),
            request => break request,
        }
    };
    collect(true);
    deliver_until(&mut courier, Instant::now() + EXIT_PATIENCE);
}

fn deliver_until(courier: &mut Courier, deadline: Instant) {
    while courier.deliver(&OUTBOX) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
}

extern "C" fn at_exit() {
    drop(catch_unwind(|| {
        let Some(worker) = WORKER.get().filter(|worker| worker.pid == std::process::id()) else { return };
        // The worker flushes, not this thread: so the wait has a limit even if CUPTI hangs.
        let (done, is_done) = mpsc::sync_channel(0);
        if worker.finish.try_send(done).is_ok() {
            let _ = is_done.recv_timeout(2 * EXIT_PATIENCE);
        }
    }));
}

unsafe extern "C" fn request_buffer(buffer: *mut *mut u8, size_bytes: *mut usize, max_records: *mut usize) {
    let (start, bytes) = catch_unwind(|| BUFFERS.lend()).unwrap_or((std::ptr::null_mut(), 0));
    // SAFETY: CUPTI passes three valid places to write to.
    unsafe { (*buffer, *size_bytes, *max_records) = (start, bytes, 0) };
}

unsafe extern "C" fn complete_buffer(
    _context: *mut c_void,
    _stream: u32,
    start: *mut u8,
    _size: usize,
    valid_bytes: usize,
) {
    drop(catch_unwind(AssertUnwindSafe(|| {
        if let (Some(mut words), Some(cupti)) = (BUFFERS.take_back(start, valid_bytes), CUPTI.get()) {
            // SAFETY: `take_back` checked that the words cover these bytes, and CUPTI is done with them.
            take_in(cupti, unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), valid_bytes) });
        }
    })));
}

fn take_in(cupti: &Cupti, buffer: &mut [u8]) {
    let clock_offset_ns = if cupti.has_monotonic_times {
        0
    } else {
        clock_ns(rustix::time::ClockId::Realtime).wrapping_sub(monotonic_ns())
    };
    // Zero means that the record has no time, on either clock.
    let on_board_clock = |time_ns: u64| if time_ns == 0 { 0 } else { time_ns.wrapping_sub(clock_offset_ns) };

    let mut outbox = lock(&OUTBOX);
    cupti.for_each_record(buffer, |bytes| {
        let encoder = &mut outbox.encoder;
        let record = records::read(bytes, cupti.version, |address| {
            let name = std::ptr::with_exposed_provenance::<c_char>(address);
            encoder.name(&if name.is_null() {
                Cow::from("(unnamed)")
            } else {
                // SAFETY: CUPTI owns a kernel record's name, and keeps it at least until this callback returns.
                unsafe { CStr::from_ptr(name) }.to_string_lossy()
            })
        });
        if let Some(record) = record {
            encoder.push(
                &record.operation,
                on_board_clock(record.start_ns),
                on_board_clock(record.end_ns),
                record.correlation,
            );
        }
        if encoder.is_full() {
            outbox.seal(monotonic_ns());
        }
    });
}
