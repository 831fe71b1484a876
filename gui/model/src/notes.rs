//! A user's remarks, by their time.

use std::collections::BTreeMap;

/// A file with more has the rest counted.
const MAX_NOTES: usize = 4096;

/// The rest of a longer note is cut.
pub const MAX_NOTE_BYTES: usize = 2000;

/// By time on the store's axis.
pub type Notes = BTreeMap<i64, String>;

/// An empty text removes the note. Gives whether there was room.
pub(crate) fn set(notes: &mut Notes, time_ns: i64, text: &str) -> bool {
    notes.remove(&time_ns);
    let has_room = notes.len() < MAX_NOTES;
    if has_room && !text.is_empty() {
        notes.insert(time_ns, tegralens_protocol::text::cut(text, MAX_NOTE_BYTES).to_owned());
    }
    has_room || text.is_empty()
}
