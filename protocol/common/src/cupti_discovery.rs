//! Whether a process may trace, and where its libcupti is. The probe needs the answers, and `run` asks beforehand.

use std::path::{Path, PathBuf};

use rustix::fs::Access;

/// Names the libcupti to use when the program has none of its own.
const LIBRARY_VARIABLE: &str = "TEGRALENS_CUPTI";

/// Names the host's libcupti, for a container whose image has none.
pub const FALLBACK_VARIABLE: &str = "TEGRALENS_CUPTI_FALLBACK";

/// Why a program cannot be traced without root, and the fix.
pub const NEEDS_ROOT: &str = "tracing needs root on this machine. Start the program with `tegralens-agent run --sudo -- COMMAND`, \
     or run its service as root";

/// Whether CUPTI would refuse this user. Ask before the first CUPTI call, because CUDA 13's can crash an unprivileged
/// process on a Tegra.
pub fn lacks_privilege(root: &Path, is_root_user: bool) -> bool {
    let is_tegra = ["etc/nv_tegra_release", "dev/nvmap"].iter().any(|mark| root.join(mark).exists());
    let may_profile = ["dev/nvhost-prof-gpu", "dev/nvgpu/igpu0/prof"]
        .iter()
        .any(|node| rustix::fs::access(root.join(node), Access::READ_OK | Access::WRITE_OK).is_ok());
    is_tegra && !is_root_user && !may_profile
}

/// What to try with `dlopen`, best first, in a program that has loaded none of its own.
///
/// `of_program` are those that the program may still load. A library cannot be taken back once it is loaded, so with a
/// `driver_version` they are ranked by their names alone.
pub fn library_candidates(of_program: Vec<PathBuf>, driver_version: Option<i32>) -> Vec<PathBuf> {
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
    let fallback = std::env::var_os(FALLBACK_VARIABLE).map(PathBuf::from);
    ranked(of_program, preferred.chain(on_search_path).chain(others).chain(fallback).collect(), driver_version)
}

/// How well a libcupti suits the driver, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// The one that the loader finds by its name, which is also what a library of the program would get.
    OnSearchPath,
    /// The driver's major version. The newest has all the functions that the others have.
    SameMajor {
        minors_behind: u32,
    },
    NewerMinor,
    OlderMajor,
    Unknown,
    /// It does not fit, and is tried only so that the user is told what is wrong with it.
    Unfit,
}

fn fit(library: &Path, driver_version: i32) -> Fit {
    let (driver_major, driver_minor) = (driver_version as u32 / 1000, driver_version as u32 % 1000 / 10);
    let Some((major, minor)) = release_by_name(library) else { return Fit::Unknown };
    // Releases before 11.8 crash under a driver from 11.8 on, and 10.2 under any later one.
    let is_too_old = major < driver_major && major < 11
        || (major, minor.unwrap_or(8)) < (11, 8) && (driver_major, driver_minor) >= (11, 8);
    match minor.map(|minor| driver_minor.checked_sub(minor)) {
        _ if major > driver_major || is_too_old => Fit::Unfit,
        _ if major < driver_major => Fit::OlderMajor,
        Some(None) => Fit::NewerMinor,
        _ if library.is_relative() => Fit::OnSearchPath,
        Some(Some(minors_behind)) => Fit::SameMajor { minors_behind },
        None => Fit::SameMajor { minors_behind: 0 },
    }
}

fn ranked(of_program: Vec<PathBuf>, others: Vec<PathBuf>, driver_version: Option<i32>) -> Vec<PathBuf> {
    let marked = |libraries: Vec<PathBuf>, is_programs: bool| libraries.into_iter().map(move |it| (it, is_programs));
    let mut all: Vec<_> = marked(of_program, true).chain(marked(others, false)).collect();
    all.sort_by_cached_key(|(library, is_programs)| {
        let fit = driver_version.map(|driver_version| fit(library, driver_version));
        (fit == Some(Fit::Unfit), !is_programs, fit)
    });
    all.into_iter().map(|(library, _)| library).collect()
}

