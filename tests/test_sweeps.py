import json
import signal
import subprocess
import time
from importlib.metadata import version

import psutil
import pytest
from helpers import HYBNB, hybnb

from hybnb import InputError, example, read_table, run_sweep
from hybnb.reporting.options import checked_parameters, read_template
from hybnb.reporting.results import fingerprints, input_paths
from hybnb.reporting.sweeps import _is_current, _settings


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


@pytest.mark.parametrize(
    ("sets", "expected"),
    [
        ('Avoid\r\nGAATTC,GGGG\r\n\r\n"AAAA,CCCC"\r\n', [{"avoid": "GAATTC,GGGG"}, {"avoid": "AAAA,CCCC"}]),
        ("avoid;Max GC\nAA,CC;0,4\n", [{"avoid": "AA,CC", "max_gc": "0.4"}]),
        ([{"length": 25, "count": 2}, {"length": 30}], [{"length": "25", "count": "2"}, {"length": "30"}]),
    ],
)
def test_sets_as_people_give_them(tmp_path, sets, expected):
    if isinstance(sets, str):
        (tmp_path / "sets.csv").write_text(sets, newline="")
    settings = _settings(read_template("design"), {}, tmp_path / "sets.csv" if isinstance(sets, str) else sets)
    assert [{name: str(value) for name, value in setting.items()} for setting in settings] == expected


def test_a_genome_is_an_input_if_it_is_a_file_and_else_a_setting(tmp_path):
    template, genome = read_template("methylation"), tmp_path / "genome.fa"

    def values(genome):
        return checked_parameters(template, {"profile": example("betas.tsv"), "genome": genome, "out": tmp_path})

    def finish(genome):
        record = {"report": "methylation", "versions": {"hybnb": version("hybnb")}, "files": []}
        record |= {"parameters": values(genome), "inputs": fingerprints(input_paths(template, values(genome)))}
        (tmp_path / "metrics.json").write_text(json.dumps(record))

    finish("hg19")
    assert _is_current(template, values("hg19")) and not _is_current(template, values("hg38"))
    genome.write_text(">1\nACGT\n")
    finish(genome)
    assert _is_current(template, values(genome))
    genome.write_text(">1\nACGG\n")
    assert not _is_current(template, values(genome))
