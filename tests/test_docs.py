"""Runs the examples in the docs, each page's in a folder of its own."""

import itertools
import re
import shlex
from pathlib import Path

import pytest

import jaxac
from jaxac import cli
from jaxac.agents import AGENTS
from jaxac.cli.options import COMMANDS
from tests.host.small import python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path):
    if page.name == "suites.md":
        pytest.importorskip("jumanji")
    with python("\n".join(blocks(page, "python")), cwd=tmp_path) as process:
        assert process.wait() == 0


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxac ")]


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_commands_run_and_write_their_files(page, tmp_path, monkeypatch):
    """In this process, so that they share compiled programs. A TOML block starts with its name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    for block in blocks(page, "toml"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
    for words in commands(page):
        assert cli.main(words) == 0, words
        for flag, value in itertools.pairwise(words):
            assert flag not in ("--out", "--gif") or Path(value).exists()


def test_ci_runs_the_readmes_test_command():
    (command,) = (block for block in blocks(ROOT / "README.md", "sh") if "pytest" in block)
    assert command in (ROOT / ".ci" / "run").read_text()


def test_every_setting_is_documented():
    text = "".join((ROOT / "docs" / p).read_text("utf-8") for p in ("agents.md", "off_policy.md"))
    settings = {name for kind in AGENTS.values() for name in kind.settings()}
    assert {name for name in settings if f"`{name}`" not in text} == set()


def test_every_flag_is_documented():
    text = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    names = {name.replace("_", "-") for command in COMMANDS.values() for name in command.options}
    assert {name for name in names if not re.search(f"`--(no-)?{name}[` ]", text)} == set()


def test_every_public_name_is_documented():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert {name for name in jaxac.__all__ if not re.search(f"`{name}[`(]", text)} == set()
