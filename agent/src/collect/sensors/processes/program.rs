//! The part of a command line that may leave the board: the program, and an interpreter's script or module.
//!
//! Any other argument can be a password, so this is an allow-list. A word is kept only where its place and its shape
//! both say what it is, and an option that is not listed here ends the search.

use tegralens_common::text;

/// Linux cuts a process's name to this.
const MAX_COMM_BYTES: usize = 15;

/// How to find the script among an interpreter's arguments.
struct Interpreter {
    /// The program's names without a version, so `python` stands for `python3.10` too.
    names: &'static [&'static str],
    extensions: &'static [&'static str],
    /// Options of one letter that take no value, and may be joined as in `-uB`.
    flags: &'static str,
    /// How the longer options begin that take no value, or have it in the same argument.
    option_prefixes: &'static [&'static str],
    /// Options whose value is the next argument.
    valued_options: &'static [&'static str],
}

const PYTHON: &str = "python";
const JAVA: &str = "java";

const INTERPRETERS: [Interpreter; 6] = [
    Interpreter {
        names: &[PYTHON, "pypy"],
        extensions: &["py", "pyc", "pyz"],
        flags: "bBdEiIOPqsSuvx",
        option_prefixes: &["-W", "-X"],
        valued_options: &["-W", "-X"],
    },
    Interpreter {
        names: &["sh", "bash", "dash", "zsh", "ash"],
        extensions: &["sh", "bash", "zsh"],
        flags: "aeflnuvx",
        option_prefixes: &["--login", "--norc", "--noprofile"],
        valued_options: &["-o", "-eo", "-euo"],
    },
    Interpreter {
        names: &["node", "nodejs"],
        extensions: &["js", "mjs", "cjs", "ts"],
        flags: "",
        option_prefixes: &["--max-old-space-size=", "--enable-source-maps", "--expose-gc", "--no-warnings"],
        valued_options: &["-r", "--require", "--import"],
    },
    Interpreter {
        names: &["perl", "ruby"],
        extensions: &["pl", "rb"],
        flags: "wT",
        option_prefixes: &["-I"],
        valued_options: &["-I"],
    },
    Interpreter {
        names: &["lua", "luajit", "php", "julia"],
        extensions: &["lua", "php", "jl"],
        flags: "",
        option_prefixes: &["--project"],
        valued_options: &[],
    },
    Interpreter {
        names: &[JAVA],
        extensions: &["jar", JAVA],
        flags: "",
        option_prefixes: &["-D", "-X", "-jar", "-server", "-ea"],
        valued_options: &["-cp", "-classpath", "--class-path"],
    },
];

/// What tells the process apart from others, such as `python3 serve.py`.
///
/// `executable` gives the file that it runs, unless that may not be read. `name` is its name as it is shown.
pub(super) fn identify(arguments: &[&str], executable: impl FnOnce() -> Option<String>, name: &str) -> String {
    let Some((&first, rest)) = arguments.split_first() else { return name.to_owned() };
    // Most processes are named after their first argument, which then tells nothing new and needs no check.
    let executable = if is_path(first) && file_name(first) == name { None } else { executable() };
    let program = program(first, rest.is_empty(), executable.as_deref(), name);
    // Under a title, such as `python3 serve.py --key X` in one argument, the other arguments are leftovers.
    let interpreter = interpreter(program).filter(|_| is_path(first));
    let script = interpreter.and_then(|interpreter| interpreter.script(rest, name));
    script.map_or_else(|| program.to_owned(), |script| format!("{program} {script}"))
}

/// Chooses the program's name. A process can write anything into its first argument, so that is believed only if
/// something else agrees with it.
fn program<'a>(first: &'a str, is_alone: bool, executable: Option<&'a str>, name: &'a str) -> &'a str {
    if let Some(executable) = executable {
        let agrees = is_path(first) && file_name(executable).starts_with(file_name(first));
        return if agrees { first } else { executable };
    }
    let word = text::first_word(first);
    // A title takes the place of all arguments, so a plain word with others behind it is no title.
    let is_untouched = word == first && !is_alone;
    let agrees = is_untouched || word.starts_with('/') || is_named(word, name) || interpreter(word).is_some();
    if agrees && is_path(word) { word } else { name }
}

fn interpreter(program: &str) -> Option<&'static Interpreter> {
    let name = file_name(program).trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    INTERPRETERS.iter().find(|interpreter| interpreter.names.contains(&name))
}

