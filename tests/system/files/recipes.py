"""Runs the recipes of a page of the docs, and holds what they print to what the page shows.

A block of `sh` or `python` is run, and a block without a language is the output of the one before it.
Usage: recipes.py PAGE
"""

import re
import subprocess
import sys
from pathlib import Path

INTERPRETERS = {"sh": ["sh", "-e"], "python": [sys.executable, "-"]}

printed, compared = "", 0
for language, code in re.findall(r"^```(\w*)\n(.*?)^```$", Path(sys.argv[1]).read_text(), re.MULTILINE | re.DOTALL):
    if language:
        printed = subprocess.check_output(INTERPRETERS[language], input=code, text=True)
    else:
        assert printed.split() == code.split(), f"a recipe printed:\n{printed}"
        compared += 1
assert compared >= 3, "the page has lost a recipe"
print(f"ok {compared} recipes print what the docs show")
