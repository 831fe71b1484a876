//! C++ names as c++filt writes them.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Back-references let a short mangled name stand for gigabytes, so the result needs a limit.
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
        // Only mangled names are parsed, or a kernel called `f` would be read as the type `float`.
        name.starts_with("_Z").then_some(())?;
        let symbol = Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(RECURSION_LIMIT)).ok()?;
        let written = |options: DemangleOptions| {
            let mut text = Bounded(String::new());
            symbol.structured_demangle(&mut text, &options.recursion_limit(RECURSION_LIMIT)).ok()?;
            Some(with_literal_suffixes(&text.0))
        };
        let text = written(DemangleOptions::new())?;
        // c++filt gives no return type to the function that a lambda lies in, which a `Z` begins. A kernel's own stays.
        match text.starts_with("void ") && name[2..].contains('Z') {
            true => Some(format!("void {}", written(DemangleOptions::new().no_return_type())?)),
            false => Some(text),
        }
    };
    demangle().unwrap_or_else(|| name.to_owned())
}

/// cpp_demangle writes `(unsigned long)2` where c++filt, and so torch.profiler and nvprof, write `2ul`.
fn with_literal_suffixes(mut rest: &str) -> String {
    const SUFFIXES: [(&str, &str); 5] = [
        ("(unsigned int)", "u"),
        ("(long)", "l"),
        ("(unsigned long)", "ul"),
        ("(long long)", "ll"),
        ("(unsigned long long)", "ull"),
    ];

    let mut text = String::with_capacity(rest.len());
    while let Some(open) = rest.find('(') {
        text.push_str(&rest[..open]);
        rest = &rest[open..];
        let literal = SUFFIXES.iter().find_map(|(cast, suffix)| {
            let number = rest.strip_prefix(cast)?;
            let digits = number.strip_prefix('-').unwrap_or(number);
            let after = digits.trim_start_matches(|letter: char| letter.is_ascii_digit());
            (after.len() < digits.len()).then(|| (&number[..number.len() - after.len()], *suffix, after))
        });
        let (number, suffix, after) = literal.unwrap_or(("(", "", &rest[1..]));
        text.extend([number, suffix]);
        rest = after;
    }
    text + rest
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
    fn literals_are_written_as_cxxfilt_writes_them() {
        assert_eq!(
            demangled("_Z1kILm2ELj3ELln4ELx5ELy6ELs7ELi8EEvm"),
            "void k<2ul, 3u, -4l, 5ll, 6ull, (short)7, 8>(unsigned long)"
        );
    }

    #[test]
    fn the_function_around_a_lambda_has_no_return_type() {
        assert_eq!(demangled("_Z1kIZ1fIiEvT_EUlvE_Evi"), "void k<f<int>(int)::{lambda()#1}>(int)");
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
