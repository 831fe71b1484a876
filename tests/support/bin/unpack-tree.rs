//! For the scripts: `unpack-tree BOARD DIRECTORY` makes a `--root` of `tests/data/boards/BOARD.tree`.
#![allow(clippy::unwrap_used)]

fn main() {
    let [_, board, directory] = std::env::args().collect::<Vec<_>>().try_into().unwrap();
    tegralens_tests::unpack(&board, directory.as_ref());
}
