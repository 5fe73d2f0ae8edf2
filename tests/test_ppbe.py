import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import dna, hybnb, other_strand
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from threadpoolctl import threadpool_info

from hybnb import PPBE, InputError, ProbeModel, design_factors, example, read_table, simulate_platform, write_table
from hybnb.datasets.genome import with_mismatches
from hybnb.datasets.platform import PLANTED_ENERGIES, planted_weights
from hybnb.learning.estimator import UnfamiliarWarning, reproducibly
from hybnb.ppbe.measurements import measurements
from hybnb.ppbe.study import study_platform
from hybnb.reporting.sequence_benchmarks import random_dna
from hybnb.reporting.timing import MissingPeerError, run_r
from hybnb.runtime.threads import thread_map, using_threads
from hybnb.selection.stepwise import stepwise_aic

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def table():
    return read_table(example("probe_intensities.tsv.gz"))


def test_self_pairing_equals_brute_force(rng):
    def pairs(probe, i, j):
        return i >= 0 and j < len(probe) and probe[i] + probe[j] in ("AT", "TA", "CG", "GC")

    probes = [dna(rng, (2, 70), "ACGTGCN") for _ in range(300)]
    for probe, row in zip(probes, design_factors(probes).itertuples(), strict=True):
        n = len(probe)
        slides = [sum(2 * pairs(probe, i, s - i) - 1 for i in range(n) if 0 <= s - i < n) for s in range(2 * n)]
        stems = [
            next(k for k in range(n + 1) if not pairs(probe, i - k, i + loop + 1 + k))
            for i in range(n)
            for loop in (4, 5)
        ]
        assert (row.dimer, row.hairpin) == (max(slides), max(stems) * (max(stems) > 1))


def test_temperature_and_salt(rng):
    assert design_factors(["CGTTGA"])["phfe"][0] == pytest.approx(-2.754, abs=1e-3)
    assert design_factors(["CGTTGA"], phfe_celsius=37)["phfe"][0] == pytest.approx(-5.409, abs=1e-3)
    usual, dilute = (design_factors(["GGGCAAAAGCCC"], na_M=salt).iloc[0] for salt in (1, 0.1))
    assert dilute["phfe"] - usual["phfe"] == pytest.approx(11 * 0.368e-3 * 333.15 * np.log(10))
    assert dilute["pmfe"] - usual["pmfe"] == pytest.approx((3 + 3) * 0.368e-3 * 313.15 * np.log(10), abs=0.03)


def test_every_close_stretch_of_20_lowers_the_homology_score(rng):
    probes, starts = random_dna(rng, 400, 50), rng.integers(0, 31, 400)
    patches = [
        p[k : k + 2] + with_mismatches(rng, p[k + 2 : k + 18], 2) + p[k + 18 : k + 20]
        for p, k in zip(probes, starts, strict=True)
    ]
    flanked = [dna(rng, 30) + patch + dna(rng, 30) for patch in patches]
    assert design_factors(probes, [*probes, *patches])["homology"].median() == pytest.approx(0.64)
    assert (
        design_factors(probes, [*probes, *map(other_strand, flanked)])["homology"] < 0.72
    ).mean() > 0.97  # a few run on to under 70%
    assert (design_factors(probes, probes)["homology"] == 1).mean() > 0.98


def test_complexity_equals_a_count_by_hand_and_ignores_the_other_probes(rng):
    genome, probes = [dna(rng, 3000, "AAACGTN"), dna(rng, 500)], [dna(rng, (20, 40)) for _ in range(5)]
    factors = design_factors(probes, genome)
    for size in (2, 5):
        words = pd.Series(
            [w for s in (*genome, *map(other_strand, genome)) for w in re.findall(f"(?=([ACGT]{{{size}}}))", s)]
        )
        share = words.value_counts(normalize=True)
        information = share * np.log2(share * 4**size)
        means = np.array(
            [np.mean([information.get(p[k : k + size], 0) for k in range(len(p) - size + 1)]) for p in probes]
        )
        assert np.allclose(factors[f"complexity_{size}"], 1 - (means - information.min()) / np.ptp(information))
    pd.testing.assert_frame_equal(design_factors(probes[:1], genome), factors[:1])


