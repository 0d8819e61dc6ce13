"""The README's commands and snippets run as they stand, and the manual's links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from launch import launcher, python, run

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
EXPECTED = {
    "mpiexec -n 2 acoll run examples/cg.py": "checksum",
    "mpiexec -n 2 acoll run --profile examples/cg.py": "acoll profile of 2 ranks",
    "acoll info": "mapped",
}


@pytest.mark.parametrize("line", [line for kind, text in BLOCKS if kind == "sh" for line in text.splitlines()])
def test_a_command_of_the_readme(line):
    start, _, arguments = line.partition("acoll ")
    prefix = launcher(int(start.split()[-1])) if start else []
    done = run([*prefix, sys.executable, "-m", "acoll", *shlex.split(arguments)], cwd=ROOT)
    assert done.returncode == 0 and EXPECTED[line] in done.stdout


def test_the_snippet_of_the_readme():
    (snippet,) = (text for kind, text in BLOCKS if kind == "python")
    python(2, f"{snippet}assert list(received) == 2 * [4 * MPI.COMM_WORLD.rank + k for k in range(4)]")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_its_page_and_heading():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken
