//! Whether this process may trace, and where its libcupti is. The agent compiles this file too, to ask beforehand.

use std::path::{Path, PathBuf};

use rustix::fs::Access;

/// Names the libcupti to use when the program has none of its own.
const LIBRARY_VARIABLE: &str = "TEGRALENS_CUPTI";

/// Names one for a container whose image has none: the host's.
pub(crate) const FALLBACK_VARIABLE: &str = "TEGRALENS_CUPTI_FALLBACK";

pub(crate) const NEEDS_ROOT: &str = "tracing needs root on this machine. Start the program with `tegralens-agent run --sudo -- COMMAND`, \
     or run its service as root";

/// Asked before the first CUPTI call, because CUDA 13's can crash an unprivileged process on a Tegra.
pub(crate) fn lacks_privilege(root: &Path, is_root_user: bool) -> bool {
    let is_tegra = ["etc/nv_tegra_release", "dev/nvmap"].iter().any(|mark| root.join(mark).exists());
    let may_profile = ["dev/nvhost-prof-gpu", "dev/nvgpu/igpu0/prof"]
        .iter()
        .any(|node| rustix::fs::access(root.join(node), Access::READ_OK | Access::WRITE_OK).is_ok());
    is_tegra && !is_root_user && !may_profile
}

/// What to try with `dlopen`, best first, in a program that has loaded none of its own.
pub(crate) fn library_candidates() -> Vec<PathBuf> {
    if let Some(path) = std::env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()) {
        return vec![path.into()];
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let preferred =
        toolkits.chain([PathBuf::from("/usr/local/cuda")]).flat_map(|toolkit| libraries_in_toolkit(&toolkit));
    let on_search_path =
        ["", ".13", ".12", ".11.8", ".11.4", ".10.2"].map(|version| format!("libcupti.so{version}").into());
    let others = entries_starting(Path::new("/usr/local"), "cuda-")
        .into_iter()
        .rev()
        .flat_map(|toolkit| libraries_in_toolkit(&toolkit));
    preferred
        .chain(on_search_path)
        .chain(others)
        .chain(std::env::var_os(FALLBACK_VARIABLE).map(PathBuf::from))
        .collect()
}

/// `fault` is the loader's word on a file that was named or found, and did not load.
pub(crate) fn not_found(fault: Option<String>) -> String {
    let cause = fault.map_or_else(|| "was not found".to_owned(), |fault| format!("does not load ({fault})"));
    format!(
        "libcupti {cause}. Install the cuda-cupti package of your CUDA release, or set {LIBRARY_VARIABLE} to the library's path"
    )
}

fn libraries_in_toolkit(toolkit: &Path) -> Vec<PathBuf> {
    let targets = entries_starting(&toolkit.join("targets"), "").into_iter().map(|target| target.join("lib"));
    let directories = targets.chain([toolkit.join("lib64"), toolkit.join("extras/CUPTI/lib64")]);
    directories.filter_map(|directory| entries_starting(&directory, "libcupti.so").into_iter().next()).collect()
}

fn entries_starting(directory: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn touch(root: &Path, path: &str) -> PathBuf {
        let path = root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, "").unwrap();
        path
    }

    #[test]
    fn jetpack_4_has_no_unversioned_link() {
        let toolkit = tempfile::tempdir().unwrap();
        let library = touch(toolkit.path(), "targets/aarch64-linux/lib/libcupti.so.10.2");
        touch(toolkit.path(), "targets/aarch64-linux/lib/libcupti_static.a");
        assert_eq!(libraries_in_toolkit(toolkit.path()), [library]);
    }

    #[test]
    fn only_a_tegra_needs_root_or_its_profiling_node() {
        let root = tempfile::tempdir().unwrap();
        assert!(!lacks_privilege(root.path(), false));
        touch(root.path(), "dev/nvmap");
        assert!(lacks_privilege(root.path(), false));
        assert!(!lacks_privilege(root.path(), true));
        touch(root.path(), "dev/nvhost-prof-gpu");
        assert!(!lacks_privilege(root.path(), false));
    }
}
