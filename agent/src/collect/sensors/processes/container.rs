//! Which container a process is in, from its cgroup, and that container's name, from its engine's files.
//!
//! No engine is asked: its socket would give the agent far more power than it needs.

use serde::Deserialize;
use serde_json::Value;
use tegralens_common::text;

use crate::host::files::Files;

const ID_DIGITS: usize = 64;
const SHORT_ID_DIGITS: usize = 12;
const MAX_NAME_BYTES: usize = 128;

/// Where containerd keeps its state: by itself, and within k3s or RKE2, k0s and MicroK8s.
const CONTAINERD_STATES: [&str; 4] =
    ["run/containerd", "run/k3s/containerd", "run/k0s/containerd", "var/snap/microk8s/common/run/containerd"];

/// Each of these has a directory for each namespace, and in it for each task. JetPack 4 has the older runtime.
const TASKS: [&str; 2] = ["io.containerd.runtime.v2.task", "io.containerd.runtime.v1.linux"];

/// The configuration and the usual data of Docker: from a package, from a snap, and as balenaEngine.
const DOCKERS: [(&str, &str); 3] = [
    ("etc/docker/daemon.json", "var/lib/docker"),
    ("var/snap/docker/current/config/daemon.json", "var/snap/docker/common/var-lib-docker"),
    ("etc/balena-engine/daemon.json", "var/lib/balena-engine"),
];

fn task_directories() -> impl Iterator<Item = String> {
    CONTAINERD_STATES.into_iter().flat_map(|state| TASKS.map(|tasks| format!("{state}/{tasks}")))
}

/// The id of the outermost container in a process's `cgroup` file.
pub(super) fn id(files: &Files, cgroup: &str) -> Option<String> {
    let mut paths = cgroup.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    // conmon watches a Podman container from outside it.
    let steps = paths.clone().flat_map(|path| path.split('/')).filter(|step| !step.contains("conmon"));
    let is_id = |word: &&str| word.len() == ID_DIGITS && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    // `ctr` lets the user choose the id, and makes the cgroup /NAMESPACE/ID.
    let chosen = |path: &str| {
        let (namespace, id) = path.strip_prefix('/')?.split_once('/')?;
        let is_task = !namespace.contains('.')
            && !id.is_empty()
            && files.exists(&format!("{}/{}/{namespace}/{id}", CONTAINERD_STATES[0], TASKS[0]));
        is_task.then(|| text::cut(id, MAX_NAME_BYTES).to_owned())
    };
    steps.flat_map(|step| step.split(['-', '.', ':'])).find(is_id).map(str::to_owned).or_else(|| paths.find_map(chosen))
}

/// A container's name. `home` is that of the process's user, where an engine without root keeps its containers.
pub(super) fn name(files: &Files, id: &str, home: Option<&str>) -> String {
    let name =
        docker_name(files, id, home).or_else(|| podman_name(files, id, home)).or_else(|| containerd_name(files, id));
    let unnamed = if id.len() == ID_DIGITS { text::cut(id, SHORT_ID_DIGITS) } else { id };
    text::cut(name.as_deref().filter(|name| !name.is_empty()).unwrap_or(unnamed), MAX_NAME_BYTES).to_owned()
}

fn json<T: for<'a> Deserialize<'a>>(files: &Files, path: &str) -> Option<T> {
    let path = path.trim_start_matches('/');
    // Only a plain file is read, since a user could put a pipe into their home.
    files.on_disk(path).is_file().then_some(())?;
    serde_json::from_str(&files.text(path).ok()?).ok()
}

fn docker_name(files: &Files, id: &str, home: Option<&str>) -> Option<String> {
    // Docker's directory is configurable, and Jetson guides have users move it to an SSD.
    let of_system = DOCKERS.into_iter().map(|(daemon, usual)| {
        let daemon: Value = json(files, daemon).unwrap_or_default();
        daemon["data-root"].as_str().or(daemon["graph"].as_str()).unwrap_or(usual).to_owned()
    });
    let mut directories = of_system.chain(home.map(|home| format!("{home}/.local/share/docker")));
    let configuration: Value =
        directories.find_map(|data| json(files, &format!("{data}/containers/{id}/config.v2.json")))?;
    Some(configuration["Name"].as_str()?.trim_start_matches('/').to_owned())
}

