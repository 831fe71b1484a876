//! Sends the `log` messages of tegralens's own crates to standard error.

use std::io::Write;

use log::{Level, LevelFilter};

/// Starts logging. A warning or an error begins with its program's name, and other messages are printed as they are.
///
/// Unlike `eprintln!`, logging does not panic once the terminal or the pipe has gone. An agent and a recorder must
/// outlast those.
pub fn init() {
    env_logger::Builder::new()
        .filter_module("tegralens", LevelFilter::Info)
        .format(|output, record| {
            let prefix = match record.level() {
                Level::Error | Level::Warn if record.target().starts_with("tegralens_agent") => "tegralens-agent: ",
                Level::Error | Level::Warn => "tegralens: ",
                Level::Info | Level::Debug | Level::Trace => "",
            };
            writeln!(output, "{prefix}{}", record.args())
        })
        .init();
}
