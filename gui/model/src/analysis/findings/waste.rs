//! Finds what a program could do without: autotuning, copies within one RAM, and a stack that no kernel needs.

use tegralens_common::kernel_names::Class;
use tegralens_common::text::{grouped, length};
use tegralens_protocol::metric;

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::wording::{listed, percent, size, time};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::units::{MIB, SECOND_NS};
use crate::index::GpuWork;
use crate::store::activity::Category;
use crate::store::loops::TimeSlice;

pub(crate) const TUNING_KERNELS: FindingKind =
    FindingKind { name: "tuning_kernels", title: "Autotuning", severity: Severity::Hint, subject: Subject::Kernels };
pub(crate) const AVOIDABLE_COPIES: FindingKind = FindingKind {
    name: "avoidable_copies",
    title: "Avoidable copies",
    severity: Severity::Hint,
    subject: Subject::Kernels,
};
pub(crate) const STACK_RESERVATION: FindingKind = FindingKind {
    name: "stack_reservation",
    title: "Stack reservation",
    severity: Severity::Hint,
    subject: Subject::Kernels,
};

/// A smaller saving is not worth a change to the program.
const LEAST_TUNING_NS: u64 = 5_000_000;
const LEAST_COPY_PERCENT: f64 = 3.0;
const LEAST_STACK_BYTES: f64 = 32.0 * MIB;
const LEAST_STACK_SHARE_OF_RAM: f64 = 1.0 / 400.0;

pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut found = Vec::new();
    for find in [tuning, copies, stack] {
        found.extend(evidence.programs.iter().filter_map(|program| find(evidence, program)));
    }
    found
}

fn tuning(evidence: &Evidence, program: &TracedProgram) -> Option<Finding> {
    let on_gpu = || evidence.names.iter().filter(|name| name.program == program.index && name.category.is_on_gpu());
    let mut names: Vec<_> =
        on_gpu().filter(|name| name.label.class() == Class::Tuning && name.work.count > 0).collect();
    names.sort_by_key(|name| std::cmp::Reverse(name.work.total_ns));
    let mut work = GpuWork::default();
    names.iter().for_each(|name| work.add(name.work));
    let owner = names.first()?.label.meaning.filter(|_| work.total_ns >= LEAST_TUNING_NS)?.owner;
    let (start_ns, end_ns) = (names.iter().map(|it| it.span_ns.0).min()?, names.iter().map(|it| it.span_ns.1).max()?);
    let share = percent(work.total_ns as f64, on_gpu().map(|name| name.work.total_ns as f64).sum());
    let summary = format!(
        "{} was autotuning in {owner} over {}: {}{} kernels that only check and time trials took {}, or {share:.0}% of its GPU time.",
        program.label,
        length(end_ns - start_ns),
        if names.iter().any(|name| name.is_estimate) { "about " } else { "" },
        grouped(work.count),
        time(work.total_ns.min(i64::MAX as u64) as i64)
    );
    let advice = match owner {
        "TensorRT" => {
            "Build the engine once and load it from a file, or keep a timing cache. Leave this span out of measurements."
        }
        _ => {
            "Keep compiled programs between runs (JAX_COMPILATION_CACHE_DIR), and keep input shapes fixed. Leave this span out of measurements."
        }
    };
    let heaviest = names
        .iter()
        .take(3)
        .map(|name| format!("{} × {}", grouped(name.work.count), tegralens_common::text::printable(&name.label.short)));
    let finding = Finding::new(TUNING_KERNELS, start_ns..=end_ns, summary, advice)
        .headed(format!("{} spent {share:.0}% of its GPU time on autotuning", program.label))
        .about(program.pid, &program.name)
        .with_fact("Kernels", listed(heaviest))
        .with_fact("Caveat", "the trials themselves have ordinary names, and come on top".to_owned())
        .with_figure("kernels_count", work.count as f64)
        .with_figure("total_ns", work.total_ns as f64);
    Some(finding)
}

