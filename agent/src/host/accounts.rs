//! This machine's users and groups, read from their files. Asking the C library could load any module into the agent.

/// The service's user, and its group, whose members may ask the running agent.
pub(crate) const SERVICE: &str = "tegralens";

pub(crate) fn user_id(name: &str) -> Option<u32> {
    id_in("/etc/passwd", name)
}

pub(crate) fn group_id(name: &str) -> Option<u32> {
    id_in("/etc/group", name)
}

fn id_in(file: &str, name: &str) -> Option<u32> {
    let bytes = std::fs::read(file).ok()?;
    let id = |line: &str| line.strip_prefix(name)?.strip_prefix(':')?.split(':').nth(1)?.parse().ok();
    String::from_utf8_lossy(&bytes).lines().find_map(id)
}
