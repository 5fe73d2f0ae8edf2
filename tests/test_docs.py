import json
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import hybnb

from hybnb.reporting.options import read_template, report_names
from hybnb.reporting.report_inputs import SIMULATORS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SYNOPSES = {
    "hybnb REPORT [--option VALUE ...] --out DIR",
    "hybnb sweep REPORT --grid NAME=A,B,C [--option VALUE ...] --out DIR",
    "hybnb demo [--out DIR]",  # run by test_end_to_end.py
}
NEEDS_THE_NETWORK = re.compile(r"--dataset |--genome (hg|mm)\d+\b|--scheduler ")


def commands_in(text):
    """The hybnb and papermill commands in indented and fenced blocks, without a prompt or a comment."""
    text = text.replace("\\\n", " ")
    fenced = "".join(re.findall(r"^```.*?\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    lines = [*re.findall(r"^(?: {4}|\t)(.*)", text, re.MULTILINE), *fenced.splitlines()]
    found = (re.match(r"\s*(?:\$ )?((?:hybnb|papermill) .*?)(?: #.*)?$", line) for line in lines)
    return [" ".join(match[1].split()) for match in found if match]


DOCUMENTED = {command for page in PAGES for command in commands_in(page.read_text(encoding="utf-8"))}
OFFLINE = sorted(command for command in DOCUMENTED - SYNOPSES if not NEEDS_THE_NETWORK.search(command))


def on_the_examples(command):
    words = shlex.split(command)
    return words + ["--size", "0.01"] * (words[1] == "benchmark")


def test_commands_are_found_however_they_are_set_out():
    page = "hybnb is prose.\n\n    hybnb audit \\\n      --out a  # why\n\n```sh\n$ papermill a b\nhybnb.align()\n```\n"
    assert commands_in(page) == ["hybnb audit --out a", "papermill a b"]


def test_the_manual_shows_every_study_and_keeps_its_synopses():
    assert {*SIMULATORS, "sweep", "init"} <= {command.split()[1] for command in OFFLINE}
    assert SYNOPSES <= DOCUMENTED


@pytest.mark.parametrize("command", OFFLINE)
def test_a_documented_command_needs_only_the_examples(command):
    """The quick check, for the commands whose run is slow."""
    words = on_the_examples(command)
    if words[0] == "papermill":
        assert (ROOT / words[1]).is_file()
        name = Path(words[1]).stem
    else:
        name = words[2] if words[1] == "sweep" else words[1]
    if name in ("init", "demo"):
        return
    options = read_template(name).options.values()
    takes_files = {word for option in options if "Path" in option.kind for word in (option.flag, option.name)}
    given = {flag: value for flag, value in pairwise(words[2:]) if flag in takes_files}
    assert [path for path in given.values() if not (path.startswith("data/") and (ROOT / path).exists())] == []


@pytest.mark.parametrize(
    "command", [pytest.param(command, marks=[pytest.mark.slow] * (" init " not in command)) for command in OFFLINE]
)
def test_a_documented_command_runs(command, tmp_path):
    for folder in ("data", "nbs/reports"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    program, *arguments = on_the_examples(command)
    if program == "hybnb":
        run = hybnb(*arguments, cwd=tmp_path)
    else:
        run = subprocess.run([sys.executable, "-m", program, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    if arguments[0] == "init":
        assert (tmp_path / arguments[1] / "audit.ipynb").is_file()
    else:
        out = tmp_path / next((value for flag, value in pairwise(arguments) if flag in ("--out", "out")), "out")
        assert json.loads((out / "metrics.json").read_bytes())["files"]
        assert (out / "report.html").is_file() == (program == "hybnb")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(code, {})
    assert capsys.readouterr().out


def test_the_manual_names_only_options_that_exist():
    flags = {option.flag for name in report_names() for option in read_template(name).options.values()}
    text = "".join((ROOT / page).read_text(encoding="utf-8") for page in ["README.md", "docs/commands.md"])
    assert set(re.findall(r"--[a-z][A-Za-z0-9-]+", text)) - flags <= {
        "--help",
        "--option",
        "--grid",
        "--sets",
        "--jobs",
        "--scheduler",
    }