/// CUDA's major and minor version, from a name such as `libcupti.so.11.4` or `cuda-12.6/lib64/libcupti.so.12`.
fn release_by_name(library: &Path) -> Option<(u32, Option<u32>)> {
    let numbers = |text: &str| {
        let mut numbers = text.split('.').map_while(|number| number.parse::<u32>().ok());
        // The real file of a toolkit is numbered by the year.
        Some((numbers.next().filter(|&major| major < 100)?, numbers.next()))
    };
    let of_file = library.file_name()?.to_str()?.split_once(".so.").and_then(|(_, version)| numbers(version));
    let directory = library.parent()?.canonicalize().unwrap_or_default();
    let of_toolkit = directory.iter().rev().find_map(|name| numbers(name.to_str()?.strip_prefix("cuda-")?));
    match (of_file, of_toolkit) {
        (Some((major, None)), Some((same, minor))) if same == major => Some((major, minor)),
        _ => of_file.or(of_toolkit),
    }
}

/// The error for a missing libcupti. `fault` is the loader's message about a file that was named or found, and did not
/// load.
pub fn not_found(fault: Option<String>) -> String {
    let cause = fault.map_or_else(|| "was not found".to_owned(), |fault| format!("does not load ({fault})"));
    format!(
        "libcupti {cause}. Install the cuda-cupti package of your CUDA release, or set {LIBRARY_VARIABLE} to the library's path"
    )
}

fn libraries_in_toolkit(toolkit: &Path) -> Vec<PathBuf> {
    let targets = entries_starting(&toolkit.join("targets"), "").into_iter().map(|target| target.join("lib"));
    let directories = targets.chain([toolkit.join("lib64"), toolkit.join("extras/CUPTI/lib64")]);
    directories.filter_map(|directory| cupti_in(&directory)).collect()
}

/// The libcupti in a directory. Of its several names, that with the shortest version tells the most. Wheels may add a
/// hash to the name.
pub fn cupti_in(directory: &Path) -> Option<PathBuf> {
    let mut names = [entries_starting(directory, "libcupti.so"), entries_starting(directory, "libcupti-")].concat();
    names.sort_by_key(|path| (path.ends_with("libcupti.so"), path.as_os_str().len()));
    names.into_iter().next()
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
    fn the_programs_own_copy_comes_first_and_then_the_one_that_suits_the_driver() {
        let root = tempfile::tempdir().unwrap();
        let toolkit = |name: &str, files: &[&str]| {
            files.iter().for_each(|file| drop(touch(root.path(), &format!("{name}/lib64/libcupti.so{file}"))));
            libraries_in_toolkit(&root.path().join(name)).remove(0)
        };
        let [v13_0, v12_8, v12_2, v12_6] = [("13.0", ".13"), ("12.8", ".12"), ("12.2", ".12"), ("12.6", ".12")]
            .map(|(release, soname)| toolkit(&format!("cuda-{release}"), &["", soname, ".2024.3.1"]));
        let [v11_4, v11_8] = ["11.4", "11.8"].map(|release| toolkit(release, &[&format!(".{release}")]));
        let [wheel_12, wheel_13] = [("a", "-ae79a72e.so.12"), ("b", ".so.13")].map(|(directory, name)| {
            touch(root.path(), &format!("{directory}/libcupti{name}"));
            cupti_in(&root.path().join(directory)).unwrap()
        });
        let toolkits = [&v13_0, &v11_4, &v11_8, &v12_8, &v12_2, &v12_6].map(PathBuf::clone).to_vec();
        let rank = |driver| ranked(vec![wheel_13.clone(), wheel_12.clone()], toolkits.clone(), Some(driver));

        let expected = [&wheel_12, &v12_6, &v12_2, &v12_8, &v11_8, &wheel_13, &v13_0, &v11_4];
        assert_eq!(rank(12_060), expected.map(PathBuf::clone));
        assert_eq!(rank(13_000)[..3], [wheel_13.clone(), wheel_12.clone(), v13_0]);
        assert_eq!(rank(11_040)[..2], [v11_4, v11_8]);
        assert_eq!(ranked(vec![], vec![v12_6, "libcupti.so.12".into()], Some(12_060))[0], Path::new("libcupti.so.12"));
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
