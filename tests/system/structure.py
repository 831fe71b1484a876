#!/usr/bin/env python3
"""Checks the layout that docs/architecture.md describes. Usage: structure.py [REPOSITORY]

Within each folder of Rust source, the files and subfolders must not import each other in a cycle, and those of a folder
in ORDER may import only earlier ones. Tests are left out, since they may use any part. No folder may hold more than
MAX_FILES source files.
"""

import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

MAX_FILES = 20
CRATES = ["protocol", "protocol/common", "protocol/link", "agent", "agent/probe", "gui", "gui/client", "gui/model"]
ORDER = {
    "agent/probe/src": ["base", "send", "collect", "cuda", "nvtx", "opencl", "cpu", "entry"],
    "agent/src": ["host", "history", "collect", "serve", "cli"],
    "gui/model/src": ["index", "clock", "import", "store", "analysis", "edit", "output"],
    "gui/src": ["commands", "terminal", "window", "cli"],
    "gui/src/window": ["settings", "drawing", "scene", "timeline", "inspector", "tables", "dialogs", "views", "app"],
}


def module_of(file: Path, source: Path) -> Module:
    parts = file.relative_to(source).with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts


def code_of(file: Path) -> str:
    """Returns a file's code without its comments and its tests."""
    before_tests = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", file.read_text())[0]
    return re.sub(r"//.*", "", before_tests)


def paths_in(code: str) -> Iterator[list[str]]:
    """Yields each path in the code, with one level of braces multiplied out."""
    for prefix, last in re.findall(r"(?<![\w:])((?:\w+::)+)(\{[^;]*?\}|\w+)", code):
        for name in re.findall(r"(?:^|[{,])\s*(\w+)", last):
            yield [*prefix.split("::")[:-1], name]


def resolve(path: list[str], origin: Module, modules: set[Module]) -> Module | None:
    """Returns a path from the crate's root, or None for one of another crate."""
    if path[0] == "crate":
        return tuple(path[1:])
    if path[0] not in ("self", "super") and (*origin, path[0]) not in modules:
        return None
    names = [name for name in path if name not in ("self", "super")]
    return (*origin[: len(origin) - path.count("super")], *names)


def imports_between_siblings(source: Path) -> dict[Module, set[tuple[str, str]]]:
    """Returns, for each folder of a crate, which of its entries import which."""
    files = {module_of(file, source): file for file in source.rglob("*.rs") if file.name != "main.rs"}
    files = {module: file for module, file in files.items() if not any("tests" in part for part in module)}
    modules = set(files)

    # An item that a folder exports again counts as the file that defines it.
    exported: dict[Module, Module] = {}
    for module, file in files.items():
        for statement in re.findall(r"^(?:pub(?:\(\w+\))? )?use [^;]*;", code_of(file), re.MULTILINE):
            for path in paths_in(statement):
                if target := resolve(path, module, modules):
                    exported[(*module, path[-1])] = target

    imports: dict[Module, set[tuple[str, str]]] = defaultdict(set)
    for module, file in files.items():
        for path in paths_in(code_of(file)):
            target = resolve(path, module, modules) or ()
            length = next((length for length in range(len(target), 0, -1) if target[:length] in modules), 0)
            target = exported.get(target[: length + 1], target)
            for depth, (own, other) in enumerate(zip(module, target)):
                if own != other:
                    if target[: depth + 1] in modules:
                        imports[module[:depth]].add((own, other))
                    break
    return imports


def cycles_in(imports: set[tuple[str, str]]) -> set[frozenset[str]]:
    """Returns each group of entries that can all reach each other."""
    reaches = set(imports)
    while longer := {(start, end) for start, middle in reaches for step, end in imports if step == middle} - reaches:
        reaches |= longer
    in_cycles = {start for start, end in reaches if start == end}
    return {frozenset(other for other in in_cycles if {(one, other), (other, one)} <= reaches) for one in in_cycles}


def problems_in(repository: Path) -> Iterator[str]:
    for source in (Path(crate, "src") for crate in CRATES):
        for module, imports in sorted(imports_between_siblings(repository / source).items()):
            folder = source.joinpath(*module)
            for cycle in cycles_in(imports):
                yield f"{folder}: these import each other: {', '.join(sorted(cycle))}"
            order = ORDER.get(str(folder), [])
            for own, other in sorted(imports):
                if own in order and other in order[order.index(own) :]:
                    yield f"{folder}: {own} imports {other}, which comes after it"

    listed = subprocess.check_output(["git", "ls-files", "*.rs", "*.py", "*.sh", "*.c"], cwd=repository, text=True)
    for folder, count in sorted(Counter(Path(file).parent for file in listed.splitlines()).items()):
        if count > MAX_FILES:
            yield f"{folder}: {count} source files. Group them into subfolders"


if __name__ == "__main__":
    problems = list(problems_in(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[2]))
    print("\n".join(problems) or "ok: no cycles, and no folder too large")
    sys.exit(bool(problems))
