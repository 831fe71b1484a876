//! The laptop's command line and window.

fn main() -> std::process::ExitCode {
    tegralens::run()
}
