//! Finds the GPU in a Tegra's sysfs by what exists, never by the release.

use crate::collect::sensors::board;
use crate::host::files::Files;

/// How the GPU's platform device is named, from Nano (`57000000.gpu`) to Orin.
const DEVICE_SUFFIXES: [&str; 4] = [".gpu", ".gp10b", ".gv11b", ".ga10b"];

const THOR_DEVFREQ: &str = "sys/class/devfreq/gpu-gpc-0";

#[derive(Debug, PartialEq, Eq)]
pub(in crate::collect::sensors) enum Gpu {
    /// Nano to Orin: the directory of nvgpu's device.
    Nvgpu(String),
    /// Thor runs on the desktop driver, which has a clock in sysfs and the rest in NVML.
    Thor,
    /// A Tegra whose GPU driver has not loaded yet, or is unknown.
    OtherTegra,
    /// If there is a GPU, it has memory of its own.
    NoTegra,
}

fn gpus_in(files: &Files, directory: &str) -> Vec<String> {
    files.paths_in(directory, |name| DEVICE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
}

impl Gpu {
    pub(in crate::collect::sensors) fn find(files: &Files) -> Self {
        let links = ["sys/devices/gpu.0", "sys/devices/platform/gpu.0"].map(String::from);
        let parents = ["sys/devices/platform/bus@0", "sys/devices/platform", "sys/devices", "sys/bus/platform/devices"];
        let through_devfreq = std::iter::once_with(|| gpus_in(files, "sys/class/devfreq")).flatten();
        let mut devices = links
            .into_iter()
            .chain(parents.into_iter().flat_map(|parent| gpus_in(files, parent)))
            .chain(through_devfreq.map(|node| node + "/device"));
        if let Some(device) = devices.find(|device| files.exists(&format!("{device}/load"))) {
            return Self::Nvgpu(device);
        }
        let compatible = board::compatible(files);
        if files.exists(THOR_DEVFREQ) || compatible.iter().any(|name| name == "tegra264") {
            Self::Thor
        } else if compatible.iter().any(|name| name.starts_with("tegra")) || files.exists("etc/nv_tegra_release") {
            Self::OtherTegra
        } else {
            Self::NoTegra
        }
    }

    /// The file with its clock in hertz, which may appear only at the GPU's first use.
    pub(super) fn clock(&self, files: &Files) -> Option<String> {
        let own_nodes = match self {
            Self::Nvgpu(device) => files.paths_in(&format!("{device}/devfreq"), |_| true),
            _ => vec![THOR_DEVFREQ.to_owned()],
        };
        let nodes = own_nodes.into_iter().chain(std::iter::once_with(|| gpus_in(files, "sys/class/devfreq")).flatten());
        nodes.map(|node| node + "/cur_freq").find(|clock| files.exists(clock))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::files::tree;

    #[test]
    fn each_generation_is_found_without_its_links_and_no_engine_is_taken_for_the_gpu() {
        for device in [
            "57000000.gpu",
            "17000000.gp10b",
            "platform/17000000.gv11b",
            "platform/17000000.ga10b",
            "platform/bus@0/17000000.gpu",
        ] {
            let device = format!("sys/devices/{device}");
            let (load, clock) = (format!("{device}/load"), format!("{device}/devfreq/any/cur_freq"));
            let engines = ["sys/devices/platform/15340000.vic/load", "sys/class/devfreq/15340000.vic/cur_freq"];
            let (_directory, files) = tree(&[&load, &clock, engines[0], engines[1]].map(|path| (path, "0")));
            let gpu = Gpu::find(&files);
            assert_eq!((gpu.clock(&files), gpu), (Some(clock), Gpu::Nvgpu(device)));
        }
    }

    #[test]
    fn thor_has_a_clock_and_no_load() {
        let clock = "sys/class/devfreq/gpu-gpc-0/cur_freq";
        let (_directory, files) = tree(&[(clock, "0"), ("sys/class/devfreq/gpu-nvd-0/cur_freq", "0")]);
        let gpu = Gpu::find(&files);
        assert_eq!((gpu.clock(&files).as_deref(), gpu), (Some(clock), Gpu::Thor));
    }
}
