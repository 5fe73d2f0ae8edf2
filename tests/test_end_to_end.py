import hashlib
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import HYBNB, hybnb
from papermill import inspect_notebook

from hybnb import CrossHybModel, InputError, example, read_table, write_table
from hybnb.reporting.cli import main
from hybnb.reporting.options import read_template, report_names
from hybnb.reporting.report import Report
from hybnb.reporting.results import fingerprints, staged

EXAMPLE = example("crosshyb_pairs.tsv.gz")


def figures(folder):
    return json.loads((folder / "metrics.json").read_text())["figures"]


@pytest.mark.slow
def test_the_demo_finds_what_was_planted(tmp_path):
    run = hybnb("demo", "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    assert "Neural network" in run.stderr and "Warning" not in run.stderr
    found, page = figures(tmp_path), (tmp_path / "report.html").read_text(encoding="utf-8")
    assert found["failed_targets"] == ["gene_17"]
    assert found["selected"]["tree"] == found["selected"]["ann"] == ["target_gc", "longest_match"]
    assert 0.85 <= found["coverage"] <= 0.95
    assert "(simulated data)</h1>" in page and "one hidden size" in page and "4,095 subsets" in page
    assert figures(tmp_path / "ppbe")["stepwise"][:2] == ["ppbe", "pmfe"]
    verdicts = read_table(tmp_path / "audit/probes.tsv").groupby(
        lambda row: row < figures(tmp_path / "design")["probes"]
    )
    assert verdicts["verdict"].agg(set).to_dict()[True] == {"pass"} and figures(tmp_path / "audit")["fail"] > 20
    assert figures(tmp_path / "correct")["signals_mostly_borrowed"] > 10
    assert page.count("<img") == 9 and not re.search(r"<script|<link|src=\"http", page)


def test_a_messy_table_with_awkward_names(tmp_path, family):
    table = family[:70].drop(columns=["simulated", "intensity_2", "intensity_3", "target_id", "probe_id"])
    table.insert(0, "id", ["<script>x</script>", "007", "=1+1", "$x_$", *(f"p{k}" for k in range(66))])
    table.loc[:3, "intensity_1"] = [np.nan, 0, -2, np.nan]
    write_table(table.assign(group=np.arange(70) // 5), path := tmp_path / 'my "pairs" {1}.tsv')
    run = hybnb("crosshyb", "--pairs", path, "--hidden-sizes", "2", "--threads", "1", "--out", "007", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    out = tmp_path / "007"
    predictions, record = read_table(out / "predictions.tsv"), json.loads((out / "metrics.json").read_text())
    assert predictions["id"].tolist() == read_table(out / "features.tsv")["id"].tolist() == table["id"].tolist()
    assert predictions["left_out"][:3].tolist() == ["missing", "", ""]
    assert [figures(out)[f"{kind}_readings"] for kind in ("missing", "zero", "negative")] == [2, 1, 1]
    error = ((predictions["tree"] - predictions["observed"]) ** 2).mean()
    assert figures(out)["models"]["tree"]["cv_error"] == pytest.approx(error)
    assert predictions.groupby(np.arange(70) // 5)["fold"].nunique().max() == 1
    assert record["inputs"]["pairs"]["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert sorted(record["files"]) == sorted(file.name for file in out.iterdir())
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page and "simulated" not in page.lower()
    assert np.isfinite(CrossHybModel.load(out / "model.hybnb").predict(table)).all()


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "audit")) for name in report_names()],
)
def test_plain_papermill_runs_a_report_as_it_stands(tmp_path, name):
    options = ["-p", "size", "0.01"] * (name == "benchmark")
    command = [sys.executable, "-m", "papermill", read_template(name).path, "run.ipynb", *options]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert figures(tmp_path / "out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["crosshyb", "--piars", EXAMPLE], "Did you mean '--pairs'"),
        (["crosshyb"], "--pairs is required"),
        (["crosshyb", "--pairs", "nowhere.tsv"], "is not a file"),
        (["crosshyb", "--pairs", EXAMPLE, "--seed", "one"], "whole number"),
        (["crosshyb", "--pairs", EXAMPLE, "--out", EXAMPLE], "cannot write"),
        (["croshyb"], "invalid choice"),
    ],
)
def test_bad_options_get_one_message_and_status_2(capsys, arguments, message):
    assert main(list(map(str, arguments))) == 2
    error = capsys.readouterr().err
    assert message in error and len(error.splitlines()) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_failed_or_interrupted_run_leaves_the_earlier_result(tmp_path, family, stop):
    (out := tmp_path / "out").mkdir()
    (out / "report.html").write_text("earlier")
    write_table(family[:12], tmp_path / "few.tsv")
    run = hybnb("crosshyb", "--pairs", tmp_path / "few.tsv", "--out", out)
    assert run.returncode == 2 and "too few" in run.stderr and "Traceback" not in run.stderr

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would hand on "ignore"
    command = [HYBNB, "crosshyb", "--pairs", EXAMPLE, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=out, start_new_session=True) as process:
        next(line for line in process.stderr if "Regression tree" in line)
        os.killpg(process.pid, stop)
        said = process.stderr.read()
    assert process.returncode == 130 and "Traceback" not in said
    assert {file.name: file.read_text() for file in out.iterdir()} == {"report.html": "earlier"}


def test_a_file_of_the_users_own_is_never_overwritten(tmp_path):
    (tmp_path / "features.tsv").write_text("mine")
    for text in ("first", "second"):
        with staged(tmp_path) as staging:
            (staging / "features.tsv").write_text(text)
            (staging / "metrics.json").write_text('{"files": ["features.tsv", "metrics.json"]}')
    assert {file.read_text() for file in tmp_path.glob("*.tsv")} == {"mine", "second"}


def test_a_notebook_never_fills_a_forgotten_input_with_an_example():
    namespace = {name: option.default for name, option in read_template("audit").options.items()}
    namespace |= {"probes": str(example("probes.fa")), "reference": example("genome.fa.gz")}
    with pytest.raises(InputError, match="reference is still the simulated example"):
        Report("audit", namespace)


def test_a_result_that_a_run_read_is_kept(tmp_path):
    def run(content, inputs):
        with staged(tmp_path) as staging:
            (staging / "probes.tsv").write_text(content)
            record = {"report": "design", "files": ["probes.tsv", "metrics.json"], "inputs": fingerprints(inputs)}
            (staging / "metrics.json").write_text(json.dumps(record))
        return {file.name: file.read_text() for file in tmp_path.glob("*.tsv")}

    assert run("first", {}) == {"probes.tsv": "first"} and run("second", {}) == {"probes.tsv": "second"}
    assert run("third", {"replace": tmp_path / "probes.tsv"}) == {"probes.tsv": "third", "kept-1-probes.tsv": "second"}


@pytest.mark.parametrize("name", report_names())
def test_papermill_sees_every_option(name):
    assert list(inspect_notebook(read_template(name).path)) == list(read_template(name).options)
