import numpy as np
import pandas as pd
import pytest
from helpers import dna, hybnb
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from hybnb import (
    PDNN,
    HekstraModel,
    HeldModel,
    InputError,
    SignalModel,
    ZipperModel,
    example,
    read_table,
    simulate_spike_in,
)
from hybnb.features.encoding import encode, steps_of
from hybnb.runtime.threads import using_threads
from hybnb.zipper.curves import intensities
from hybnb.zipper.study import concentration_scores
from hybnb.zipper.zipper_model import Terms, zipper_curves

SWITCHED = [Terms(*(k != off for k in range(5))) for off in range(6)]


def stretches(energies, steps, zippering=True):
    """Each bound state: its first and last base, and the logarithm of its weight."""
    sums, n = np.append(0, np.cumsum(np.append(energies[:16], 0)[steps])), len(steps)
    first, last = np.triu_indices(n + 1, 1) if zippering else np.array([[0], [n]])
    return first, last, sums[first] - sums[last] - energies[16]


def numeric_derivatives(curves_of, at):
    return np.stack([curves_of(at + step) - curves_of(at - step) for step in 1e-6 * np.eye(len(at))], axis=2) / 2e-6


@pytest.fixture(scope="module")
def table():
    return simulate_spike_in(8, 8)


@pytest.mark.parametrize("terms", SWITCHED)
def test_the_recursion_equals_enumeration_and_its_gradient_finite_differences(rng, terms):
    probes = [dna(rng, (8, 40), "ACGTACGTN") for _ in range(20)]
    parameters, steps = np.r_[rng.normal(0, 0.5, 51), 9, 4], steps_of(encode(probes))
    curves, derivatives = zipper_curves(parameters, steps, terms, True)
    for k, own in enumerate(np.split(steps.codes, steps.starts[1:-1])):
        z = [np.exp(stretches(e, own, terms.zippering)[2]).sum() for e in parameters[:51].reshape(3, 17)]
        x = 3 * z[0] / (1 + z[2] * terms.target_target) + z[1] * terms.non_specific
        expected = np.exp(4) * terms.background + np.exp(9) * x / (1 + x * terms.saturation)
        assert intensities(curves, np.array([k]), np.array([3.0]))[0] == pytest.approx(expected)
    numeric = numeric_derivatives(lambda at: zipper_curves(at, steps, terms, False)[0], parameters)
    assert np.allclose(derivatives, numeric, atol=1e-5)


def test_long_gc_rich_probes_do_not_overflow():
    parameters, steps = np.r_[np.full(51, -3.0), 9, 4], steps_of(encode(["GC" * 500]))
    parameters[17:34] = 1
    curves, derivatives = zipper_curves(parameters, steps, SWITCHED[-1], True)
    stray = logsumexp(stretches(parameters[17:34], steps.codes)[2])
    assert curves[0, 1] == pytest.approx(9 - 2 * np.logaddexp(0, stray))  # specific and target-target cancel
    assert derivatives[0, 1, :16].sum() == pytest.approx(-999, abs=0.5)


@pytest.mark.parametrize("model", [PDNN(), HeldModel(), HekstraModel()])
def test_the_baselines_derivatives(rng, model):
    described = model._describe(encode([dna(rng, (20, 40)) for _ in range(10)]))
    at = model._start(described, np.array([5.0, 3, 9]))
    at += rng.normal(0, 0.2, len(at))
    numeric = numeric_derivatives(lambda at: model._formula(described, at)[0], at)
    assert np.allclose(model._formula(described, at)[1], numeric, atol=1e-5)


def test_the_unbound_fraction_equals_enumeration(table):
    model, probe = ZipperModel(starts=1).fit(table, table["intensity"]), table["sequence"][0]
    first, last, logs = stretches(model.learned_["parameters"], steps_of(encode([probe])).codes)
    loose = [np.exp(logs - logsumexp(logs))[(first > base) | (last < base)].sum() for base in range(25)]
    assert np.allclose(model.unbound_fraction([probe])[0], loose)


def test_tempering_finds_what_gradients_find_and_a_short_fit_says_so(table):
    by_gradient = ZipperModel().fit(table, table["intensity"])
    with pytest.warns(ConvergenceWarning):
        assert not ZipperModel(max_steps=2).fit(table, table["intensity"]).converged_
    tempered = ZipperModel(method="tempering", max_steps=200).fit(table, table["intensity"])
    assert tempered.training_f_ < 1.4 * by_gradient.training_f_


@pytest.mark.parametrize("model", [SignalModel(), ZipperModel(starts=2), PDNN(), HeldModel(), HekstraModel()])
def test_models_are_reproducible_can_be_stored_and_rise_with_the_dose(table, model, tmp_path):
    fitted = clone(model).fit(table, table["intensity"])
    fitted.save(tmp_path / "model.hybnb")
    with using_threads(1):
        again = clone(model).fit(table, table["intensity"])
    for other in (again, type(model).load(tmp_path / "model.hybnb")):
        pd.testing.assert_frame_equal(other.infer_concentration(table), fitted.infer_concentration(table))
    series = fitted.predict(pd.DataFrame({"sequence": table["sequence"][0], "conc_pM": [0, *np.logspace(-3, 9)]}))
    assert (np.diff(series) >= 0).all() and (series[-1] < 1.001 * series[-2] or isinstance(model, PDNN))


