//! The board's program.

fn main() -> std::process::ExitCode {
    tegralens_agent::cli::run()
}