/// Finds copies that go on throughout the run. Weights that are loaded once cost little.
fn copies(evidence: &Evidence, program: &TracedProgram) -> Option<Finding> {
    let working = || program.loop_detector.slices().iter().filter(|slice| slice.kernels > 0 && evidence.shares_ram());
    let copy_percent = |slice: &TimeSlice| percent(slice.copies.total_ns as f64, slice.busy_ns as f64);
    let copying: Vec<_> = working().filter(|slice| copy_percent(slice) >= LEAST_COPY_PERCENT).collect();
    let mut all = TimeSlice { start_ns: copying.first()?.start_ns, ..TimeSlice::default() };
    copying.iter().for_each(|slice| all.join(slice));
    if copying.len() * 2 < working().count() || copying.len() < 3 || all.end_ns - all.start_ns < 2 * SECOND_NS {
        return None;
    }
    let summary = format!(
        "{} spent {} in {} copies between host and device, {:.0}% of its GPU time, though both sides share one RAM on this board.",
        program.label,
        time(all.copies.total_ns.min(i64::MAX as u64) as i64),
        grouped(all.copies.count),
        copy_percent(&all)
    );
    let advice = "Allocate inputs and outputs with cudaHostAlloc(cudaHostAllocMapped) or cudaMallocManaged, and give kernels that pointer; in OpenCL, map a buffer that has CL_MEM_ALLOC_HOST_PTR. Measure it: before Xavier, mapped memory is not cached.";
    let crosses = |name: &str| ["HtoD", "DtoH", "HtoA", "AtoH"].iter().any(|direction| name.contains(direction));
    let names = evidence
        .names
        .iter()
        .filter(|it| it.program == program.index && it.category == Category::Transfer && crosses(&it.label.full));
    let names =
        names.map(|name| format!("{} in {} × {}", size(name.bytes as f64), grouped(name.work.count), name.label.full));
    let finding = Finding::new(AVOIDABLE_COPIES, all.start_ns..=all.end_ns, summary, advice)
        .headed(format!("{} spends {:.0}% of its GPU time on copies within one RAM", program.label, copy_percent(&all)))
        .about(program.pid, &program.name)
        .with_fact("Copies", listed(names))
        .with_figure("total_ns", all.copies.total_ns as f64)
        .with_figure("gpu_time_percent", copy_percent(&all));
    Some(finding)
}

fn stack(evidence: &Evidence, program: &TracedProgram) -> Option<Finding> {
    let ram_bytes = evidence.min_mean_max(metric::MEMORY_TOTAL, &evidence.span_ns).filter(|_| evidence.shares_ram());
    let least_bytes =
        ram_bytes.map_or(LEAST_STACK_BYTES, |[.., total]| LEAST_STACK_BYTES.min(total * LEAST_STACK_SHARE_OF_RAM));
    let stack = program.stacks.iter().max_by_key(|stack| stack.savable_bytes)?;
    let (savable_bytes, advised) =
        (stack.savable_bytes.filter(|&it| it as f64 >= least_bytes)? as f64, stack.advised_limit_bytes?);
    let need = match stack.most_local_bytes? {
        0 => "no traced kernel uses any".to_owned(),
        bytes => format!("its traced kernels need at most {bytes} B"),
    };
    let summary = format!(
        "{} reserves {} for a stack of {} B a thread, while {need}: a limit of {advised} B would free {}.",
        program.label,
        size(stack.reserved_bytes? as f64),
        stack.limit_bytes?,
        size(savable_bytes)
    );
    let advice = format!(
        "Call cudaDeviceSetLimit(cudaLimitStackSize, {advised}) at the start. The driver raises it again for a kernel that needs more, but one that recurses or calls through pointers can overflow and fault."
    );
    let finding = Finding::new(STACK_RESERVATION, program.busy.span_ns()?, summary, advice)
        .headed(format!("{} could free {} with a smaller GPU stack", program.label, size(savable_bytes)))
        .about(program.pid, &program.name)
        .with_fact("Deepest kernel", stack.deepest_totals.map(|totals| evidence.short_name(totals as u32)))
        .with_figure("savable_bytes", savable_bytes);
    Some(finding)
}
