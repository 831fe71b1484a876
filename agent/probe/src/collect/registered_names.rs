//! The domains and strings that a program registers with NVTX. They are bounded, however many it makes up.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tegralens_common::text;

/// TensorRT registers one name for each layer. With the longest names this is 8 MiB.
const MAX_REGISTERED: usize = 1 << 15;

/// Past this, the numbers in new names become `#`. A program that numbers its frames then needs no more places,
/// and those that are left go to names that are really new.
const MAX_REGISTERED_WHOLE: usize = MAX_REGISTERED / 4 * 3;
const PAGE_NAMES: usize = 256;

type Page = [OnceLock<Arc<str>>; PAGE_NAMES];

/// Relaxed ordering is enough, as this guards no other memory.
static REGISTERED_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The registered names, in pages that are made when needed. One array would add 0.75 MiB to the library's file.
static REGISTERED: [OnceLock<Box<Page>>; MAX_REGISTERED / PAGE_NAMES] = [const { OnceLock::new() }; _];

/// A sentence for the user, if names have been changed for lack of room.
pub(crate) fn note() -> Option<&'static str> {
    match REGISTERED_COUNT.load(Ordering::Relaxed) {
        ..MAX_REGISTERED_WHOLE => None,
        MAX_REGISTERED.. => Some("It has registered over 32,000 names for NVTX, so later ones share a stand-in."),
        _ => Some("It has registered over 24,000 names for NVTX, so the numbers in later ones are shown as #."),
    }
}

/// Registers a domain or a string, and returns its handle. That is an index, so a wrong one from the program does no
/// harm.
pub(crate) fn register(name: Arc<str>) -> usize {
    static HANDLES: Mutex<BTreeMap<Arc<str>, usize>> = Mutex::new(BTreeMap::new());

    // The lock is never waited for: a child that was forked before CUDA started may find it locked for good.
    let mut handles = HANDLES.try_lock().ok();
    let known = |name: &str| handles.as_ref()?.get(name).copied();
    let has_room = REGISTERED_COUNT.load(Ordering::Relaxed) < MAX_REGISTERED_WHOLE;
    let name = if has_room || known(&name).is_some() { name } else { text::without_numbers(&name).into() };
    if let Some(handle) = known(&name) {
        return handle;
    }
    let handle = REGISTERED_COUNT.fetch_add(1, Ordering::Relaxed) + 1;
    if let Some(page) = REGISTERED.get(handle / PAGE_NAMES) {
        page.get_or_init(|| Box::new([const { OnceLock::new() }; _]))[handle % PAGE_NAMES]
            .get_or_init(|| Arc::clone(&name));
        handles.as_mut().map(|handles| handles.insert(name, handle));
    }
    handle
}

pub(crate) fn registered(handle: usize) -> Option<&'static str> {
    let Some(page) = REGISTERED.get(handle / PAGE_NAMES) else { return Some("(too many registered names)") };
    page.get()?[handle % PAGE_NAMES].get().map(|name| &**name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registered_names_come_back_then_lose_their_numbers_and_at_last_get_a_stand_in() {
        let name_of = |name: String| registered(register(name.into())).unwrap().to_string();
        let numbered: Vec<_> = (0..100_000).map(|index| name_of(format!("frame {index}"))).collect();
        assert_eq!([&numbered[300], &numbered[99_999]], ["frame 300", "frame #"]);
        assert_eq!(["frame 300", "decode"].map(|name| name_of(name.into())), ["frame 300", "decode"]);
        assert_eq!(registered(0), None);

        let lettered = (0..10_000).map(|index| name_of(char::from_u32(0x4e00 + index).unwrap().into()));
        assert_eq!(lettered.collect::<Vec<_>>()[9999], "(too many registered names)");
    }
}
