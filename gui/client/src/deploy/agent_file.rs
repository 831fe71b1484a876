//! Finds the agent that fits a board, and the `tegralens` that goes with it.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

/// The machines as `uname -m` names them, with their numbers in an ELF header.
const MACHINES: [(&str, u8); 2] = [("aarch64", 183), ("x86_64", 62)];

/// This is enough for a debug build, with room to spare.
const MAX_BYTES: u64 = 1 << 30;

/// Finds the agent for a machine, and returns its path and its content.
pub(super) fn read(named: Option<&Path>, machine: &str) -> anyhow::Result<(PathBuf, Vec<u8>)> {
    ensure!(
        MACHINES.iter().any(|(known, _)| *known == machine),
        "the board is {machine}, and the agent exists for aarch64 and x86_64. Check the host"
    );
    let read = |path: &Path| {
        let file = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let bytes = if file.is_file() && file.len() <= MAX_BYTES { std::fs::read(path)? } else { Vec::new() };
        match machine_of(&bytes) {
            Some(found) if found == machine => Ok((path.to_owned(), bytes)),
            Some(found) => bail!("{} is for {found}, and the board is {machine}. Name another", path.display()),
            None => bail!("{} is no Linux program. Name the file tegralens-agent, out of its tarball", path.display()),
        }
    };
    if let Some(path) = named {
        return read(path);
    }
    let app = std::env::current_exe().and_then(|path| path.canonicalize())?;
    let directory = app.parent().unwrap_or(&app);
    let places = [
        format!("tegralens-agent-{machine}"),
        // This is where a checkout has it, seen from target/release.
        format!("../../dist/{machine}/tegralens-agent"),
        "tegralens-agent".to_owned(),
    ];
    places.iter().find_map(|place| read(&directory.join(place).canonicalize().ok()?).ok()).with_context(|| {
        format!(
            "the agent's package for {machine} is missing: there is no {}. In the source, \
             `deploy/build-agent.sh {machine}` builds it; put it there, or name it with --agent",
            directory.join(&places[0]).display()
        )
    })
}

/// Returns the `tegralens` that lies beside an agent and is named like it, as `tegralens-aarch64` is like
/// `tegralens-agent-aarch64`, if it fits the machine.
pub(super) fn read_companion(agent: &Path, machine: &str) -> Option<(PathBuf, Vec<u8>)> {
    let name = agent.file_name()?.to_str()?.strip_prefix("tegralens-agent")?;
    read(Some(&agent.with_file_name(format!("tegralens{name}"))), machine).ok()
}

fn machine_of(program: &[u8]) -> Option<&'static str> {
    let number = program.get(18..20).filter(|_| program.starts_with(b"\x7fELF"))?;
    Some(MACHINES.iter().find(|(_, known)| number == [*known, 0]).map_or("another machine", |(name, _)| name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_for_that_machine_is_taken() {
        let directory = tempfile::tempdir().unwrap();
        let (program, archive) = (directory.path().join("agent"), directory.path().join("agent.tar.gz"));
        std::fs::write(&program, [b"\x7fELF".as_slice(), &[0; 14], &[183, 0]].concat()).unwrap();
        std::fs::write(&archive, [0x1f, 0x8b]).unwrap();
        let fault = |path, machine| read(path, machine).unwrap_err().to_string();

        assert_eq!(read(Some(&program), "aarch64").unwrap().1.len(), 20);
        assert!(fault(Some(&program), "x86_64").contains("is for aarch64, and the board is x86_64"));
        assert!(fault(Some(&archive), "aarch64").contains("out of its tarball"));
        assert!(fault(None, "armv7l").contains("the board is armv7l"));
    }
}
