import json
import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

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


@pytest.mark.slow
def test_a_cluster_gives_the_same_results_when_a_worker_is_killed(tmp_path):
    pytest.importorskip("distributed")
    dask, contact = Path(HYBNB).with_name("dask"), tmp_path / "scheduler.json"
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        contact,
    ]
    options = [
        "sweep",
        "design",
        "--reference",
        os.path.relpath(example("transcripts.fa")),
        "--grid",
        "length=40,50,60",
    ]

    def wait_for(condition):
        assert any(condition() or time.sleep(0.2) for _ in range(600))

    with ExitStack() as stack:

        def start(*command, cwd=tmp_path):
            stack.enter_context(process := subprocess.Popen(command, cwd=cwd))
            stack.callback(process.kill)
            return process

        start(dask, "scheduler", "--port", "0", *common)
        workers = [start(dask, "worker", "--nthreads", "1", "--no-nanny", *common) for _ in range(2)]
        wait_for(lambda: contact.exists() and contact.stat().st_size)
        address = json.loads(contact.read_text())["address"]
        sweep = start(HYBNB, *options, "--scheduler", address, "--out", tmp_path / "cluster", cwd=None)
        wait_for(lambda: any(psutil.Process(worker.pid).children() for worker in workers))
        next(worker for worker in workers if psutil.Process(worker.pid).children()).kill()
        assert sweep.wait(200) == 0
    assert hybnb(*options, "--out", tmp_path / "here").returncode == 0
    for name in ("summary.tsv", *(f"length={length}/probes.tsv" for length in (40, 50, 60))):
        assert (tmp_path / "cluster" / name).read_text() == (tmp_path / "here" / name).read_text()


def test_init_copies_the_notebooks_and_keeps_edits(tmp_path):
    (tmp_path / "audit.ipynb").write_text("mine")
    assert hybnb("init", tmp_path).returncode == 0 and (tmp_path / "audit.ipynb").read_text() == "mine"
    assert (tmp_path / "design.ipynb").exists() and (tmp_path / "data/genes.fa").exists()
