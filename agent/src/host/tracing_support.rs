//! Whether a program that is started from here can be traced. Nothing is loaded: a libcupti can crash whoever tries.

use std::path::{Path, PathBuf};

use rustix::thread::CapabilitySet;
use tegralens_common::cpu_rights::{CpuRights, Filter};
use tegralens_common::cupti_discovery;

/// Where nvgpu has its trace of context switches: in each release, and from L4T 35 on.
pub(crate) const SWITCH_TRACES: [&str; 2] = ["dev/nvhost-ctxsw-gpu", "dev/nvgpu/igpu0/ctxsw"];

/// What the probe will find.
pub(crate) struct TracingSupport {
    /// Whether this is a Tegra on which this user may not trace.
    pub(crate) lacks_privilege: bool,
    /// The libcupti for a program that brings none, or why there is none and the fix.
    pub(crate) library: Result<PathBuf, String>,
    /// If an OpenCL driver is installed: its loader, or why that will not load the probe and the fix.
    pub(crate) opencl_loader: Option<Result<PathBuf, String>>,
    /// What the sampling of threads may use, or `None` if this kernel has no perf events.
    pub(crate) cpu_rights: Option<CpuRights>,
    pub(crate) filter: Filter,
    /// Whether the GPU's driver can trace its context switches.
    pub(crate) has_switch_trace: bool,
}

impl TracingSupport {
    /// Checks with this process's user and environment.
    pub(crate) fn check(root: &Path) -> Self {
        let lacks_privilege = cupti_discovery::lacks_privilege(root, rustix::process::geteuid().is_root());
        let filter = Filter::own();
        Self {
            lacks_privilege,
            library: Self::library(),
            opencl_loader: opencl_loader(root),
            cpu_rights: cpu_rights(filter),
            filter,
            has_switch_trace: SWITCH_TRACES.iter().any(|path| root.join(path).exists()),
        }
    }

    pub(crate) fn library() -> Result<PathBuf, String> {
        let candidates = cupti_discovery::library_candidates(Vec::new(), None);
        candidates.iter().find_map(|candidate| locate(candidate).into_iter().next()).ok_or_else(|| {
            let named = candidates.first().filter(|_| candidates.len() == 1);
            cupti_discovery::not_found(named.map(|path| format!("there is no {}", path.display())))
        })
    }

    /// The cause and the fix, if privilege is lacking.
    pub(crate) fn privilege_problem(&self) -> Option<&'static str> {
        self.lacks_privilege.then_some(cupti_discovery::NEEDS_ROOT)
    }
}

fn cpu_rights(filter: Filter) -> Option<CpuRights> {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()?;
    let wanted = CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN;
    let is_capable = rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.intersects(wanted));
    Some(match filter {
        Filter::Absent | Filter::OfContainer if is_capable => CpuRights::All,
        Filter::Absent => CpuRights::at_paranoid_level(level),
        // Docker's filter lets perf events through only with those capabilities.
        Filter::OfContainer | Filter::Unknown => CpuRights::ProcOnly,
    })
}

fn opencl_loader(root: &Path) -> Option<Result<PathBuf, String>> {
    const VARIABLE: &[u8] = b"OPENCL_LAYERS";

    let is_named = ["OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"].into_iter().any(|name| std::env::var_os(name).is_some());
    let is_listed = std::fs::read_dir(root.join("etc/OpenCL/vendors")).is_ok_and(|mut all| all.next().is_some());
    let loaders = (is_named || is_listed).then(|| locate("libOpenCL.so.1".as_ref()))?;
    let takes_layers =
        |path: &&PathBuf| std::fs::read(path).is_ok_and(|bytes| bytes.windows(VARIABLE.len()).any(|it| it == VARIABLE));
    let first = loaders.first()?;
    let fix = match loaders.iter().find(takes_layers) {
        Some(loader) if loader == first => return Some(Ok(loader.clone())),
        Some(other) => format!("Start such a program with LD_PRELOAD={}", other.display()),
        None => "Install ocl-icd 2.3 or later".to_owned(),
    };
    let first = first.display();
    Some(Err(format!("the OpenCL loader {first} has no layer support, so a program that uses it is not traced. {fix}")))
}

/// The places where the dynamic loader would find `library`, in order.
fn locate(library: &Path) -> Vec<PathBuf> {
    if library.components().count() > 1 {
        return Vec::from_iter(library.is_file().then(|| library.to_owned()));
    }
    let [preloaded, directories] = ["LD_PRELOAD", "LD_LIBRARY_PATH"].map(|it| std::env::var_os(it).unwrap_or_default());
    let on_path = std::env::split_paths(&directories).map(|directory| directory.join(library));
    let cache = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cache = String::from_utf8_lossy(&cache);
    let cached = cache.split('\0').filter_map(|entry| Some(PathBuf::from(&entry[entry.find('/')?..])));
    let all = std::env::split_paths(&preloaded).chain(on_path).chain(cached);
    all.filter(|path| path.ends_with(library) && path.is_file()).collect()
}
