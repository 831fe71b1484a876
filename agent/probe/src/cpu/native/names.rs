//! Short names for libraries and functions.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};
use tegralens_common::text::cut;
use tegralens_protocol::Origin;

const MAX_NAME_BYTES: usize = 120;

/// Back-references let a short mangled name stand for gigabytes.
const MAX_DEMANGLED_BYTES: usize = 32 << 10;

const RUNTIMES: [&str; 12] = [
    "libc.so",
    "libc-",
    "libm.so",
    "libm-",
    "libpthread",
    "librt",
    "libdl",
    "ld-",
    "libstdc++",
    "libgcc_s",
    "libffi",
    "libtegralens_probe",
];

const LIBRARY_PLACES: [&str; 6] =
    ["/usr/lib", "/lib", "/usr/local/cuda", "/usr/local/nvidia", "/opt/nvidia", "/opt/ros"];
const PACKAGE_PLACES: [&str; 4] = ["/site-packages/", "/dist-packages/", "/lib-dynload/", "conda"];

pub(super) fn is_interpreter(file_name: &str) -> bool {
    let version = file_name.trim_start_matches("lib").strip_prefix("python");
    version.is_some_and(|rest| rest.is_empty() || rest.starts_with('3'))
}

/// Returns a mapping's name without its directory, and whose it is.
pub(super) fn of_library(path: &str) -> (String, Origin) {
    let name = path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("(generated code)");
    let origin = if name == "[vdso]" || is_interpreter(name) || RUNTIMES.iter().any(|it| name.starts_with(it)) {
        Origin::Runtime
    } else if !path.starts_with('/')
        || LIBRARY_PLACES.iter().any(|place| path.starts_with(place))
        || PACKAGE_PLACES.iter().any(|place| path.contains(place))
    {
        Origin::Library
    } else {
        Origin::Program
    };
    (cut(name, MAX_NAME_BYTES).to_owned(), origin)
}

/// Keeps what is written outside of brackets, and so leaves out parameters and template arguments.
#[derive(Default)]
struct OutsideBrackets {
    text: String,
    depth: usize,
    written_bytes: usize,
}

impl Write for OutsideBrackets {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for letter in text.chars() {
            let is_operator = self.text.trim_end_matches(['<', '>', '(', '-', '=', '[']).ends_with("operator");
            match letter {
                _ if is_operator && self.depth == 0 => self.text.push(letter),
                '<' | '(' | '[' => self.depth += 1,
                '>' | ')' | ']' => self.depth = self.depth.saturating_sub(1),
                _ if self.depth == 0 => self.text.push(letter),
                _ => {}
            }
        }
        self.written_bytes += text.len();
        if self.written_bytes > MAX_DEMANGLED_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Returns a symbol's name as its source has it.
pub(super) fn of_function(symbol: &str) -> String {
    // The compiler marks the parts and the copies of a function with a dot, and the linker versions with `@`.
    let plain = symbol.split(['.', '@']).next().unwrap_or(symbol);
    let demangle = || {
        let mut short = OutsideBrackets::default();
        let options = DemangleOptions::new().no_params().no_return_type();
        Symbol::new(plain).ok()?.structured_demangle(&mut short, &options).ok()?;
        Some(short.text.replace("::::", "::").trim_start_matches("::").trim_end_matches(" const").trim().to_owned())
    };
    let name = match plain.starts_with("_Z").then(demangle).flatten().filter(|name| !name.is_empty()) {
        Some(name) => without_rust_hash(&name).to_owned(),
        None => plain.to_owned(),
    };
    cut(&name, MAX_NAME_BYTES).to_owned()
}

fn without_rust_hash(name: &str) -> &str {
    let is_hash = |hash: &str| hash.len() == 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(path, _)| path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_named_without_its_parameters_templates_and_suffixes() {
        for (symbol, name) in [
            ("crunch.part.0", "crunch"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("_ZN4demo5scaleIfEEvPT_i", "demo::scale"),
            ("_ZNSt6vectorIiSaIiEE9push_backERKi.cold", "std::vector::push_back"),
            ("_ZN12_GLOBAL__N_16decodeEv", "decode"),
            ("_ZNK3app5StageclEi", "app::Stage::operator()"),
            ("_ZN3applsERSoi", "app::operator<<"),
            ("_ZN6camera4grab17h0123456789abcdefE", "camera::grab"),
            ("_ZN4cut", "_ZN4cut"),
        ] {
            assert_eq!(of_function(symbol), name);
        }
    }

    #[test]
    fn a_library_is_the_programs_own_unless_it_is_installed() {
        for (path, name, origin) in [
            ("/home/a/build/libtrack.so", "libtrack.so", Origin::Program),
            ("/usr/bin/python3.8", "python3.8", Origin::Runtime),
            ("/usr/lib/aarch64-linux-gnu/libc-2.31.so", "libc-2.31.so", Origin::Runtime),
            ("/usr/lib/aarch64-linux-gnu/tegra/libcuda.so.1.1", "libcuda.so.1.1", Origin::Library),
            ("/home/a/env/lib/python3.10/site-packages/cv2/cv2.abi3.so", "cv2.abi3.so", Origin::Library),
            ("", "(generated code)", Origin::Library),
        ] {
            assert_eq!(of_library(path), (name.to_owned(), origin));
        }
    }
}
