//! Unpacks the board trees in `tests/boards`, whose first lines give the format.

use std::path::Path;

pub(crate) fn unpack(tree: &str, root: &Path) {
    for entry in tree.split("\n== ").skip(1) {
        let (head, content) = entry.split_once('\n').unwrap_or((entry, ""));
        let (path, target) = head.split_once(" -> ").map_or((head, None), |(path, target)| (path, Some(target)));
        let path = root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        match target {
            Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
            None => std::fs::write(path, content.trim_end().replace("\\0", "\0") + "\n").unwrap(),
        }
    }
}
