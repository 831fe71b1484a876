//! The service's user and group, with shadow's tools or with BusyBox's.

use anyhow::bail;

use super::system::{has, run};
use crate::host::accounts::{SERVICE, group_id, user_id};

/// This group owns the GPU's device nodes, which NVML opens.
const GPU_GROUP: &str = "video";

/// Creates the account if it is missing, and returns whether it was.
pub(super) fn create() -> anyhow::Result<bool> {
    if user_id(SERVICE).is_some() && group_id(SERVICE).is_some() {
        return Ok(false);
    }
    let [group, user, member]: [&[&str]; 3] = if has("useradd") {
        [
            &["groupadd", "--system", SERVICE],
            &["useradd", "--system", "-M", "-d", "/nonexistent", "-s", "/bin/false", "-g", SERVICE, SERVICE],
            &["usermod", "-a", "-G", GPU_GROUP, SERVICE],
        ]
    } else if has("adduser") {
        [
            &["addgroup", "-S", SERVICE],
            &["adduser", "-S", "-D", "-H", "-h", "/nonexistent", "-s", "/bin/false", "-G", SERVICE, SERVICE],
            &["addgroup", SERVICE, GPU_GROUP],
        ]
    } else {
        bail!(
            "this board has neither useradd nor adduser. Install the package passwd (on Yocto, shadow), \
             or give its image a user and a group `{SERVICE}`"
        );
    };
    let steps = [
        (group_id(SERVICE).is_none(), group),
        (user_id(SERVICE).is_none(), user),
        (group_id(GPU_GROUP).is_some(), member),
    ];
    for (is_needed, words) in steps {
        if is_needed {
            run(words[0], &words[1..])?;
        }
    }
    Ok(true)
}

pub(super) fn delete() -> anyhow::Result<()> {
    let [user_tool, group_tool] = if has("userdel") { ["userdel", "groupdel"] } else { ["deluser", "delgroup"] };
    // An image that has no such tool has brought the account itself.
    if user_id(SERVICE).is_some() && has(user_tool) {
        run(user_tool, &[SERVICE])?;
    }
    if group_id(SERVICE).is_some() && has(group_tool) {
        run(group_tool, &[SERVICE])?;
    }
    Ok(())
}
