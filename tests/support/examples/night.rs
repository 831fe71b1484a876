//! Serves the made-up night, for a look at the window. It prints the ticket, and runs until it is stopped.

use tegralens_tests::{Rig, simulate_night};

fn main() {
    let rig = Rig::new("agx-orin-r36");
    let agent = simulate_night(&rig);
    let (ticket, _server) = agent.serve().expect("the loopback interface takes a listener");
    println!("{}", ticket.reveal());
    loop {
        std::thread::park();
    }
}
