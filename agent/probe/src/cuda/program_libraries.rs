//! The libcupti that the program has loaded, and those that its Python environment would load later.
//!
//! All releases of one major version share a name, so a library that loads later is bound to the copy that is there.
//! If the probe had loaded an older one than PyTorch brings, `import torch` would fail for lack of a function.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};

use tegralens_common::cupti_discovery;

use super::redirect;

/// Where wheels keep libcupti, within a directory of packages. NVIDIA's name has a CUDA version from 13 on.
const PLACES_IN_PACKAGES: [&str; 3] = ["torch/lib", "nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];

/// The libcupti that the program has loaded. Of several copies, its calls reach the one that was loaded first. PyTorch
/// loads its own in any case.
pub(crate) fn loaded_cupti() -> Option<PathBuf> {
    redirect::loaded_paths().into_iter().find(|path| is_cupti(path))
}

/// Whether a file is libcupti. Wheels may rename it, as in libcupti-ae79a72e.so.12.
fn is_cupti(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcupti"))
}

/// The copies of libcupti in the order in which Python looks for packages. There are none in a program that is not
/// Python.
pub(crate) fn cuptis_of_python() -> Vec<PathBuf> {
    let Some(python) = Python::running() else { return Vec::new() };
    let directories = python.library_directories();
    directories.iter().filter_map(|directory| cupti_discovery::cupti_in(directory)).collect()
}

struct Python {
    /// The name of its library directory, such as `python3.12`.
    name: String,
    /// `sys.executable`, which lies within a virtual environment.
    executable: PathBuf,
    python_path: Vec<PathBuf>,
    home: Option<PathBuf>,
}

impl Python {
    /// Describes the interpreter in this process. It asks only what needs no lock: waiting for the interpreter's lock
    /// while CUDA starts could deadlock the program.
    fn running() -> Option<Self> {
        let program = libloading::os::unix::Library::this();
        // SAFETY: the types are those of Python's headers, and both give text that lives as long as the interpreter.
        let (version, executable) = unsafe {
            let version = program.get::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion").ok()?();
            let get_executable = program.get::<unsafe extern "C" fn() -> *const u32>(c"Py_GetProgramFullPath").ok();
            let letters = get_executable.map(|get| get()).filter(|letters| !letters.is_null());
            let executable = letters.and_then(|letters| {
                let units = (0..).map(|index| *letters.add(index)).take_while(|&unit| unit != 0);
                units.map(char::from_u32).collect::<Option<String>>()
            });
            (CStr::from_ptr(version).to_string_lossy(), executable)
        };
        let major_and_minor: Vec<_> = version.split('.').take(2).collect();
        Some(Self {
            name: format!("python{}", major_and_minor.join(".")),
            // The newest releases of Python no longer have the function.
            executable: executable.map(PathBuf::from).or_else(|| std::env::args_os().next().map(PathBuf::from))?,
            python_path: std::env::split_paths(&std::env::var_os("PYTHONPATH").unwrap_or_default()).collect(),
            home: std::env::var_os("HOME").map(PathBuf::from),
        })
    }

    fn library_directories(&self) -> Vec<PathBuf> {
        let prefix_of = |executable: &Path| executable.ancestors().nth(2).map(Path::to_owned);
        let prefix = prefix_of(&self.executable).unwrap_or_default();
        let settings = std::fs::read_to_string(prefix.join("pyvenv.cfg")).ok();
        let mut prefixes = Vec::from_iter(settings.is_some().then(|| prefix.clone()));
        if settings.is_none_or(|settings| settings.contains("include-system-site-packages = true")) {
            let base = self.executable.canonicalize().ok().and_then(|executable| prefix_of(&executable));
            prefixes.extend(self.home.as_ref().map(|home| home.join(".local")));
            prefixes.extend(base.into_iter().flat_map(|base| [base.join("local"), base]));
        }
        let of_prefixes = prefixes.iter().flat_map(|prefix| {
            ["site-packages", "dist-packages"].map(|packages| prefix.join("lib").join(&self.name).join(packages))
        });
        let of_variable = self.python_path.iter().filter(|directory| !directory.as_os_str().is_empty()).cloned();
        let of_wheels = of_variable.chain(of_prefixes).flat_map(|it| PLACES_IN_PACKAGES.map(|place| it.join(place)));
        let of_conda = prefix.join("conda-meta").is_dir().then(|| prefix.join("lib"));
        of_wheels.chain(of_conda).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_known_by_its_own_name_and_not_by_its_directory() {
        assert!(is_cupti("/my venv/libcupti-ae79a72e.so.12".as_ref()) && !is_cupti("/opt/libcupti/libc.so.6".as_ref()));
    }

    #[test]
    fn a_virtual_environment_sees_the_users_and_the_systems_packages_only_if_it_is_set_to() {
        let root = tempfile::tempdir().unwrap();
        let path = |path: &str| root.path().canonicalize().unwrap().join(path);
        ["usr/bin", "venv/bin"].iter().for_each(|directory| std::fs::create_dir_all(path(directory)).unwrap());
        std::fs::write(path("usr/bin/python3.10"), "").unwrap();
        std::os::unix::fs::symlink(path("usr/bin/python3.10"), path("venv/bin/python")).unwrap();
        let python = Python {
            name: "python3.10".into(),
            executable: path("venv/bin/python"),
            python_path: vec![path("extra"), PathBuf::new()],
            home: Some(path("home")),
        };
        let packages = [
            "extra",
            "venv/lib/python3.10/site-packages",
            "home/.local/lib/python3.10/site-packages",
            "usr/local/lib/python3.10/dist-packages",
        ];
        for (includes_system, seen) in [(false, &packages[..2]), (true, &packages[..])] {
            std::fs::write(path("venv/pyvenv.cfg"), format!("include-system-site-packages = {includes_system}\n"))
                .unwrap();
            let directories = python.library_directories();
            let place = |packages: &str| directories.iter().position(|it| *it == path(packages).join("torch/lib"));
            let places: Vec<_> = packages.iter().filter_map(|packages| place(packages)).collect();
            assert!(places.len() == seen.len() && places.is_sorted(), "{directories:?}");
        }
    }
}
