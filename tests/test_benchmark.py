import json

import numpy as np
import pandas as pd
import pytest
from helpers import hybnb

from hybnb import InputError, example, read_sequences, read_table
from hybnb.reporting.benchmark_findings import chosen_parts
from hybnb.reporting.gaps import gap_sentences, peer_checks, ranked, report_checks, sweep_checks
from hybnb.reporting.options import checked_parameters, read_template, report_names
from hybnb.reporting.processes import measure_python
from hybnb.reporting.report_benchmarks import IMPORTED, with_growth
from hybnb.reporting.report_inputs import SIMULATORS, write_inputs
from hybnb.reporting.results import STAGING_VARIABLE

# For each report, the input that grows, and the example that it resembles.
GROWING = {
    "crosshyb": ("pairs", "crosshyb_pairs.tsv.gz"),
    "audit": ("probes", "genome_probes.fa"),
    "ppbe": ("probes", "probe_intensities.tsv.gz"),
    "design": ("reference", "transcripts.fa"),
    "correct": ("intensities", "signals.tsv"),
    "zipper": ("spikein", "spike_in.tsv"),
    "methylation": ("profile", "betas.tsv"),
    "difficulty": ("scores", "motif_scores.tsv"),
}


def rows(path):
    return len(read_sequences(path) if ".fa" in path.suffixes else read_table(path))


def test_each_study_has_inputs_and_an_imported_way():
    assert set(SIMULATORS) == set(IMPORTED) == set(GROWING) < set(report_names())


@pytest.mark.parametrize("report", SIMULATORS)
def test_small_inputs_are_like_the_examples_and_large_ones_ten_times_that(report, tmp_path):
    option, like = GROWING[report]
    for name, scale, seed in (("small", 1, 0), ("same", 1, 0), ("other", 1, 1), ("large", 10, 0)):
        _, files = write_inputs(report, tmp_path / name, scale, seed)
    small, same, other, large = (tmp_path / name / files[option] for name in ("small", "same", "other", "large"))
    assert rows(small) == pytest.approx(rows(example(like)), rel=0.05)
    assert rows(large) == pytest.approx(10 * rows(small), rel=0.05)
    assert small.read_bytes() == same.read_bytes() != other.read_bytes()
    checked_parameters(read_template(report), {key: small.with_name(name) for key, name in files.items()})


@pytest.mark.slow
@pytest.mark.parametrize("report", IMPORTED)
def test_the_imported_way_runs_on_its_inputs(report, tmp_path, monkeypatch):
    import hybnb as library

    write_inputs(report, tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(IMPORTED[report], {"hybnb": library, "np": np})


def test_a_timed_process_is_apart_from_the_benchmarks_own_results(tmp_path, monkeypatch):
    monkeypatch.setenv(STAGING_VARIABLE, "ours")
    measure_python(["-c", "import json, os; json.dump(dict(os.environ), open('seen', 'w'))"], tmp_path, EXTRA="1")
    seen = json.loads((tmp_path / "seen").read_text())
    assert STAGING_VARIABLE not in seen and seen["EXTRA"] == "1"


def test_a_process_that_fails_gives_no_time(tmp_path):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        measure_python(["-c", "1 / 0"], tmp_path)


def test_gaps_of_every_kind_are_ranked_together():
    runs = pd.DataFrame(
        [
            ("crosshyb", "small", "command", 90, 300, 1),
            ("audit", "small", "command", 12, 300, 1),
            ("audit", "large", "command", 180, 600, 60),
        ],
        columns=["report", "input", "way", "seconds", "memory_mb", "page_mb"],
    )
    peers = pd.DataFrame({"job": ["Slow", "Alone"], "peer": "P", "ratio": [1, np.nan], "target": 2, "agrees": True})
    sweep = {"cores": 2, "one_worker_seconds": 20, "all_cores_seconds": 10, "runs_repeated": 1}
    gaps = ranked([*report_checks(with_growth(runs)), *peer_checks(peers), *sweep_checks(sweep)])
    assert list(gaps[~gaps["met"]][["what", "gap"]].itertuples(index=False, name=None)) == [
        ("A sweep on all cores", np.inf),
        ("audit's page, large input", 3),
        ("Slow", 2),
        ("audit by command, time at ten times the input", 1.5),
        ("audit by command, small input", 1.2),
    ]
    assert gap_sentences(gaps)[0] == "hybnb meets 3 of the 8 targets that were measured."
    assert gap_sentences(ranked(sweep_checks(sweep | {"cores": 1}))) == []


def test_a_misspelt_part_is_refused():
    with pytest.raises(InputError, match="peers"):
        chosen_parts("audit,pears", 1)


@pytest.mark.slow
def test_the_command_times_a_report_start_up_compiling_and_a_sweep(tmp_path):
    run = hybnb("benchmark", "--parts", "audit,startup,compile,sweep", "--repeats", "1", "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    figures = json.loads((tmp_path / "metrics.json").read_bytes())["figures"]
    audit = figures["reports"]["audit"]
    assert set(audit) == {"small_command", "small_papermill", "small_import", "large_command", "large_import"}
    small, large = audit["small_command"], audit["large_command"]
    assert large["time_growth"] == pytest.approx(large["seconds"] / small["seconds"])
    assert large["page_mb"] > small["page_mb"] > 0
    assert audit["small_papermill"]["memory_mb"] > 150  # the kernel's, which papermill alone does not reach
    assert (figures["sweep"]["runs"], figures["sweep"]["runs_repeated"]) == (8, 0)
    assert read_table(tmp_path / "gaps.tsv")["gap"].is_monotonic_decreasing
    assert "Not measured in this run: peers, crosshyb" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not (tmp_path / "probes.tsv").exists()
