//! A process's user, command line, container and ROS 2 node.

use std::collections::HashMap;

use tegralens_common::text;
use tegralens_protocol::{Process, ProcessDetails};

use super::{container, program, secrets};
use crate::host::files::Files;

/// This is enough to tell programs apart. The command is sent again with each segment.
const MAX_COMMAND_BYTES: usize = 512;
const MAX_NAME_BYTES: usize = 128;

/// This bounds the masking's work. It is far more than is shown, so that no secret in the shown part is cut off from
/// its context.
const MAX_MASKED_BYTES: usize = 16 << 10;

/// Describes processes during one scan, and reads what they have in common once.
pub(super) struct DetailsReader<'a> {
    files: &'a Files,
    passwd: Option<String>,
    container_names: HashMap<String, String>,
}

impl<'a> DetailsReader<'a> {
    pub(super) fn new(files: &'a Files) -> Self {
        Self { files, passwd: None, container_names: HashMap::new() }
    }

    pub(super) fn describe(&mut self, pid: u32, comm: &str, uid: Option<u32>) -> Process {
        let files = self.files;
        let passwd = self.passwd.get_or_insert_with(|| files.text("etc/passwd").unwrap_or_default());
        let uid = uid.map(|uid| uid.to_string());
        let account = uid.as_ref().and_then(|uid| passwd.lines().find(|line| line.split(':').nth(2) == Some(uid)));
        let [user, home] = [0, 5].map(|field| account.and_then(|account| account.split(':').nth(field)));

        let cmdline = files.text(&format!("proc/{pid}/cmdline")).unwrap_or_default();
        let cmdline = cmdline.trim_end_matches(['\0', '\n']);
        let arguments: Vec<_> = text::cut(cmdline, MAX_MASKED_BYTES).split('\0').collect();
        let id = files.text(&format!("proc/{pid}/cgroup")).ok().and_then(|cgroup| container::id(files, &cgroup));
        let mut process = Process::new(pid, text::process_name(comm, cmdline));
        let command = || {
            if files.shows_arguments() {
                return secrets::masked(&arguments);
            }
            program::identify(&arguments, || files.link(&format!("proc/{pid}/exe")), &process.name)
        };
        let details = ProcessDetails {
            user: user.map(|name| text::cut(name, MAX_NAME_BYTES).to_owned()).or(uid),
            command: (!cmdline.is_empty()).then(|| shortened(command())),
            container: id.map(|id| {
                self.container_names.entry(id).or_insert_with_key(|id| container::name(files, id, home)).clone()
            }),
            ros_node: ros_node(cmdline),
        };
        process.details = details.into();
        process
    }
}

fn shortened(command: String) -> String {
    if command.len() > MAX_COMMAND_BYTES { format!("{}…", text::cut(&command, MAX_COMMAND_BYTES)) } else { command }
}

/// The ROS 2 node's name, from the remappings `__node:=NAME` and `__ns:=/NAMESPACE` that `ros2 launch` passes.
fn ros_node(cmdline: &str) -> Option<String> {
    let remapped =
        |keys: &[&str]| cmdline.split('\0').find_map(|argument| keys.iter().find_map(|key| argument.strip_prefix(key)));
    let name = remapped(&["__node:=", "__name:="])?;
    let namespace = remapped(&["__ns:="]).unwrap_or_default().trim_end_matches('/');
    let node = format!("{namespace}/{name}");
    // ROS allows nothing else in a name, so more would be other arguments of a rewritten title.
    let is_name = node.chars().all(|letter| letter.is_ascii_alphanumeric() || "_/".contains(letter));
    is_name.then(|| text::cut(&node, MAX_NAME_BYTES).to_owned())
}
