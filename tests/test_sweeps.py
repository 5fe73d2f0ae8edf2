import signal
import subprocess
import time

import psutil
import pytest
from helpers import HYBNB, hybnb

from hybnb import InputError, example, read_table, run_sweep


def test_a_sweep_survives_failures_and_redoes_only_what_changed(tmp_path):
    (genes := tmp_path / "genes.fa").write_bytes(example("transcripts.fa").read_bytes())
    (sets := tmp_path / "sets.csv").write_text("Length;Count\n40;2\n3;2\n60;1\n50;many\n")
    run = hybnb("sweep", "design", "--reference", genes, "--sets", sets, "--out", out := tmp_path / "out")
    summary = read_table(out / "summary.tsv")
    assert run.returncode == 1 and summary["status"].tolist() == ["done", "failed", "done", "failed"], run.stderr
    assert set(read_table(out / summary["run"][2] / "probes.tsv")["sequence"].str.len()) == {60}
    assert summary["probes"][0] == len(read_table(out / summary["run"][0] / "probes.tsv"))
    assert "Against length" in (out / "report.html").read_text()

    def written():
        run_sweep("design", {"length": [40], "count": [2]}, reference=genes, out=out)
        return [(out / name).stat().st_mtime_ns for name in ("count=2,length=40/probes.tsv", "summary.tsv")]

    before = (out / "count=2,length=40/probes.tsv").stat().st_mtime_ns
    assert (first := written())[0] == before and written() == first
    genes.write_text(genes.read_text() + ">short\nACGT\n")
    assert written()[0] > before


def test_mistakes_are_refused_before_any_work(tmp_path):
    for grid, message in (({"lenght": [1]}, "length"), ({}, "needs --grid"), ({"length": [40]}, "--reference is req")):
        with pytest.raises(InputError, match=message):
            run_sweep("design", grid, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_interrupted_sweep_stops_its_runs_and_leaves_nothing_half_done(tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would hand on "ignore"
    command = [HYBNB, "sweep", "crosshyb", "--pairs", example("crosshyb_pairs.tsv.gz"), "--grid", "seed=1,2,3"]
    with subprocess.Popen([*command, "--jobs", "2"], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as sweep:
        assert any(len(psutil.Process(sweep.pid).children()) == 2 or time.sleep(0.1) for _ in range(600))
        kernels = psutil.Process(sweep.pid).children()
        sweep.send_signal(signal.SIGINT)
        assert "Traceback" not in sweep.stderr.read()
    assert sweep.returncode == 130 and not any(kernel.is_running() for kernel in kernels)
    assert not list(tmp_path.glob("out/*"))


def test_init_copies_the_notebooks_and_keeps_edits(tmp_path):
    (tmp_path / "audit.ipynb").write_text("mine")
    assert hybnb("init", tmp_path).returncode == 0 and (tmp_path / "audit.ipynb").read_text() == "mine"
    assert (tmp_path / "design.ipynb").exists() and (tmp_path / "data/genes.fa").exists()
