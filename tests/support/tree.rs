//! The board trees in `tests/data/boards`: one text file for each, with what should be read from it.
//!
//! | A line | Means |
//! | --- | --- |
//! | `# …` | a comment, before the first entry |
//! | `? NAME VALUE` | what `status` should give, before the first entry; `#` starts the working |
//! | `== DIR/` | the directory of the entries that follow |
//! | `== PATH: TEXT` | a file of one line; `\0` is a NUL byte |
//! | `== PATH -> TARGET` | a link; a target that ends in `/` gets the link's own name |
//! | `== PATH` | a file of the lines up to the next entry |
//!
//! In names and paths, `{a,b}` and `{0..3}` stand for each of their choices.

use std::path::{Path, PathBuf};

use crate::asset;

fn text_of(board: &str) -> String {
    std::fs::read_to_string(asset(&format!("data/boards/{board}.tree"))).unwrap()
}

/// The names of all trees.
pub fn boards() -> Vec<String> {
    let files = std::fs::read_dir(asset("data/boards")).unwrap();
    files.map(|file| file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned()).collect()
}

/// Each name, and the value as it is written.
pub fn expectations(board: &str) -> Vec<(String, String)> {
    let mut expectations = Vec::new();
    for line in text_of(board).lines().filter_map(|line| line.strip_prefix("? ")) {
        let (names, value) = line.split(" # ").next().unwrap().split_once(' ').unwrap();
        expectations.extend(choices(names).into_iter().map(|name| (name, value.trim().to_owned())));
    }
    expectations
}

fn choices(pattern: &str) -> Vec<String> {
    let Some((before, (inside, after))) =
        pattern.split_once('{').map(|(before, rest)| (before, rest.split_once('}').unwrap()))
    else {
        return vec![pattern.to_owned()];
    };
    let parts: Vec<String> = match inside.split_once("..") {
        Some((first, last)) => {
            (first.parse::<u32>().unwrap()..=last.parse().unwrap()).map(|number| number.to_string()).collect()
        }
        None => inside.split(',').map(String::from).collect(),
    };
    parts.iter().flat_map(|part| choices(&format!("{before}{part}{after}"))).collect()
}

/// Writes its files under `root`.
pub fn unpack(board: &str, root: &Path) {
    lay_over(&text_of(board), root);
}

/// Writes the files of a tree's text under `root`, beside those that are there.
pub fn lay_over(tree: &str, root: &Path) {
    let mut directory = "";
    for entry in tree.split("\n== ").skip(1) {
        let (head, lines) = entry.split_once('\n').unwrap_or((entry, ""));
        if head.ends_with('/') && !head.contains(' ') {
            directory = head.trim_start_matches('/');
            continue;
        }
        let (head, content) = head.split_once(": ").unwrap_or((head, lines));
        let (pattern, target) = head.split_once(" -> ").map_or((head, None), |(path, target)| (path, Some(target)));
        let paths: Vec<PathBuf> =
            choices(&format!("{directory}{pattern}")).iter().map(|path| root.join(path)).collect();
        for path in paths {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            let content = content.trim_end().replace("\\0", "\0");
            match target {
                Some(target) if target.ends_with('/') => {
                    std::os::unix::fs::symlink(Path::new(target).join(path.file_name().unwrap()), &path).unwrap();
                }
                Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
                None if content.is_empty() || content.ends_with('\0') => std::fs::write(path, content).unwrap(),
                None => std::fs::write(path, content + "\n").unwrap(),
            }
        }
    }
}
