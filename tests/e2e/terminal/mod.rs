//! `tegralens top` in a real pseudo-terminal.

mod pages;
mod terminals;

use tegralens_tests::{Pty, Rig};

fn top(rig: &Rig, arguments: &[&str], columns: u16, rows: u16) -> Pty {
    let mut command = rig.laptop(&["top"]);
    Pty::run(
        command.args(arguments).env("TERM", "xterm").env("LC_ALL", "C.UTF-8").env_remove("NO_COLOR"),
        columns,
        rows,
    )
}
