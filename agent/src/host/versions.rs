//! The versions of the software on the board. Only those that are listed here are ever told to a viewer.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use tegralens_common::text::cut;

pub(crate) const DPKG_STATUS: &str = "var/lib/dpkg/status";

const MAX_DATABASE_BYTES: u64 = 32 << 20;
const MAX_VERSION_BYTES: usize = 64;

/// Each library with the name of its package, which may go on with its release, as in `libcudnn9-cuda-12`.
const LIBRARIES: [(&str, &str); 8] = [
    ("CUDA", "cuda-cudart-"),
    ("cuDNN", "libcudnn"),
    ("TensorRT", "libnvinfer"),
    ("VPI", "libnvvpi"),
    ("DeepStream", "deepstream-"),
    ("OpenCV", "libopencv"),
    ("Vulkan", "libvulkan"),
    ("Python", "python"),
];

/// Returns the name and the version of each package that dpkg has installed. The version is without Debian's additions.
pub(crate) fn packages(database: File) -> impl Iterator<Item = (String, String)> {
    let (lines, mut package) = (BufReader::new(database.take(MAX_DATABASE_BYTES)).split(b'\n'), None);
    lines.map_while(Result::ok).filter_map(move |line| {
        match str::from_utf8(&line).ok()?.split_once(": ")? {
            ("Package", name) => package = Some(name.to_owned()),
            ("Status", status) if !status.ends_with(" installed") => package = None,
            ("Version", version) => {
                let version = version.rsplit(':').next()?.split(['-', '+', '~']).next()?;
                return Some((package.take()?, cut(version, MAX_VERSION_BYTES).to_owned()));
            }
            _ => {}
        }
        None
    })
}

fn is_package_of(library: &str, package: &str) -> bool {
    let Some(release) = package.strip_prefix(library) else { return false };
    release.replace("-cuda-", "").bytes().all(|it| it.is_ascii_digit() || b".-".contains(&it))
}

/// Returns each name with its version, or with several where several are installed.
pub(crate) fn of_board(root: &Path) -> Vec<(String, String)> {
    let text = |path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let (kernel, system) = (text("proc/sys/kernel/osrelease"), text("etc/os-release"));
    let system = system.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or_default();
    let own = [("System", system.trim_matches('"')), ("Linux", kernel.trim()), ("Agent", env!("CARGO_PKG_VERSION"))];
    let own = own.map(|(name, version)| (name, cut(version, MAX_VERSION_BYTES).to_owned()));

    let mut libraries = LIBRARIES.map(|(name, _)| (name, Vec::new()));
    for (package, version) in File::open(root.join(DPKG_STATUS)).into_iter().flat_map(packages) {
        if let Some(index) = LIBRARIES.iter().position(|(_, library)| is_package_of(library, &package))
            && let (_, known) = &mut libraries[index]
            && known.len() < 4
            && !known.contains(&version)
        {
            known.push(version);
        }
    }
    let all = libraries.map(|(name, versions)| (name, versions.join(", "))).into_iter().chain(own);
    all.filter(|(_, version)| !version.is_empty()).map(|(name, version)| (name.to_owned(), version)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_installed_libraries_are_told_and_none_of_their_companions() {
        let database = [
            ("cuda-cudart-12-6", "installed", "12.6.68-1"),
            ("cuda-cudart-dev-12-6", "installed", "1"),
            ("cuda-cudart-11-4", "config-files", "11.4.298-1"),
            ("libcudnn9-cuda-12", "installed", "9.3.0.75-1"),
            ("libnvinfer10", "installed", "10.3.0.30-1+cuda12.5"),
            ("libnvinfer-plugin10", "installed", "2"),
            ("python3-secret-project", "installed", "3"),
        ];
        let entry =
            |(name, state, version)| format!("Package: {name}\nStatus: install ok {state}\nVersion: {version}\n\n");
        let (root, _) = crate::host::files::tree(&[(DPKG_STATUS, &database.map(entry).concat())]);
        let told: Vec<_> =
            of_board(root.path()).into_iter().map(|(name, version)| format!("{name} {version}")).collect();
        assert_eq!(told[..told.len() - 1], ["CUDA 12.6.68", "cuDNN 9.3.0.75", "TensorRT 10.3.0.30"]);
    }
}
