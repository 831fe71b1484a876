//! Where a Tegra's sysfs keeps the GPU's load and clock. Found by what exists, never by release.

use std::path::{Path, PathBuf};

use super::files;

/// How the GPU's platform device is named, from Nano (`57000000.gpu`) to Orin.
const DEVICE_SUFFIXES: [&str; 4] = [".gpu", ".gp10b", ".gv11b", ".ga10b"];

/// Thor's GPU runs on the desktop driver, which has this clock but no load file.
const THOR_DEVFREQ: &str = "sys/class/devfreq/gpu-gpc-0";

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct TegraGpu {
    /// In per mille. It exists where the driver is nvgpu.
    pub(super) load: Option<PathBuf>,
    /// In hertz. It may appear only at the GPU's first use.
    pub(super) clock: Option<PathBuf>,
    pub(super) is_thor: bool,
}

pub(super) fn find(root: &Path) -> TegraGpu {
    let gpus_in = |directory: &str| {
        let entries = files::entries(&root.join(directory)).into_iter();
        entries.filter(|(name, _)| DEVICE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))).map(|(_, path)| path)
    };
    let links = ["sys/devices/gpu.0", "sys/devices/platform/gpu.0"].into_iter().map(|link| root.join(link));
    let parents = ["sys/devices/platform/bus@0", "sys/devices/platform", "sys/devices", "sys/bus/platform/devices"];
    let through_devfreq =
        std::iter::once_with(|| gpus_in("sys/class/devfreq")).flatten().map(|node| node.join("device"));
    let device = links
        .chain(parents.into_iter().flat_map(gpus_in))
        .chain(through_devfreq)
        .find(|device| device.join("load").exists());

    let thor = root.join(THOR_DEVFREQ);
    let is_thor = thor.exists();
    let own_nodes = device.iter().flat_map(|device| files::entries(&device.join("devfreq"))).map(|(_, node)| node);
    let nodes = own_nodes.chain([thor]).chain(std::iter::once_with(|| gpus_in("sys/class/devfreq")).flatten());
    let clock = nodes.map(|node| node.join("cur_freq")).find(|clock| clock.exists());
    TegraGpu { load: device.map(|device| device.join("load")), clock, is_thor }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(paths: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for path in paths.iter().map(|path| root.path().join(path)) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "0").unwrap();
        }
        root
    }

    #[test]
    fn each_generation_is_found_without_its_links_and_no_engine_is_taken_for_the_gpu() {
        for device in [
            "57000000.gpu",
            "17000000.gp10b",
            "platform/17000000.gv11b",
            "platform/17000000.ga10b",
            "platform/bus@0/17000000.gpu",
        ] {
            let (load, clock) =
                (format!("sys/devices/{device}/load"), format!("sys/devices/{device}/devfreq/any/cur_freq"));
            let root = tree(&[
                &load,
                &clock,
                "sys/devices/platform/15340000.vic/load",
                "sys/class/devfreq/15340000.vic/cur_freq",
            ]);
            let expected =
                TegraGpu { load: Some(root.path().join(load)), clock: Some(root.path().join(clock)), is_thor: false };
            assert_eq!(find(root.path()), expected);
        }
    }

    #[test]
    fn thor_has_a_clock_and_no_load() {
        let clock = "sys/class/devfreq/gpu-gpc-0/cur_freq";
        let root = tree(&[clock, "sys/class/devfreq/gpu-nvd-0/cur_freq"]);
        assert_eq!(find(root.path()), TegraGpu { load: None, clock: Some(root.path().join(clock)), is_thor: true });
    }
}
