import re
from pathlib import Path

import pytest

from hybnb.reporting.options import read_template, report_names

ROOT = Path(__file__).parents[1]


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
