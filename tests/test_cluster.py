"""A Dask scheduler and two workers, as separate processes on this computer."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from helpers import HYBNB, hybnb

from hybnb import example, predict_methylation, simulate_methylome
from hybnb.datasets.methylome import EXAMPLES

pytestmark = pytest.mark.slow
distributed = pytest.importorskip("distributed")


def wait_for(condition):
    assert any(condition() or time.sleep(0.02) for _ in range(6000))


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and the workers' processes."""
    dask, contact = Path(HYBNB).with_name("dask"), tmp_path / "scheduler.json"
    common = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={contact}"]
    with ExitStack() as stack:

        def start(*command):
            stack.enter_context(process := subprocess.Popen([dask, *command, *common], cwd=tmp_path))
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        wait_for(lambda: contact.exists() and contact.stat().st_size)
        yield json.loads(contact.read_text())["address"], workers


def test_a_sweep_gives_the_same_results_when_a_worker_is_killed(tmp_path, cluster):
    (address, workers), reference = cluster, os.path.relpath(example("transcripts.fa"))
    options = ["sweep", "design", "--reference", reference, "--grid", "length=40,50,60"]
    with subprocess.Popen([HYBNB, *options, "--scheduler", address, "--out", tmp_path / "cluster"]) as sweep:
        wait_for(lambda: any(psutil.Process(worker.pid).children() for worker in workers))
        next(worker for worker in workers if psutil.Process(worker.pid).children()).kill()
    assert sweep.returncode == 0 and not list(tmp_path.glob("cluster/*/.hybnb-*"))
    assert hybnb(*options, "--out", tmp_path / "here").returncode == 0
    for name in ("summary.tsv", *(f"length={length}/probes.tsv" for length in (40, 50, 60))):
        assert (tmp_path / "cluster" / name).read_text() == (tmp_path / "here" / name).read_text()


@pytest.mark.parametrize("model", ["hybnb", "remp"])
def test_a_cohort_gives_the_same_results_when_a_worker_is_killed(cluster, model):
    (address, workers), inputs = cluster, simulate_methylome(300_000, samples=24).inputs
    with distributed.Client(address, set_as_default=False) as client, ThreadPoolExecutor(1) as pool:
        client.wait_for_workers(2)
        pids = client.run(os.getpid)
        running = pool.submit(predict_methylation, **inputs, model=model, scheduler=address)
        busy = []
        wait_for(lambda: busy.extend(name for name, tasks in client.processing().items() if tasks) or busy)
        next(worker for worker in workers if worker.pid == pids[busy[0]]).kill()
        there = running.result(200)
    here = predict_methylation(**inputs, model=model)
    assert all(getattr(there, name).equals(getattr(here, name)) for name in ("beta", "low", "high"))


def test_the_methylation_command_takes_a_scheduler(tmp_path, cluster):
    options = [word for name, file in EXAMPLES.items() for word in (f"--{name}", example(file))] + ["--compare", "none"]
    run = hybnb("methylation", *options, "--scheduler", cluster[0], "--out", tmp_path / "cluster")
    assert run.returncode == 0 and "Workers of the cluster" in run.stderr, run.stderr
    assert hybnb("methylation", *options, "--out", tmp_path / "here").returncode == 0
    assert (tmp_path / "cluster/sites.tsv").read_text() == (tmp_path / "here/sites.tsv").read_text()