def test_other_lengths_doses_and_scanners():
    table = simulate_spike_in(30, 6, length=60, doses=(1, 10, 100, 1000, 10_000))
    train, test = table.query("fold > 0"), table.query("fold == 0")
    found = SignalModel().fit(train, train["intensity"]).infer_concentration(test)
    truth = test.groupby(["array", "transcript"], sort=False)["conc_pM"].first().to_numpy()
    assert concentration_scores(found.assign(true_pM=truth))["log2_rmse"] < 1.3
    rescaled = SignalModel().fit(train.assign(conc_pM=train["conc_pM"] * 50), train["intensity"] * 7)
    other = rescaled.infer_concentration(test.assign(intensity=test["intensity"] * 7))
    assert np.allclose(other["conc_pM"], 50 * found["conc_pM"], rtol=0.01)


def test_whole_arrays_are_scaled_and_extremes_are_flagged(table):
    model = SignalModel().fit(table, table["intensity"])
    whole = simulate_spike_in(600, 8, doses=(0, 8, 1e6), seed=5).query("array == 'array_1'")
    found = model.infer_concentration(pd.concat([whole, whole.assign(array="x", intensity=3 * whole["intensity"])]))
    plain, bright = found[:600], found[600:]
    assert np.allclose(plain["conc_pM"], bright["conc_pM"]) and 2.4 < bright["brightness"].iloc[0] < 3.6
    statuses = [plain["status"][k::3].mode()[0] for k in range(3)]
    assert statuses == ["below detection", "measured", "saturated"]


def test_copies_add_no_certainty_and_a_clipped_scanner_is_saturation(table):
    clipped = table.assign(intensity=table["intensity"].clip(upper=3000))
    model = SignalModel().fit(clipped, clipped["intensity"])
    found = model.infer_concentration(clipped)
    pd.testing.assert_frame_equal(model.infer_concentration(pd.concat([clipped] * 2)), found)
    assert set(model.infer_concentration(clipped.assign(intensity=3000))["status"]) == {"saturated"}
    with pytest.raises(InputError, match="on which array"):
        model.infer_concentration(clipped.rename(columns={"array": "slide"}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.query("conc_pM == 8"), "only 1 different concentrations"),
        (lambda t: t.query("transcript < 'transcript_3'"), "2 separate transcripts"),
        (lambda t: t.assign(conc_pM=-t["conc_pM"]), "missing or negative"),
        (lambda t: t.assign(intensity=t["intensity"] - 1000), "no background subtracted"),
        (lambda t: t.assign(intensity=np.log2(t["intensity"])), "look like logarithms"),
        (lambda t: t.rename(columns={"conc_pM": "conc_nM"}), "no column 'conc_pM'"),
        (lambda t: t.assign(sequence=t["sequence"] + "?"), "not a base"),
    ],
)
def test_bad_input(table, spoil, message):
    spoilt = spoil(table)
    with pytest.raises(InputError, match=message):
        SignalModel().fit(spoilt, spoilt["intensity"])


def test_the_command_on_messy_tables(tmp_path):
    spikein, samples = read_table(example("spike_in.tsv")), read_table(example("spike_in_samples.tsv"))
    spikein.loc[[3, 50], "intensity"], samples.loc[:8, "intensity"] = [0, np.nan], -1
    spikein.rename(columns={"conc_pM": "Conc (pM)"}).drop(index=7).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    samples.replace("gene_2", "=007").to_csv(tmp_path / "b.csv", index=False)
    run = hybnb("zipper", "--spikein", tmp_path / "a.csv", "--samples", tmp_path / "b.csv", "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    found = read_table(tmp_path / "concentrations.tsv")
    assert found.loc[:1, ["transcript", "status", "probes"]].to_numpy().tolist() == [
        ["gene_1", "no readings", 0],
        ["=007", "measured", 7],
    ]
    assert 15 < found["conc_pM"][1] < 60 and "2 more readings" in (tmp_path / "report.html").read_text()
    again = SignalModel.load(tmp_path / "model.hybnb").infer_concentration(tmp_path / "b.csv")
    assert np.allclose(again["conc_pM"], found["conc_pM"], equal_nan=True)


@pytest.mark.parametrize(("name", "f", "rmse"), [("u95", 0.22, 0.95), ("u133", 0.20, 0.85)])
def test_held_out_accuracy_on_the_latin_squares(real_data, name, f, rmse):
    table = read_table(real_data / f"spikein/{name}_latin_square.tsv.gz")
    X, y = table[["transcript", "sequence", "conc_pM"]], table["intensity"]
    assert (np.log(cross_val_predict(SignalModel(), X, y, cv=PredefinedSplit(table["fold"])) / y) ** 2).mean() < f
    found = pd.concat(
        SignalModel().fit(X.drop(rows.index), y.drop(rows.index)).infer_concentration(rows.drop(columns="conc_pM"))
        for _, rows in table.groupby("fold")
    )
    truth = table.groupby(["array", "transcript"])["conc_pM"].first().rename("true_pM")
    scores = concentration_scores(found.join(truth, on=["array", "transcript"]))
    assert scores["log2_rmse"] < rmse and 0.85 < scores["coverage"] < 0.95


def test_the_papers_training_errors(real_data):
    table = read_table(real_data / "spikein/u95_latin_square.tsv.gz")
    full, reduced = (ZipperModel(target_target=on).fit(table, table["intensity"]).training_f_ for on in (True, False))
    assert full < 0.2 and 0.25 < reduced < 0.29