fn podman_name(files: &Files, id: &str, home: Option<&str>) -> Option<String> {
    #[derive(Deserialize)]
    struct Entry {
        id: String,
        #[serde(default)]
        names: Vec<String>,
    }
    let mut stores = std::iter::once("var/lib".to_owned()).chain(home.map(|home| format!("{home}/.local/share")));
    stores.find_map(|store| {
        let path = format!("{store}/containers/storage/overlay-containers/containers.json");
        json::<Vec<Entry>>(files, &path)?.into_iter().find(|entry| entry.id == id)?.names.into_iter().next()
    })
}

fn containerd_name(files: &Files, id: &str) -> Option<String> {
    let mut namespaces = task_directories().flat_map(|tasks| files.paths_in(&tasks, |_| true));
    let configuration: Value =
        namespaces.find_map(|namespace| json(files, &format!("{namespace}/{id}/config.json")))?;
    let note = |key: &str| configuration["annotations"][key].as_str();
    let in_pod =
        [note("io.kubernetes.cri.sandbox-name"), note("io.kubernetes.cri.container-name")].into_iter().flatten();
    Some(note("nerdctl/name").map_or_else(|| in_pod.collect::<Vec<_>>().join("/"), str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_engines_containers_are_named() {
        let [a, b, c, d, e, f, g, h] = ["a", "b", "c", "d", "e", "f", "1", "2"].map(|digit| digit.repeat(ID_DIGITS));
        let tasks: Vec<_> = task_directories().collect();
        let (_directory, files) = crate::host::files::tree(&[
            ("etc/docker/daemon.json", r#"{"data-root": "/ssd/docker"}"#),
            (&format!("ssd/docker/containers/{a}/config.v2.json"), r#"{"Name": "/vision"}"#),
            (
                "var/lib/containers/storage/overlay-containers/containers.json",
                &format!(r#"[{{"id": "{b}", "names": ["web"]}}]"#),
            ),
            (
                "home/me/.local/share/containers/storage/overlay-containers/containers.json",
                &format!(r#"[{{"id": "{c}", "names": ["mine"]}}]"#),
            ),
            (&format!("{}/default/{d}/config.json", tasks[0]), r#"{"annotations": {"nerdctl/name": "llm"}}"#),
            (
                &format!("{}/k8s.io/{e}/config.json", tasks[2]),
                r#"{"annotations": {"io.kubernetes.cri.sandbox-name": "pod", "io.kubernetes.cri.container-name": "app"}}"#,
            ),
            (&format!("{}/default/plain/config.json", tasks[0]), "{}"),
            (&format!("home/me/.local/share/docker/containers/{g}/config.v2.json"), r#"{"Name": "/rootless"}"#),
            ("var/snap/docker/current/config/daemon.json", r#"{"data-root": "/ssd/snap"}"#),
            (&format!("ssd/snap/containers/{h}/config.v2.json"), r#"{"Name": "/moved"}"#),
        ]);
        for (cgroup, expected) in [
            (format!("0::/system.slice/docker-{a}.scope"), Some("vision")),
            (format!("9:cpuset:/\n4:memory:/docker/{a}"), Some("vision")),
            (format!("0::/machine.slice/libpod-{b}.scope/container"), Some("web")),
            (format!("0::/user.slice/user-1000.slice/libpod-{c}.scope"), Some("mine")),
            (format!("0::/system.slice/nerdctl-{d}.scope"), Some("llm")),
            (format!("0::/kubepods.slice/kubepods-pod1.slice/cri-containerd-{e}.scope"), Some("pod/app")),
            (format!("0::/user.slice/user-1000.slice/docker-{g}.scope"), Some("rootless")),
            (format!("0::/docker/{h}"), Some("moved")),
            (format!("0::/docker/{f}"), Some("ffffffffffff")),
            ("0::/default/plain".to_owned(), Some("plain")),
            (format!("0::/machine.slice/libpod-conmon-{b}.scope"), None),
            ("0::/system.slice/docker.service\n1:cpu:/".to_owned(), None),
        ] {
            assert_eq!(
                id(&files, &cgroup).map(|id| name(&files, &id, Some("/home/me"))).as_deref(),
                expected,
                "{cgroup}"
            );
        }
    }
}