@pytest.mark.parametrize("end", [3, 5])
def test_ppbe_recovers_planted_weights_and_energies_from_mixed_lengths(rng, end):
    probes, weights, energies = (
        [dna(rng, (20, 31)) for _ in range(4000)],
        np.sin(np.linspace(0.3, 2.5, 29)),
        rng.normal(0, 0.2, 16),
    )
    steps = [energies[[4 * "ACGT".index(a) + "ACGT".index(b) for a, b in pairwise(p)]] for p in probes]
    steps = [e[:: -1 if end == 3 else 1] - energies.mean() for e in steps]
    y = np.array([e @ weights[: len(e)] for e in steps]) + rng.normal(0, 0.1, 4000)
    model = PPBE(end).fit(probes, y)
    assert np.abs(model.weights_ - weights / weights.mean()).max() < 0.15
    assert np.abs(model.energies_ - (energies - energies.mean()) * weights.mean()).max() < 0.02
    assert (np.diff(model.arss_) < 1e-9).all() and model.arss_[-1] == pytest.approx(
        np.mean((model.predict(probes) - y) ** 2)
    )
    assert PPBE(8 - end).fit(probes, y).arss_[-1] > 2 * model.arss_[-1]


def test_ppbe_recovers_the_simulated_platform(rng):
    table = simulate_platform(random_dna(rng, 8000, 50))
    model = PPBE().fit(table, np.log(table.filter(like="intensity")).mean(axis=1))
    assert np.corrcoef(model.weights_, planted_weights(49))[0, 1] > 0.9
    assert np.corrcoef(model.energies_, PLANTED_ENERGIES)[0, 1] > 0.9


def test_stepwise_selection_equals_stepaic(rng):
    for _ in range(4):
        X = rng.normal(size=(120, 9)) + rng.normal(size=(120, 3)) @ rng.normal(size=(3, 9))
        y = X[:, :4] @ [1, 0.3, 0.15, 0.1] + rng.normal(size=120)
        script = "fit <- stepAIC(lm(y ~ ., data.frame(X, y=y[, 1])), ~ ., direction='both', trace=0)\n"
        try:
            printed = run_r("MASS", script + "cat(colnames(X) %in% names(coef(fit)) + 0, fit$anova$AIC)", X=X, y=y)
        except MissingPeerError as missing:
            pytest.skip(f"{missing} is not installed")
        ours = stepwise_aic(pd.DataFrame(X), y)
        assert sorted(ours.kept.index) == np.flatnonzero(printed[:9]).tolist() and np.allclose(
            ours.steps["aic"], printed[9:]
        )


@pytest.mark.parametrize(
    ("name", "ppbe_r", "least"),
    [("ecoli_60mers", 0.29, 0.62), ("yeast_25mers", 0.74, 0.83), ("mouse_50mers", 0.23, 0.47)],
)
@pytest.mark.slow
def test_held_out_accuracy_on_real_platforms(real_data, name, ppbe_r, least):
    table = read_table(real_data / f"probes/{name}.tsv.gz")
    probes, y, folds = table["sequence"], np.log(table.filter(like="intensity")).mean(axis=1), table["fold"]
    with reproducibly():
        parts = thread_map(
            lambda k: ProbeModel().fit(probes[folds != k], y[folds != k]).predict_interval(probes[folds == k]), range(5)
        )
    result = pd.concat(parts).sort_index()
    print(f"r {y.corr(result['predicted']):.4f}, coverage {y.between(result['low'], result['high']).mean():.3f}")
    assert y.corr(result["predicted"]) >= least and 0.85 <= y.between(result["low"], result["high"]).mean() <= 0.95
    assert np.corrcoef(y, cross_val_predict(PPBE(), probes, y, cv=PredefinedSplit(folds)))[0, 1] == pytest.approx(
        ppbe_r, abs=0.01
    )


