//! A short name from a demangled one.

use crate::text::cut;

const MAX_BYTES: usize = 48;

/// The names of ggml's tensor types, by their numbers. Those that are empty are no longer in use.
const GGML_TYPES: &str = "F32,F16,Q4_0,Q4_1,,,Q5_0,Q5_1,Q8_0,Q8_1,Q2_K,Q3_K,Q4_K,Q5_K,Q6_K,Q8_K,IQ2_XXS,IQ2_XS,IQ3_XXS,IQ1_S,\
                          IQ4_NL,IQ3_S,IQ2_S,IQ4_XS,I8,I16,I32,I64,F64,IQ1_M,BF16,,,,TQ1_0,TQ2_0,,,,MXFP4";

/// A function's name without its return type and its parameters.
pub(super) struct Parts<'a> {
    /// The name with its namespaces, and without template arguments.
    pub(super) path: String,
    /// The first template arguments, and all that follows them.
    arguments: &'a str,
    whole: &'a str,
}

impl<'a> Parts<'a> {
    pub(super) fn of(whole: &'a str) -> Self {
        let (mut path, mut arguments, mut depth) = (String::new(), "", 0_usize);
        for (at, letter) in whole.strip_suffix(" const").unwrap_or(whole).char_indices() {
            match letter {
                '<' | '(' | '{' => {
                    if letter == '<' && depth == 0 && arguments.is_empty() {
                        arguments = &whole[at + 1..];
                    }
                    if letter == '(' && depth == 0 && path.ends_with("operator") {
                        path.push_str("()");
                    }
                    depth += 1;
                }
                '>' | ')' | '}' => depth = depth.saturating_sub(1),
                _ if depth == 0 => path.push(letter),
                _ => {}
            }
        }
        Self { path: path.trim_start_matches("void ").trim().to_owned(), arguments, whole }
    }

    /// The name without its namespaces.
    pub(super) fn base(&self) -> &str {
        self.path.rsplit("::").next().unwrap_or_default()
    }

    /// `owner` is the library that the kernel comes from, if that is known.
    pub(super) fn short(&self, owner: Option<&str>) -> String {
        let base = self.base();
        let generic = ["elementwise", "reduce"].into_iter().find(|stem| base.ends_with(&format!("{stem}_kernel")));
        match (generic.zip(self.operation()), base) {
            (Some((stem, operation)), _) => abridged(&format!("{stem} {operation}")),
            // The names of CUTLASS's entry points say nothing, but their template argument names the kernel.
            (_, "Kernel" | "Kernel2" | "device_kernel") if self.path.contains("cutlass") => {
                let argument = self.arguments.split(['<', '>', ',']).next().unwrap_or_default();
                abridged(argument.rsplit("::").next().filter(|name| !name.is_empty()).unwrap_or(base))
            }
            (_, "") => abridged(self.whole),
            // These two make each quantisation, operation and layout a kernel of its own, from one template.
            _ if matches!(owner, Some("ggml" | "TensorRT")) && !self.arguments.is_empty() => {
                let name = format!("{base}<{}>", self.plain_arguments().join(", "));
                if name.len() <= MAX_BYTES { name } else { format!("{}… {}", cut(&name, MAX_BYTES), tag(&name)) }
            }
            _ => abridged(base),
        }
    }

    /// Returns the template arguments without their casts, namespaces and parameters, and ggml's types by name.
    fn plain_arguments(&self) -> Vec<String> {
        let mut depth = 0_i32;
        let is_separator = |letter| {
            depth += i32::from(matches!(letter, '<' | '(')) - i32::from(matches!(letter, '>' | ')'));
            depth == 0 && letter == ',' || depth < 0
        };
        let ends: Vec<_> = self.arguments.match_indices(is_separator).collect();
        let last = ends.iter().position(|(_, separator)| *separator == ">").map_or(ends.len(), |index| index + 1);
        let mut start = 0;
        let plain = |&(end, _): &(usize, &str)| {
            let argument = self.arguments[std::mem::replace(&mut start, end + 1)..end].trim();
            let ggml_type =
                argument.strip_prefix("(ggml_type)").and_then(|number| GGML_TYPES.split(',').nth(number.parse().ok()?));
            ggml_type.filter(|name| !name.is_empty()).map_or_else(|| plain_words(argument), str::to_owned)
        };
        ends[..last].iter().map(plain).collect()
    }

    /// PyTorch runs hundreds of operations through a few kernels, and names the operation in their arguments.
    fn operation(&self) -> Option<&str> {
        const WRAPPERS: [&str; 7] = [
            "gpu_kernel_impl",
            "BinaryFunctor",
            "AUnaryFunctor",
            "BUnaryFunctor",
            "ReduceOp",
            "func_wrapper_t",
            "binary_internal",
        ];

        let arguments = self.path.starts_with("at::native").then_some(self.arguments)?;
        let mut words = arguments.split("at::native::").skip(1).filter_map(|rest| {
            let rest = rest.trim_start_matches("(anonymous namespace)::").trim_start_matches("binary_internal::");
            rest.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next()
        });
        let word = words.find(|word| !word.is_empty() && !WRAPPERS.iter().any(|wrapper| word.starts_with(wrapper)))?;
        let word = ["CUDAFunctor_", "CUDAFunctorOnSelf_", "launch_"]
            .iter()
            .fold(word, |word, start| word.trim_start_matches(start));
        Some(["_cuda", "_impl", "_kernel"].iter().fold(word, |word, end| word.trim_end_matches(end)))
    }
}

/// Returns the words that say what a template argument is. `&(op_add(float, float))` gives `add`.
fn plain_words(argument: &str) -> String {
    let function = argument.strip_prefix('&').map(|rest| rest.trim_start_matches('(').trim_start_matches("void "));
    let text = function.map_or(argument, |function| function.split('(').next().unwrap_or(function));
    // A cast stands in brackets, and a namespace before two colons.
    let uncast = text.split('(').map(|part| part.split_once(')').map_or(part, |(_, value)| value));
    let words = uncast.flat_map(|part| part.split(['<', '>', ',', ' '])).filter_map(|word| word.rsplit("::").next());
    let words =
        words.map(|word| word.trim_start_matches("op_").trim_start_matches('_')).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// Returns four hexadecimal digits that stand for all of a name, so that names which were cut alike still differ.
fn tag(name: &str) -> String {
    // This is FNV-1a, which gives the same digits in every release and on every machine.
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("#{:04x}", (hash >> 16) ^ (hash & 0xffff))
}

/// Shortens a generated name. Such names begin with what the kernel does, and have its tile's size further on.
fn abridged(name: &str) -> String {
    const LEADING_WORDS: usize = 5;
    const MAX_START_BYTES: usize = 44;

    let name =
        Some(name).filter(|name| name.len() <= MAX_BYTES).or(name.strip_suffix("_execute_kernel_trt")).unwrap_or(name);
    if name.len() <= MAX_BYTES {
        return name.to_owned();
    }
    let start_bytes = name.match_indices('_').nth(LEADING_WORDS - 1).map_or(name.len(), |(at, _)| at);
    let start = cut(name, start_bytes.min(MAX_START_BYTES));
    let words = name[start.len()..].split('_').map(|word| word.trim_start_matches("tilesize"));
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let mut tiles = words.filter(|word| word.len() <= 12 && word.contains('x') && word.split('x').all(is_number));
    let tile = tiles.next().map_or_else(|| "…".to_owned(), |tile| format!(" {tile}"));
    format!("{start}{tile} {}", tag(name))
}
