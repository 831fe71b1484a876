//! Where the program's threads leave their calls and ranges for the worker. They never wait for it.

use std::sync::{Arc, Mutex};

use crate::base::guard::lock;
use crate::base::worker_thread;

/// This many take 2 MiB, and their names at most 8 MiB more.
const MAX_SPANS: usize = 1 << 15;

static INBOX: Mutex<Inbox> = Mutex::new(Inbox { spans: Vec::new(), lost: 0 });

struct Inbox {
    spans: Vec<ThreadSpan>,
    lost: u64,
}

/// A call or a range on one of the program's threads.
pub(crate) struct ThreadSpan {
    pub(crate) what: ThreadWork,
    pub(crate) thread: u32,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
}

pub(crate) enum ThreadWork {
    Call { name: &'static str, range: Option<Arc<str>>, correlation: u32 },
    Range { name: Arc<str>, depth: Option<u8> },
}

pub(crate) fn thread_id() -> u32 {
    thread_local!(static ID: u32 = rustix::thread::gettid().as_raw_nonzero().get() as u32);
    ID.with(|id| *id)
}

pub(crate) fn post(span: ThreadSpan) {
    super::thread_names::note_own(thread_id());
    let mut inbox = lock(&INBOX);
    let waiting = inbox.spans.len();
    if waiting < MAX_SPANS {
        inbox.spans.push(span);
    } else {
        inbox.lost += 1;
    }
    drop(inbox);
    if waiting == MAX_SPANS / 4 {
        worker_thread::wake();
    }
}

pub(crate) fn count_lost() {
    lock(&INBOX).lost += 1;
}

/// Swaps the empty `spans` for those that wait, and returns how many were lost.
pub(crate) fn take(spans: &mut Vec<ThreadSpan>) -> u64 {
    let mut inbox = lock(&INBOX);
    std::mem::swap(spans, &mut inbox.spans);
    std::mem::take(&mut inbox.lost)
}