@pytest.mark.parametrize("kind", [PPBE, ProbeModel])
def test_models_are_reproducible_can_be_stored_and_know_their_limits(table, tmp_path, kind):
    probes, y = table["sequence"], np.log(table["intensity_1"])
    model = kind().fit(probes[:200], y[:200])
    with using_threads(1):
        assert (clone(model).fit(table[:200], y[:200]).predict(probes[:200]) == model.predict(probes[:200])).all()
    model.save(tmp_path / "model.hybnb")
    assert np.allclose(
        kind.load(tmp_path / "model.hybnb").predict(probes[:5].str.lower()), model.predict(probes[:200])[:5], atol=1e-4
    )
    assert model.predict([]).shape == (0,)
    with pytest.warns(UnfamiliarWarning, match="probe length"):
        assert np.isfinite(model.predict(["A", "N" * 20, "ACGGT" * 40])).all()
    with pytest.warns(UnfamiliarWarning, match="ambiguous"):
        model.predict(["AG" + "N" * 46 + "CT"])
    with pytest.raises(InputError, match="too few"):
        kind().fit(probes[:10], y[:10])


def test_a_file_of_format_1_still_opens_and_predicts_as_it_did(table):
    answer = ProbeModel.load(STORED / "probe_format_1.hybnb").predict_interval(table[100:110])
    assert np.allclose(
        answer[["predicted", "low", "high"]], json.loads((STORED / "probe_format_1.json").read_text()), atol=1e-3
    )


@pytest.mark.slow
def test_on_pure_noise_no_model_gains(table, rng, tmp_path):
    write_table(table[["sequence"]].assign(intensity=np.exp(rng.normal(7, 1, len(table)))), tmp_path / "noise.tsv")
    study = study_platform(measurements(tmp_path / "noise.tsv"))
    assert study.fitted["r"]["ppbe"] > 0.25
    assert study.scores["arss"].min() > 0.99 * study.scores["arss"]["no_predictor"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t[:40], "too few"),
        (lambda t: t.drop(columns="sequence"), "no column 'sequence'"),
        (lambda t: t.assign(id="p"), "line 3.*duplicate"),
        (lambda t: t.assign(**np.log2(t.filter(like="intensity"))), "look like logarithms"),
        (lambda t: t.assign(group=t.index // 10, fold=t.index % 5), "more than one fold"),
    ],
)
def test_bad_tables(table, tmp_path, change, message):
    write_table(change(table), tmp_path / "bad.tsv")
    with pytest.raises(InputError, match=message):
        measurements(tmp_path / "bad.tsv")


def test_the_command_on_a_messy_table(table, tmp_path):
    table = pd.concat([table[:250], table[:21]], ignore_index=True).assign(fold=lambda rows: rows.index % 3)
    table.loc[30, "sequence"], table.loc[31, "sequence"] = "", table["sequence"][31][:45].lower()
    table.loc[32, ["intensity_1", "intensity_2", "intensity_3"]] = [0, -1, np.nan]
    write_table(table, tmp_path / "probes.tsv")
    other = example("probe_intensities.tsv.gz")
    run = hybnb(
        "ppbe", "--probes", "probes.tsv", "--reference", example("genome.fa.gz"), "--others", other, cwd=tmp_path
    )
    assert run.returncode == 0 and "Warning" not in run.stderr, run.stderr
    out = tmp_path / "out"
    factors, predictions = read_table(out / "factors.tsv"), read_table(out / "predictions.tsv")
    assert factors["id"].tolist() == table["id"].tolist() and factors["complexity_11"].count() == 269
    assert factors["left_out"][30:33].tolist() == ["no sequence (a control?)", "", "no positive intensity"]
    assert predictions.groupby("sequence")["fold"].nunique().max() == 1
    assert len(read_table(out / "transfer.tsv")) == 6 and read_table(out / "quality.tsv")["log2_ratio"][0] > 0.5
    assert ProbeModel.load(out / "model.hybnb").summary_["probes"] == 269


def test_a_row_of_totals_hides_neither_logarithms_nor_a_dead_replicate(table, tmp_path):
    def with_totals(readings):
        rows = readings.assign(sequence=table["sequence"])
        write_table(pd.concat([rows, readings.sum().add(1).to_frame().T]), tmp_path / "probes.tsv")
        return tmp_path / "probes.tsv"

    raw = table.filter(like="intensity")
    with pytest.raises(InputError, match="look like logarithms"):
        measurements(with_totals(np.log2(raw)))
    assert measurements(with_totals(raw.assign(intensity_9=50))).replicates == list(raw)


def test_any_thread_can_hold_the_matrix_libraries_to_one_thread():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    before = counts()
    for _ in range(3):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(reproducibly()(counts)).result() == {1}
        assert reproducibly()(counts)() == {1} and counts() == before
