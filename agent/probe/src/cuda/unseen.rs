//! GPU work that CUPTI does not record. It is named in the programs that show a sign of it.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use super::release::Release;
use crate::base::worker_thread;

/// The signs that were seen, as bits. Relaxed ordering is enough, as this guards no other memory.
static FEATURES_SEEN: AtomicU8 = AtomicU8::new(0);

/// The size of the modules that were looked at. Relaxed ordering is enough here too.
static MODULE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// With every module shown to the probe, ResNet-50 in PyTorch took about 40 MiB more than under a bare CUPTI.
const MAX_MODULE_BYTES: usize = 4 << 20;

/// A camera pipeline has some hundreds of descriptors. A server with far more is not searched to its end.
const MAX_DESCRIPTORS: usize = 1024;

/// Something that a program has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UntracedFeature {
    /// It has loaded kernels that launch kernels.
    DynamicParallelism,
    ConditionalNodes,
    /// It has built a graph that kernels can launch.
    DeviceGraph,
    /// It shares buffers with EGL, OpenGL, Vulkan or NvSciBuf.
    SharedBuffers,
    /// It has opened the deep learning accelerator.
    Dla,
}

pub(crate) fn note(feature: UntracedFeature) {
    FEATURES_SEEN.fetch_or(1 << feature as u8, Ordering::Relaxed);
}

fn was_seen(feature: UntracedFeature) -> bool {
    FEATURES_SEEN.load(Ordering::Relaxed) & 1 << feature as u8 != 0
}

/// Sentences for the user, in a mode that records kernels. `began_late` says that the program had run for a while
/// without such a mode.
pub(crate) fn notes(release: Release, began_late: bool) -> Vec<&'static str> {
    // The GPUs of JetPack 4 but Xavier's give records of child kernels.
    let children = match release.has_memory_records() {
        true => "Its kernels launch kernels (dynamic parallelism), which CUPTI does not show.",
        false => "Its kernels launch kernels (dynamic parallelism), which CUPTI does not show on Xavier.",
    };
    let notes = [
        (was_seen(UntracedFeature::DynamicParallelism), children),
        (
            began_late && !release.traces_earlier_graphs(),
            "Kernels were switched on late, and this CUPTI misses the graphs that were built before. To see those, \
             start the program with --trace kernels.",
        ),
        (
            was_seen(UntracedFeature::ConditionalNodes) && !release.traces_conditional_nodes(),
            "Its graphs have conditional nodes, whose kernels CUPTI shows only from 12.8 on.",
        ),
        (
            was_seen(UntracedFeature::ConditionalNodes) && release.traces_conditional_nodes() && began_late,
            "Kernels were switched on late, so a loop within a graph that was built before shows only one of its \
             rounds. To see all, start the program with --trace kernels.",
        ),
        (
            was_seen(UntracedFeature::DeviceGraph),
            "It has a graph that kernels can launch. CUPTI does not show those launches.",
        ),
        (
            was_seen(UntracedFeature::SharedBuffers),
            "It shares buffers with graphics, cameras or codecs. Only CUDA's work on them is shown.",
        ),
        (
            was_seen(UntracedFeature::Dla),
            "It has opened the DLA. Layers that run there are no kernels, and are not shown.",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}

/// TensorRT always loads the DLA's libraries, so only an open device tells that it is used.
pub(crate) fn look_for_dla() {
    let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().take(MAX_DESCRIPTORS);
    let mut files = descriptors.filter_map(|descriptor| std::fs::read_link(descriptor.path()).ok());
    let is_dla = |path: &str| path.starts_with("/dev/nvhost-") && path.contains("nvdla");
    if files.any(|file| file.to_str().is_some_and(is_dla)) {
        note(UntracedFeature::Dla);
    }
}

/// Whether CUPTI should still show the probe each module that is loaded.
pub(crate) fn wants_modules() -> bool {
    MODULE_BYTES.load(Ordering::Relaxed) < MAX_MODULE_BYTES
}

/// Looks at a module of GPU code, which is an ELF file. The linker keeps the device runtime's launch function, such as
/// `__cudaCDP2LaunchDeviceV2`, only where a kernel calls it.
pub(crate) fn look_at_module(module: &[u8]) {
    const LAUNCH: &[u8] = b"LaunchDevice";

    let is_launch = |name: &[u8]| {
        let is_runtimes = name.starts_with(b"__cuda") || name.starts_with(b"cuda");
        is_runtimes && name.windows(LAUNCH.len()).any(|part| part == LAUNCH)
    };
    if symbol_names(module).is_some_and(|names| names.split(|&byte| byte == 0).any(is_launch)) {
        note(UntracedFeature::DynamicParallelism);
    }
    MODULE_BYTES.fetch_add(module.len(), Ordering::Relaxed);
    if !wants_modules() {
        worker_thread::wake();
    }
}

/// The names of the symbols in a 64-bit, little-endian ELF file, each ended by a zero.
fn symbol_names(elf: &[u8]) -> Option<&[u8]> {
    const SECTION_HEADER_BYTES: usize = 64;
    const SYMBOL_TABLE: usize = 2;

    let number = |bytes: &[u8], offset: usize, length: usize| {
        Some(bytes.get(offset..offset + length)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    elf.starts_with(b"\x7fELF\x02\x01").then_some(())?;
    let (headers_offset, count) = (number(elf, 40, 8)?, number(elf, 60, 2)?);
    let headers = || Some(elf.get(headers_offset..)?.chunks_exact(SECTION_HEADER_BYTES).take(count));
    let symbols = headers()?.find(|header| number(header, 4, 4) == Some(SYMBOL_TABLE))?;
    let names = headers()?.nth(number(symbols, 40, 4)?)?;
    elf.get(number(names, 24, 8)?..)?.get(..number(names, 32, 8)?)
}
