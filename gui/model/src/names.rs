//! The names under which GPU work is shown.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Back-references let a short mangled name stand for gigabytes.
const MAX_DEMANGLED_BYTES: usize = 32 << 10;

/// CUTLASS's templates nest deeper than cpp_demangle allows by default.
const RECURSION_LIMIT: u32 = 256;

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The C++ name behind a mangled one. Any other name stays as it is.
pub fn demangled(name: &str) -> String {
    let demangle = || {
        // Else a kernel called `f` would be read as the type `float`.
        name.starts_with("_Z").then_some(())?;
        let symbol = Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(RECURSION_LIMIT)).ok()?;
        let mut text = Bounded(String::new());
        symbol.structured_demangle(&mut text, &DemangleOptions::new().recursion_limit(RECURSION_LIMIT)).ok()?;
        Some(text.0)
    };
    demangle().unwrap_or_else(|| name.to_owned())
}

/// The start of a name that tells most in a narrow place.
pub fn without_return_type(name: &str) -> &str {
    name.strip_prefix("void ").unwrap_or(name)
}

/// As nvprof calls it.
pub(crate) const MEMSET: &str = "[CUDA memset]";

/// As nvprof calls it.
pub(crate) fn copy(direction: u8) -> String {
    const DIRECTIONS: [&str; 10] = [" HtoD", " DtoH", " HtoA", " AtoH", " AtoA", " AtoD", " DtoA", " DtoD", " HtoH", " PtoP"];
    format!("[CUDA memcpy{}]", DIRECTIONS.get(usize::from(direction).wrapping_sub(1)).unwrap_or(&""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        assert_eq!(demangled("_ZN4demo5scaleIfEEvPT_i"), "void demo::scale<float>(float*, int)");
        for name in ["f", "sm90_xmma_gemm", "_Z", "_ZN4cut", ""] {
            assert_eq!(demangled(name), name);
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_level_stays_mangled() {
        let levels: String = ('1'..='9').chain('A'..='Z').map(|id| format!("S0_IS{id}_S{id}_E")).collect();
        let name = format!("_Z1f1a1bIS_S_E{levels}");
        assert_eq!(demangled(&name), name);
    }

    #[test]
    fn a_deeply_nested_name_does_not_overflow_the_stack() {
        let name = format!("_Z1f{}i{}", "1aI".repeat(4000), "E".repeat(4000));
        assert_eq!(demangled(&name), name);
    }
}
