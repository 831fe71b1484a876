"""Holds the report on each recording that record.py has made against the right answer beside it. It needs no GPU.

Usage: grade.py BINARIES FOLDER OUTPUT, where FOLDER is `loops` or `requests`
"""

import json
import runpy
import subprocess
import sys
from pathlib import Path


def main(binaries: str, folder: str, output: str) -> None:
    mistakes = runpy.run_path(str(Path(__file__).parent / folder / "mistakes.py"))["mistakes"]
    answers = [path for path in sorted(Path(output).glob("*.json")) if path.stat().st_size]
    right_count = 0
    for answer in answers:
        command = [Path(binaries, "tegralens"), "report", "--json", answer.with_suffix(".mcap")]
        found = list(mistakes(json.loads(subprocess.check_output(command)), json.loads(answer.read_text())))
        print(f"{answer.stem}: {'; '.join(found) or 'right'}")
        right_count += not found
    print(f"{right_count} of {len(answers)} are right")
    sys.exit(right_count < len(answers))


main(*sys.argv[1:])
