//! Where the program's threads leave their calls and ranges for the worker. They never wait for it.

use std::sync::{Arc, Mutex};

use crate::{lock, worker};

/// 2 MiB, and at most 8 MiB more of names.
const MAX_NOTES: usize = 1 << 15;

static INBOX: Mutex<(Vec<Note>, u64)> = Mutex::new((Vec::new(), 0));

pub(crate) struct Note {
    pub(crate) what: What,
    pub(crate) thread: u32,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
}

pub(crate) enum What {
    Call { name: &'static str, range: Option<Arc<str>>, correlation: u32 },
    Range { name: Arc<str>, depth: Option<u8> },
}

pub(crate) fn thread_id() -> u32 {
    thread_local!(static ID: u32 = rustix::thread::gettid().as_raw_nonzero().get() as u32);
    ID.with(|id| *id)
}

pub(crate) fn post(note: Note) {
    let mut inbox = lock(&INBOX);
    let waiting = inbox.0.len();
    if waiting < MAX_NOTES {
        inbox.0.push(note);
    } else {
        inbox.1 += 1;
    }
    drop(inbox);
    if waiting == MAX_NOTES / 4 {
        worker::hurry();
    }
}

pub(crate) fn count_lost() {
    lock(&INBOX).1 += 1;
}

/// Trades the empty `notes` for those that wait, and gives how many were lost.
pub(crate) fn take(notes: &mut Vec<Note>) -> u64 {
    let mut inbox = lock(&INBOX);
    std::mem::swap(notes, &mut inbox.0);
    std::mem::take(&mut inbox.1)
}
