//! Parses one event of a Chrome trace.

use std::borrow::Cow;
use std::hash::BuildHasher;

use serde::Deserialize;
use serde_json::value::RawValue;

/// The keys that are read. Their types vary between releases, so most are kept as they are written.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Written<'a> {
    #[serde(borrow)]
    ph: Cow<'a, str>,
    #[serde(borrow)]
    cat: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    pid: Option<&'a RawValue>,
    tid: Option<&'a RawValue>,
    ts: Option<&'a RawValue>,
    dur: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
}

/// The arguments of the GPU's work, of calls and of names.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments {
    pub(super) device: Option<i64>,
    pub(super) context: i64,
    pub(super) stream: Option<i64>,
    pub(super) correlation: i64,
    #[serde(rename = "graph id")]
    pub(super) graph: i64,
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    #[serde(rename = "registers per thread")]
    pub(super) registers: u16,
    #[serde(rename = "shared memory")]
    pub(super) shared_bytes: Option<u32>,
    pub(super) bytes: Option<u64>,
    pub(super) name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Category {
    Kernel,
    Copy,
    Memset,
    Call,
    /// A range that the program has named.
    Annotation,
    /// A range that PyTorch puts around a module, an optimiser's step and the like.
    OwnRange,
    Operator,
    /// Any other call of Python, which `with_stack` records.
    PythonCall,
    Allocation,
    ProcessName,
    ThreadName,
}

pub(super) struct Event<'a> {
    pub(super) category: Category,
    pub(super) name: Cow<'a, str>,
    pub(super) pid: u32,
    pub(super) tid: u32,
    /// Its start and its end, if both can be read.
    pub(super) times_ns: Option<(i64, i64)>,
    pub(super) arguments: Option<Box<Arguments>>,
}

/// The event is not valid JSON, or not of the form that PyTorch writes.
pub(super) struct Damaged;

/// Returns an event, or `None` for one that says nothing of use.
pub(super) fn parse(bytes: &[u8]) -> Result<Option<Event<'_>>, Damaged> {
    str::from_utf8(bytes).ok().and_then(|text| parse_valid(text).ok()).map_or_else(|| parse_mended(bytes), Ok)
}

/// PyTorch writes a bandwidth without a duration as `inf`, and names without checking that they are UTF-8.
#[cold]
fn parse_mended(bytes: &[u8]) -> Result<Option<Event<'static>>, Damaged> {
    let mut text = String::from_utf8_lossy(bytes).replace(char::is_control, " ");
    for word in ["inf", "-inf", "nan", "-nan", "Infinity", "-Infinity", "NaN"] {
        text = text.replace(&format!("\": {word}"), "\": null").replace(&format!("\":{word}"), "\": null");
    }
    let event = parse_valid(&text).map_err(|_| Damaged)?;
    Ok(event.map(|event| Event { name: event.name.into_owned().into(), ..event }))
}

fn parse_valid(text: &str) -> serde_json::Result<Option<Event<'_>>> {
    let Written { ph, cat, name, pid, tid, ts, dur, args } = serde_json::from_str(text)?;
    let Some(category) = category(&ph, &cat, &name) else { return Ok(None) };
    let has_arguments = !matches!(
        category,
        Category::Annotation | Category::OwnRange | Category::Operator | Category::PythonCall | Category::Allocation
    );
    let arguments = args.filter(|_| has_arguments).map(|args| serde_json::from_str(args.get())).transpose()?;
    let times_ns = || {
        let start_ns = nanoseconds(ts?.get())?;
        Some((start_ns, start_ns.checked_add(nanoseconds(dur?.get())?)?))
    };
    Ok(Some(Event { category, times_ns: times_ns(), name, pid: id(pid), tid: id(tid), arguments }))
}

fn category(phase: &str, category: &str, name: &str) -> Option<Category> {
    const OWN_RANGES: [&str; 8] = [
        "Optimizer.",
        "enumerate(DataLoader)",
        "DistributedDataParallel.",
        "FullyShardedDataParallel.",
        "FSDP::",
        "nccl:",
        "gloo:",
        "Torch-Compiled Region",
    ];

    let annotation = || match OWN_RANGES.iter().any(|start| name.starts_with(start)) {
        true => Category::OwnRange,
        false => Category::Annotation,
    };
    Some(match (phase, category) {
        ("X", "kernel" | "Kernel") => Category::Kernel,
        ("X", "gpu_memcpy" | "Memcpy") => Category::Copy,
        ("X", "gpu_memset" | "Memset") => Category::Memset,
        ("X", "cuda_runtime" | "cuda_driver" | "Runtime") => Category::Call,
        ("X", "user_annotation") => annotation(),
        // Older releases give a program's ranges the category of operators.
        ("X", "cpu_op") if name.starts_with("ProfilerStep#") => Category::Annotation,
        ("X", "Operator") if !name.contains("::") && !name.contains("Backward") => annotation(),
        ("X", "cpu_op" | "Operator") => Category::Operator,
        ("X", "python_function") if name.starts_with("nn.Module: ") => Category::OwnRange,
        ("X", "python_function") => Category::PythonCall,
        ("i", _) if name == "[memory]" => Category::Allocation,
        ("M", _) if name == "process_name" => Category::ProcessName,
        ("M", _) if name == "thread_name" => Category::ThreadName,
        _ => return None,
    })
}

/// Turns microseconds into nanoseconds. A float has too few digits for a Unix time, so the digits are taken as they are.
fn nanoseconds(microseconds: &str) -> Option<i64> {
    let text = microseconds.trim_matches('"');
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if text.starts_with('-') || text.contains(['e', 'E']) {
        return text.parse::<f64>().ok().filter(|it| it.abs() < 9e15).map(|it| (it * 1000.0).round() as i64);
    }
    let mut digits = fraction.chars().chain(std::iter::repeat('0')).take(4);
    let tenths_ns = digits.try_fold(0, |number, digit| Some(10 * number + i64::from(digit.to_digit(10)?)))?;
    whole.parse::<i64>().ok()?.checked_mul(1000)?.checked_add((tenths_ns + 5) / 10)
}

/// Returns a pid or a thread's id. Old traces have them as text, such as `"25772"` and `"stream 7"`.
fn id(written: Option<&RawValue>) -> u32 {
    let text = written.map_or("0", |it| it.get().trim_matches('"'));
    let number = text.strip_prefix("stream ").unwrap_or(text).parse::<i128>();
    number.map_or_else(|_| foldhash::fast::FixedState::default().hash_one(text) as u32, |number| number as u32)
}
