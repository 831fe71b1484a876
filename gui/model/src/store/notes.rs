//! The notes that a user has pinned, by their time.

use std::collections::BTreeMap;

/// Further notes in a file are counted as wire frames that could not be used.
const MAX_NOTES: usize = 4096;

/// The rest of a longer note is cut.
pub const MAX_NOTE_BYTES: usize = 2000;

/// The text of each note, by its time on the store's axis.
pub type Notes = BTreeMap<i64, String>;

/// Sets a note, or removes it if the text is empty. Returns whether there was room.
pub(crate) fn set(notes: &mut Notes, time_ns: i64, text: &str) -> bool {
    notes.remove(&time_ns);
    let has_room = notes.len() < MAX_NOTES;
    if has_room && !text.is_empty() {
        notes.insert(time_ns, tegralens_common::text::cut(text, MAX_NOTE_BYTES).to_owned());
    }
    has_room || text.is_empty()
}
