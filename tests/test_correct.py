import numpy as np
import pandas as pd
import pytest
from helpers import dna, other_strand

from hybnb import CrossHybModel, InputError, correct_signals, simulate_mixtures
from hybnb.datasets.mixtures import simulate_signals
from hybnb.design.mixing import Links, Readings, misfits, mix, pass_back
from hybnb.runtime.threads import using_threads


def scored(mixtures, **options):
    """The log2 error before and after, and the coverage. Each group is compared with its total."""
    table = correct_signals(mixtures.probes, mixtures.genes, mixtures.intensities, **options).abundances
    truth = table.assign(truth=mixtures.truth.to_numpy().ravel()).groupby(["group", "sample"])["truth"].transform("sum")
    before, after = np.log2(table[["uncorrected", "abundance"]].div(truth, axis=0)).std()
    return before, after, truth.between(table["low"], table["high"]).mean()


def test_the_pull_is_the_gradient(rng):
    links = Links(np.array([0, 2, 3]), np.array([0, 1, 1]), np.zeros(3), np.ones(3), np.ones(3, bool))
    logs, start = rng.normal(1, 0.3, (2, 4)).astype(np.float32), rng.normal(0, 0.3, 11)

    def log_likelihood(v):
        response = np.exp([[v[8], v[9]], [-np.inf, v[10]]])
        return -((logs - np.log(0.5 + response @ np.exp(v[:8].reshape(2, 4)))) ** 2).sum() / 2

    weights, abundances = np.exp(start[8:], dtype=np.float32), np.exp(start[:8], dtype=np.float32).reshape(2, 4)
    mixed, on_abundance = np.empty((2, 2, 4), np.float32)
    mix(links, weights, abundances, 0.5, mixed)
    misfits(Readings(logs, 0.5, np.inf, np.zeros(4, np.float32)), 1.0, mixed, np.log(mixed))
    pass_back(links, weights, abundances, mixed, on_abundance, np.empty(2, np.float32), own := np.empty(3, np.float32))
    numeric = [(log_likelihood(start + step) - log_likelihood(start - step)) / 2e-5 for step in 1e-5 * np.eye(11)]
    assert np.allclose(np.append(on_abundance, own), numeric, atol=1e-4)


def test_families_mixed_by_measured_pairs_that_the_model_has_not_seen(ecoli):
    held_out = ecoli["fold"].isin(sorted(ecoli["fold"].unique())[:2])
    model = CrossHybModel().fit(ecoli[~held_out], ecoli["y"][~held_out])
    model.summary_["full_match"] = np.log(2760)
    measured = pd.DataFrame({"score": ecoli["best_score"] / 300, "share": (np.exp(ecoli["y"]) - 0.8).clip(0) / 2760})
    before, after, coverage = scored(simulate_mixtures(40, measured=measured[held_out]), model=model)
    assert after < before / 2 and 0.85 < coverage < 0.95


def test_no_harm_where_nothing_cross_hybridizes():
    before, after, coverage = scored(simulate_mixtures(200, size=1))
    assert after < 1.01 * before and 0.85 < coverage < 0.95


def test_replicate_samples_with_a_few_genes_that_change(rng):
    mixtures = simulate_mixtures(100, size=1, probes=4)
    truth = np.exp(rng.normal(6, 1.5, (100, 1)) + rng.normal(0, 0.05, (100, 12)))
    truth[:5, :3] *= 8
    signals = truth.repeat(4, axis=0) * np.exp(rng.normal(0, 0.6, (400, 1)) + rng.normal(0, 0.2, (400, 12)))
    table = correct_signals(mixtures.probes, mixtures.genes, pd.DataFrame(signals, mixtures.probes["id"])).abundances
    found = table["abundance"].to_numpy().reshape(100, 12)
    assert 0.9 < (table["abundance"] / table["uncorrected"]).median() < 1.1
    assert 7 < np.median(found[:5, :3] / found[:5, 3:6]) < 9


@pytest.fixture
def twins(rng):
    """Genes a and b differ only where they have no probes."""
    shared, c = dna(rng, 300), dna(rng, 300)
    genes = pd.Series({"a": shared + dna(rng, 99), "b": shared + dna(rng, 99), "c": c, "unprobed": dna(rng, 99)})
    rows = [(f"{k}{name}", other_strand(genes[name][60 * k :][:60]), name) for name in "ac" for k in range(5)]
    probes = pd.DataFrame(rows, columns=["id", "sequence", "target"])
    return simulate_signals(genes, probes, pd.Series(list("xxyz"), genes.index), 6, noise=0.05)


def test_targets_that_cannot_be_told_apart_share_a_total(twins):
    result = correct_signals(twins.probes, twins.genes, twins.intensities)
    table = result.abundances.set_index("target")
    assert table["group"].to_dict() == {"a": "a+b", "b": "a+b", "c": "c"}
    assert table["abundance"]["a"].tolist() == table["abundance"]["b"].tolist()
    assert np.log(table["abundance"]["a"].to_numpy() / twins.truth.loc[["a", "b"]].sum()).std() < 0.05
    assert result.targets["probes"].tolist() == [5, 5, 5, 0]


def test_files_as_people_save_them_and_ids_that_differ(twins, tmp_path):
    signals = twins.intensities.drop(columns="simulated").replace({"id": {"4c": "typo"}})
    signals.iloc[0, 1], signals.iloc[1, 2], signals.iloc[5:, 3] = np.nan, -3, np.nan
    text = signals[::-1].rename(columns={"id": "Probe ID"}).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "signals.csv").write_text(f"Run of 3 May\n\n{text}", "utf-16", newline="\r\n")
    result = correct_signals(twins.probes, twins.genes, tmp_path / "signals.csv")
    with using_threads(1):
        pd.testing.assert_frame_equal(result.abundances, correct_signals(twins.probes, twins.genes, signals).abundances)
    assert result.left_out["id"].tolist() == ["typo", "4c"]
    assert result.abundances.query("abundance != abundance")[["target", "sample"]].sum().tolist() == ["c", "sample_03"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.assign(id="x" + t["id"]), "Use the same ids"),
        (lambda t: t.assign(id="0a"), "duplicate"),
        (lambda t: t.assign(sample_01=["high"] + ["1"] * 9), "not a number"),
        (lambda t: t.assign(sample_02=np.nan), "'sample_02' has no intensity"),
        (lambda t: t.assign(**np.log2(t.filter(like="sample"))), "look like logarithms"),
    ],
)
def test_bad_intensities(twins, spoil, message):
    with pytest.raises(InputError, match=message):
        correct_signals(twins.probes, twins.genes, spoil(twins.intensities))
