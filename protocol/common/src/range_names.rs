//! What the names of NVTX ranges mean: which of their numbers count frames, and which ranges are layers.
//!
//! A name is that of the wire: the range's message, after its domain and a colon if it has one.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use crate::text::without_numbers;

/// The domain of TensorRT's layers, and that of the steps within a layer that Myelin has compiled.
pub const TENSORRT: &str = "TensorRT:";
/// See [`TENSORRT`].
pub const MYELIN: &str = "myelin-exec:";

/// The domain of the ranges that PyTorch's own profiler makes around operators, modules and optimisers. ATen's operators
/// are known by their names, and go without it.
pub const PYTORCH: &str = "PyTorch:";

/// A number after one of these words counts runs. After another word it tells layers apart, as in `conv1`.
const COUNTING_WORDS: [&str; 18] = [
    "frame",
    "batch",
    "iter",
    "iteration",
    "step",
    "ProfilerStep",
    "epoch",
    "request",
    "req",
    "token",
    "image",
    "sample",
    "tick",
    "round",
    "chunk",
    "clip",
    "inference",
    "num",
];

/// These count only before an equals sign, as Isaac ROS and MLC write them.
const COUNTING_KEYS: [&str; 8] = ["t", "ts", "pts", "time", "stamp", "id", "seq", "len"];

/// What `emit_nvtx` puts after the operator's name. The first two bring a number.
const PYTORCH_SUFFIXES: [&str; 4] = [", seq = ", ", op_id = ", ", sizes = ", ", input_op_ids = "];

/// A name without what changes from one range to the next.
#[derive(Debug, PartialEq, Eq)]
pub struct Folded<'a> {
    /// The name, with `#` for each such number.
    pub name: Cow<'a, str>,
    /// The first such number, if it fits.
    pub number: Option<u64>,
}

/// Whether a range is one that a library keeps for its own bookkeeping or around each of its calls, and so is no layer.
pub fn is_internal(name: &str) -> bool {
    let message = name.strip_prefix("CCCL:").unwrap_or(name);
    name.strip_prefix(MYELIN).is_some_and(|step| step.starts_with("myelin"))
        || name.starts_with("GXF:entity state update")
        || message.starts_with("cub::")
        || message.starts_with("thrust::")
}

/// Whether a name is one that a model gives its layer, so that no number in it counts anything.
pub fn is_of_model(name: &str) -> bool {
    name.starts_with(TENSORRT) || name.starts_with(MYELIN)
}

/// Returns where each run of digits lies.
fn numbers(name: &str) -> impl Iterator<Item = Range<usize>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let start = from + name.as_bytes()[from..].iter().position(u8::is_ascii_digit)?;
        from = start + name.as_bytes()[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        Some(start..from)
    })
}

/// Whether the number between two parts of a name counts runs.
fn is_counter(before: &str, after: &str) -> bool {
    let stem = before.trim_end_matches([' ', '_', '-', '=', '#', ':', '(', '[']);
    let (head, word) = stem.split_at(stem.trim_end_matches(|it: char| it.is_ascii_alphabetic()).len());
    let is_one_of = |words: &[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    let separator = &before[stem.len()..];
    // `image2`, `/image_0/raw` and `publish(image_1, …)` name a camera, and `step_1x1` a layer.
    let is_argument = head.ends_with('(') && !separator.contains('=');
    let stands_alone = !separator.is_empty()
        && !is_argument
        && !head.ends_with(['/', '.'])
        && !after.starts_with(|it: char| it.is_ascii_alphabetic() || it == '/');
    stands_alone && is_one_of(&COUNTING_WORDS)
        || separator.contains('=') && is_one_of(&COUNTING_KEYS)
        || before.ends_with("_DECODING[R")
}

/// Folds the numbers that are known to change, as those of DeepStream, Isaac ROS and PyTorch's `emit_nvtx` do.
pub fn fold(name: &str) -> Folded<'_> {
    let mut folded = Folded { name: name.into(), number: None };
    if is_of_model(name) {
        return folded;
    }
    let first_suffix = name.contains(" = ").then(|| PYTORCH_SUFFIXES.iter().find_map(|it| Some((name.find(it)?, it))));
    if let Some((at, suffix)) = first_suffix.flatten() {
        let has_number = PYTORCH_SUFFIXES[..2].contains(suffix);
        let digits = numbers(&name[at..]).next().filter(|_| has_number);
        return Folded { name: name[..at].into(), number: digits.and_then(|digits| name[at..][digits].parse().ok()) };
    }
    let (mut text, mut copied) = (String::new(), 0);
    for digits in numbers(name) {
        let before = &name[..digits.start];
        // The fraction of a time stamp goes with its seconds.
        let is_fraction = copied > 0 && &name[copied..digits.start] == ".";
        if is_fraction {
            copied = digits.end;
        } else if is_counter(before, &name[digits.end..]) {
            folded.number = folded.number.or(name[digits.clone()].parse().ok());
            text.extend([before[copied..].trim_end_matches('#'), "#"]);
            copied = digits.end;
        }
    }
    if copied > 0 {
        folded.name = (text + &name[copied..]).into();
    }
    folded
}

