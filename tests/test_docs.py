"""Runs the examples in the docs, each page's in a fresh process."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from jaxac.agents import AGENTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page):
    subprocess.run([sys.executable, "-c", "\n".join(blocks(page, "python"))], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    "line", [b.strip() for page in PAGES for b in blocks(page, "sh") if b.startswith("jaxac ")]
)
def test_commands_run(line):
    subprocess.run([sys.executable, "-m", *line.split()], cwd=ROOT, check=True)


def test_ci_runs_the_readmes_test_command():
    (command,) = (block for block in blocks(ROOT / "README.md", "sh") if "pytest" in block)
    assert command in (ROOT / ".ci" / "run").read_text()


def test_every_setting_is_documented():
    text = "".join((ROOT / "docs" / p).read_text("utf-8") for p in ("agents.md", "off_policy.md"))
    settings = {name for kind in AGENTS.values() for name in kind.settings()}
    assert {name for name in settings if f"`{name}`" not in text} == set()
