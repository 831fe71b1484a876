//! Serves the AGX Orin tree with made-up values that move, and prints its ticket. It stops when its input ends.
//!
//! `cargo run -p tegralens-tests --example busy-orin [-- --untraced]`

use std::time::Duration;

use tegralens_tests::{BusyOrin, Rig};

fn main() {
    let rig = Rig::new("agx-orin-r36");
    let (_agent, ticket) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--black-box", "64MiB"]));
    let mut board = BusyOrin::new(&rig, !std::env::args().any(|argument| argument == "--untraced"));
    println!("{ticket}");
    let input = std::thread::spawn(|| std::io::stdin().lines().count());
    while !input.is_finished() {
        board.step();
        std::thread::sleep(Duration::from_millis(100));
    }
}