/// Finds the numbers that count runs in names that [`fold`] does not know. Names that differ only in their numbers are a
/// family, and one with more members than a model has layers of a kind is folded from then on.
#[derive(Debug, Default)]
pub struct Families {
    /// The hashes of each family's members by the family's hash, or `None` once it is folded.
    members: BTreeMap<u64, Option<BTreeSet<u64>>>,
    remembered: usize,
}

impl Families {
    /// The most members that a family keeps apart.
    pub const MAX_MEMBERS: usize = 512;

    /// With this many names and families, which take some 500 KiB, all new names lose their numbers.
    const MAX_REMEMBERED: usize = 1 << 14;

    /// Returns an empty set of families.
    pub const fn new() -> Self {
        Self { members: BTreeMap::new(), remembered: 0 }
    }

    /// Folds a name as [`fold`] does, and further if its family has grown too large.
    pub fn fold<'a>(&mut self, name: &'a str) -> Folded<'a> {
        let known = fold(name);
        let Some(digits) = numbers(&known.name).last().filter(|_| !is_of_model(name)) else { return known };
        let family = without_numbers(&known.name);
        let [family_hash, hash] =
            [&*family, &known.name].map(|it| BuildHasherDefault::<DefaultHasher>::new().hash_one(it));
        let has_room = self.remembered < Self::MAX_REMEMBERED;
        if has_room && !self.members.contains_key(&family_hash) {
            self.members.insert(family_hash, Some(BTreeSet::new()));
            self.remembered += 1;
        }
        if let Some(entry) = self.members.get_mut(&family_hash)
            && let Some(members) = entry
        {
            if members.contains(&hash) {
                return known;
            }
            if has_room && members.len() < Self::MAX_MEMBERS {
                members.insert(hash);
                self.remembered += 1;
                return known;
            }
            self.remembered -= members.len();
            *entry = None;
        }
        Folded { number: known.number.or(known.name[digits].parse().ok()), name: family.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Name, folded name and number.
    const CASES: &str = "\
        GstNvInfer: UID=1:buffer_process batch_num=17 | GstNvInfer: UID=1:buffer_process batch_num=# | 17
        nvdsosd0_(Frame=123) | nvdsosd0_(Frame=#) | 123
        dewarper1_(Frame=5)_Scale | dewarper1_(Frame=#)_Scale | 5
        [cam2] NitrosPublisher::publish(/image_0/raw, t=1767225600020000000) | [cam2] NitrosPublisher::publish(/image_0/raw, t=#) | 1767225600020000000
        [cam2] NitrosPublisher::publish(image_1, t=17.25) | [cam2] NitrosPublisher::publish(image_1, t=#) | 17
        aten::conv2d, seq = 12, op_id = 345, sizes = [[1, 3, 224, 224]] | aten::conv2d | 12
        aten::relu_, op_id = 9 | aten::relu_ | 9
        aten::add, sizes = [[4], [4]] | aten::add | -
        Batch-7 Forward | Batch-# Forward | 7
        VANILLA_DECODING[R31,2] | VANILLA_DECODING[R#,2] | 31
        BatchPrefill num_seq=1 total_len=40 | BatchPrefill num_seq=# total_len=# | 1
        epoch 2 step #40 | epoch # step # | 2
        frame_99999999999999999999999 | frame_# | -
        BatchDecode num_seqs=4 | BatchDecode num_seqs=4 | -
        Conv.12(Conv_12) | Conv.12(Conv_12) | -
        layer1 | layer1 | -
        stage 2 | stage 2 | -
        upsample_2 | upsample_2 | -
        TensorRT:Step_3 + batch_4 | TensorRT:Step_3 + batch_4 | -
        größe 3 é | größe 3 é | -";

    #[test]
    fn numbers_that_count_are_folded_and_those_of_layers_stay() {
        for case in CASES.lines().map(str::trim) {
            let name = case.split(" | ").next().unwrap();
            let folded = fold(name);
            let number = folded.number.map_or("-".into(), |number| number.to_string());
            assert_eq!(format!("{name} | {} | {number}", folded.name), case);
        }
    }

    #[test]
    fn a_family_is_folded_once_it_outgrows_a_model_and_memory_stays_bounded() {
        let mut families = Families::new();
        for pass in 0..3 {
            assert!((0..200).all(|block| families.fold(&format!("block{block}")).number.is_none()), "{pass}");
        }
        let folded: Vec<_> = (0..1000).map(|index| families.fold(&format!("img{index}")).name.into_owned()).collect();
        assert_eq!([&folded[511], &folded[512], &folded[999]], ["img511", "img#", "img#"]);
        assert_eq!(families.fold("img3"), Folded { name: "img#".into(), number: Some(3) });
        assert!((0..1000).all(|index| families.fold(&format!("TensorRT:Conv_{index}")).number.is_none()));

        (0..20_000).for_each(|index| drop(families.fold(&format!("{}1", char::from_u32(0x4e00 + index).unwrap()))));
        assert!(families.members.len() <= Families::MAX_REMEMBERED);
        assert_eq!(families.fold("block7").name, "block7");
    }
}
