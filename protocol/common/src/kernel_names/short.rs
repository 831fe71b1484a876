//! A short name from a demangled one.

use crate::text::cut;

const MAX_BYTES: usize = 48;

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

    pub(super) fn short(&self) -> String {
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
            _ => abridged(base),
        }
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

/// Shortens a generated name. Such names begin with what the kernel does, and have its tile's size further on.
fn abridged(name: &str) -> String {
    const LEADING_WORDS: usize = 5;

    if name.len() <= MAX_BYTES {
        return name.to_owned();
    }
    let start_bytes = name.match_indices('_').nth(LEADING_WORDS - 1).map_or(name.len(), |(at, _)| at);
    let start = cut(name, start_bytes.min(MAX_BYTES));
    let words = name[start.len()..].split('_').map(|word| word.trim_start_matches("tilesize"));
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let mut tiles = words.filter(|word| word.len() <= 12 && word.contains('x') && word.split('x').all(is_number));
    tiles.next().map_or_else(|| format!("{start}…"), |tile| format!("{start} {tile}"))
}
