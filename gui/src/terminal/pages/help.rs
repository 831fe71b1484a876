//! The list of keys.

use crate::terminal::text::{Lines, facts};

const KEYS: [(&str, &str); 15] = [
    ("1 to 8", "Show that page. Tab, Right and Left show the next and the last."),
    ("Up, Down", "Select a row, or scroll. So do j, k, PgUp, PgDn, Home and End."),
    ("Enter", "Show all about the selected row, such as a finding's evidence."),
    ("s", "Sort by the next column."),
    ("r", "Reverse the order."),
    ("/", "Filter the rows by a text."),
    ("Esc", "Go back, or clear the filter."),
    ("p, Space", "Pause the picture. The data still comes in."),
    ("t", "Switch the tracing of the selected program."),
    ("g", "Have the board measure each process's GPU time for 10 minutes."),
    ("w", "Save the last minutes as a recording, in the working directory."),
    ("<, >", "In a file, show an earlier or a later moment."),
    ("Ctrl-L", "Draw the screen anew."),
    ("?", "Show these keys."),
    ("q", "Leave."),
];

pub(crate) fn lines(width: usize) -> Lines {
    facts(KEYS, width)
}
