//! Builds the probe, so that the agent can carry it and `cargo install` is complete.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

const PREBUILT_VARIABLE: &str = "TEGRALENS_PROBE_FILE";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={PREBUILT_VARIABLE}");
    if !cfg!(feature = "probe") {
        return Ok(());
    }
    let probe = match env::var_os(PREBUILT_VARIABLE) {
        Some(path) => {
            let path = PathBuf::from(path);
            if !path.is_absolute() || !path.is_file() {
                return Err(
                    format!("{PREBUILT_VARIABLE} must be the absolute path of a built libtegralens_probe.so").into()
                );
            }
            println!("cargo::rerun-if-changed={}", path.display());
            path
        }
        None => build_probe()?,
    };
    // Packed, it takes a megabyte less of the agent.
    let packed = zstd::bulk::compress(&std::fs::read(probe)?, 19)?;
    std::fs::write(PathBuf::from(env::var("OUT_DIR")?).join("probe.zst"), packed)?;
    Ok(())
}

fn build_probe() -> Result<PathBuf, Box<dyn Error>> {
    for input in
        ["probe", "../protocol/src", "../protocol/common", "../protocol/Cargo.toml", "../Cargo.toml", "../Cargo.lock"]
    {
        println!("cargo::rerun-if-changed={input}");
    }
    // The outer cargo holds the lock on its own target directory.
    let target_directory = PathBuf::from(env::var("OUT_DIR")?).join("probe");
    let target = env::var("TARGET")?;
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--manifest-path", "probe/Cargo.toml", "--profile", "board", "--target", &target])
        .env("CARGO_TARGET_DIR", &target_directory)
        .env("CARGO_BUILD_BUILD_DIR", &target_directory)
        // Under clippy this would make the inner build a lint run.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("the probe did not build; see above, or name a built one in {PREBUILT_VARIABLE}").into());
    }
    Ok(target_directory.join(target).join("board/libtegralens_probe.so"))
}