impl Interpreter {
    fn script(&self, arguments: &[&str], name: &str) -> Option<String> {
        let mut arguments = arguments.iter().copied();
        while let Some(argument) = arguments.next() {
            let Some(letters) = argument.strip_prefix('-') else {
                return self.is_script(argument, name).then(|| argument.to_owned());
            };
            let after_flags = letters.trim_start_matches(|letter| self.flags.contains(letter));
            if let Some(joined) = after_flags.strip_prefix('m').filter(|_| self.names.contains(&PYTHON)) {
                let module = if joined.is_empty() { arguments.next()? } else { joined };
                return is_dotted_name(module).then(|| format!("-m {module}"));
            }
            let is_flag = !letters.is_empty() && after_flags.is_empty();
            if self.valued_options.contains(&argument) {
                arguments.next();
            } else if !is_flag && !self.option_prefixes.iter().any(|prefix| argument.starts_with(prefix)) {
                return None;
            }
        }
        None
    }

    fn is_script(&self, argument: &str, name: &str) -> bool {
        let has_extension = argument.rsplit_once('.').is_some_and(|(_, it)| self.extensions.contains(&it));
        let is_class = self.names.contains(&JAVA) && argument.contains('.') && is_dotted_name(argument);
        // Linux starts a script that has a `#!` line with its path, and names the process after it.
        let is_started = ["/", "./", "../"].iter().any(|start| argument.starts_with(start)) || is_named(argument, name);
        is_path(argument) && (has_extension || is_class || is_started)
    }
}

fn is_named(path: &str, name: &str) -> bool {
    text::cut(file_name(path), MAX_COMM_BYTES) == name
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether a word is a plain path, and so holds no URL, login or assignment.
fn is_path(word: &str) -> bool {
    !file_name(word).is_empty() && !word.starts_with('-') && word.chars().all(text::is_in_path)
}

fn is_dotted_name(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Arguments are split at `|`.
    fn shown(line: &str, executable: Option<&str>, name: &str) -> String {
        identify(&line.split('|').collect::<Vec<_>>(), || executable.map(str::to_owned), name)
    }

    #[test]
    fn a_script_or_module_is_found_behind_known_options_only() {
        for (line, expected) in [
            ("./detector|--key|X", "./detector"),
            ("/usr/bin/python3.10|-u|-X|X|-WX|serve.py|X.py", "/usr/bin/python3.10 serve.py"),
            ("python|-um|vllm.entrypoints.api|--api-key|X", "python -m vllm.entrypoints.api"),
            ("python|-mhttp.server|X", "python -m http.server"),
            ("/usr/bin/python3|/opt/ros/bin/ros2|launch|X", "/usr/bin/python3 /opt/ros/bin/ros2"),
            ("python3|venv/bin/worker|X", "python3 venv/bin/worker"),
            ("python3|-c|import X|X.py", "python3"),
            ("python3|-uc|X.py", "python3"),
            ("python3|-|X.py", "python3"),
            ("python3|--unknown|X.py", "python3"),
            ("python3|https://me:X@host/a.py", "python3"),
            ("python3|X", "python3"),
            ("bash|-euo|pipefail|start.sh|X", "bash start.sh"),
            ("sh|-ec|/bin/app X|/X", "sh"),
            ("sh|-s|/X", "sh"),
            ("node|--max-old-space-size=512|server.js|X", "node server.js"),
            ("node|--eval=X|X.js", "node"),
            ("java|-Dpassword=X|-jar|app.jar|X", "java app.jar"),
            ("java|-cp|X.jar|org.robot.Main|X", "java org.robot.Main"),
            ("sudo|python3|X.py", "sudo"),
        ] {
            assert_eq!(shown(line, None, "worker"), expected);
        }
    }

    #[test]
    fn a_title_is_not_taken_for_the_program() {
        for (line, executable, expected) in [
            ("python3|a.py", Some("/usr/bin/python3.10"), "python3 a.py"),
            ("X|a.py", Some("/usr/bin/python3.10"), "/usr/bin/python3.10 a.py"),
            ("worker X|X.py", Some("/usr/bin/python3.10"), "/usr/bin/python3.10"),
            ("/opt/My App/app|X", Some("/opt/My App/app"), "/opt/My App/app"),
            ("python3 serve.py --key X", None, "python3"),
            ("/usr/sbin/nginx -g X", None, "/usr/sbin/nginx"),
            ("worker: X [idle]", None, "worker"),
            ("X worker", None, "worker"),
            ("X", None, "worker"),
            ("X:X@host|X", None, "worker"),
            ("worker-X", None, "worker"),
            ("|X", None, "worker"),
        ] {
            assert_eq!(shown(line, executable, "worker"), expected, "{line}");
        }
    }
}
