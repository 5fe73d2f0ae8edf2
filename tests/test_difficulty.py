from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from helpers import dna, hybnb, other_strand
from scipy.stats import kstwo
from statsmodels.regression.linear_model import OLS

from hybnb import DifficultyModel, InputError, dataset_features, example, read_table, site_statistics
from hybnb.difficulty.conservation import relative_entropy
from hybnb.difficulty.findings import difficulty_findings, difficulty_metrics, plot_checks
from hybnb.difficulty.model import bootstrap_picks, shuffled_fits
from hybnb.difficulty.study import study_difficulty
from hybnb.io.motif_sets import read_scores
from hybnb.reporting.timing import MissingPeerError, run_r
from hybnb.selection.best_subset import best_subset
from hybnb.selection.box_cox import fit_box_cox
from hybnb.selection.subsets import members

EVEN = np.full(4, 0.25)
SEQUENCES = {"d|1": "AAAAGGCCTT", "d|2": "TTGGCCAAAAAATTTTTTTT", "d|3": "A" * 10, "empty|1": "ACGT"}
SITES = pd.DataFrame({"sequence_id": ["d|1", "d|2"], "start": [4, 2], "end": [8, 6], "site": "GGCC"})


def test_features_by_hand():
    table = dataset_features(SEQUENCES, SITES).set_index("dataset")
    bits = 4 * np.log2(10)  # G and C are 8 of the 40 bases, so each is a tenth
    expected = [40, 10, 2, 2 / 40, 1 / 3, bits, bits * 2 / 40, kstwo.sf(0.4, 2)]  # the middles are at 0.2 and 0.6
    assert np.allclose(table.loc["d"][:8], expected)
    assert table.loc["empty", ["sites", "null_fraction"]].tolist() == [0, 1]


def test_the_alignment_is_the_best_of_all_and_ignores_strand_and_order(rng):
    def bits(placed):
        columns = np.full((30, len(placed), 4), 0.25)
        for k, (site, at) in enumerate(placed):
            columns[at : at + len(site), k] = np.eye(4)[["ACGT".index(base) for base in site]]
        shares = columns.mean(axis=1)
        return (shares * np.log2(np.where(shares > 0, 4 * shares, 1))).sum()

    for _ in range(5):
        core = dna(rng, 6)
        sites = [dna(rng, (0, 3)) + core + dna(rng, (0, 3)) for _ in range(3)]
        ways = [[(s, at) for s in (site, other_strand(site)) for at in range(5, 16)] for site in sites[1:]]
        found = relative_entropy(sites, EVEN)
        assert found[0] == pytest.approx(max(bits([(sites[0], 10), *others]) for others in product(*ways)))
        assert found == relative_entropy([sites[2], other_strand(sites[0]), sites[1]], EVEN)
    plain, corrected = np.mean([relative_entropy([dna(rng, 12) for _ in range(5)], EVEN) for _ in range(20)], axis=0)
    assert plain > 8 and abs(corrected) < 0.7


def test_statistics_equal_a_count_of_bases(rng):
    def spans(count, **more):
        starts = rng.integers(0, 80, count)
        names = rng.choice(["d|0", "d|1"], count)
        return pd.DataFrame({"sequence_id": names, "start": starts, "end": starts + rng.integers(4, 21, count), **more})

    def marked(table):
        rows = np.zeros((2, 100))
        for site in table.itertuples():
            rows[int(site.sequence_id[-1]), site.start : site.end] = 1
        return rows.ravel()

    for _ in range(10):
        known, predicted = spans(5), spans(12, tool=np.repeat(["a", "b"], 6))
        for row in site_statistics({"d|0": "A" * 100, "d|1": "C" * 100}, known, predicted).itertuples():
            a, b = marked(known), marked(predicted[predicted["tool"] == row.tool])
            assert row.nTP == a @ b and row.nCC == pytest.approx(np.corrcoef(a, b)[0, 1])


def test_the_search_equals_statsmodels_on_every_subset(rng):
    X = rng.normal(size=(25, 5))
    y = X[:, 0] + 0.4 * X[:, 3] + rng.normal(size=25)
    subsets = [list(s) for size in range(6) for s in combinations(range(5), size)]
    adjusted = [OLS(y, np.c_[np.ones(25), X[:, s]]).fit().rsquared_adj for s in subsets]
    choice = best_subset(X, y)
    assert members(choice.subset) == subsets[np.argmax(adjusted)] and choice.adjusted_r2 == pytest.approx(max(adjusted))


def test_box_cox_agrees_with_mass(rng):
    X = rng.normal(size=(40, 2))
    y = (X[:, 0] + 4 + rng.normal(0, 0.4, 40)) ** 2 / 40 - 0.3
    ours = fit_box_cox(X, y)
    try:
        script = "cat(boxcox(y ~ X, lambda = seq(-2, 2, 0.01), plotit = FALSE)$y)"
        theirs = run_r("MASS", script, X=X, y=y + ours.shift)
    except MissingPeerError as missing:
        pytest.skip(f"{missing} is not installed")
    assert ours.shift > 0 and np.allclose(ours.log_likelihoods, theirs)


def test_planted_dependence_is_found_and_new_sets_are_covered(rng):
    covered = []
    for _ in range(20):
        X = pd.DataFrame(rng.normal(size=(230, 8)), columns=list("abcdefgh"))
        y = (X["b"] - X["e"] + rng.normal(0, 0.6, 230)).to_numpy()
        model = DifficultyModel().fit(X[:30], y[:30])
        assert {"b", "e"} <= set(model.predictors_) and model.cv_r2_ > 0.4
        found = model.predict_interval(X[30:])
        covered.append(((found["low"] <= y[30:]) & (y[30:] <= found["high"])).mean())
    assert 0.85 < np.mean(covered) < 0.95
    assert (bootstrap_picks(X[:30].to_numpy(), y[:30], np.arange(30), 100, 0) > 0.95).sum() == 2


def test_twins_of_noise_give_no_gain_unless_they_are_split(rng):
    groups, together, split, p_values = np.arange(32) // 2, [], [], []
    for _ in range(20):
        X, y = rng.normal(size=(16, 8))[groups], rng.normal(size=16)[groups]
        together.append((model := DifficultyModel().fit(X, y, groups)).cv_r2_)
        split.append(DifficultyModel().fit(X, y).cv_r2_)
        p_values.append((shuffled_fits(X, y, groups, 50, 0) >= model.adjusted_r2_).mean())
    assert np.median(together) < 0 < np.median(split) and 0.3 < np.mean(p_values) < 0.7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"end": [8, 26]}, "2 to 26 is not within d|2"),
        ({"site": ["GGCC", "GGCA"]}, "given as GGCA, but d|2 has GGCC"),
        ({"start": [5, 3]}, "count from 1"),
        ({"sequence_id": ["d|1", "d|9"]}, "no sequence 'd|9'"),
    ],
)
def test_a_faulty_site_is_named(change, message):
    with pytest.raises(InputError, match=message.replace("|", ".")):
        dataset_features(SEQUENCES, SITES.assign(**change))


def test_any_table_of_features(rng, tmp_path):
    def study(table):
        table.to_csv(path := tmp_path / "table.csv", sep=";", decimal=",", index=False)
        return study_difficulty(
            sequences=None, sites=None, features=path, scores=[path], predictions=None, permutations=20
        )

    table = pd.DataFrame({"Dataset": [f"s{k // 2}{'gm'[k % 2]}" for k in range(24)], "x": rng.random(24), "same": 1})
    found = study(table.assign(score=table["x"].where(table.index > 0)))
    assert found.datasets["predicted"][0] == pytest.approx(table["x"][0]) and found.datasets["group"].nunique() == 12
    nothing = study(table.assign(x=[0, 0, 1, 1] * 6, score=[0, 1] * 12))
    assert difficulty_metrics(nothing)["selected"] == [] and plot_checks(nothing)
    assert "no good evidence" in list(difficulty_findings(nothing))[1]
    with pytest.raises(InputError, match="Only 8 data sets"):
        study(table[:8].assign(score=rng.random(8)))


def test_the_command(tmp_path):
    read_table(example("motif_sites.tsv")).query("dataset != 'set_01'").to_csv(tmp_path / "sites.csv", index=False)
    read_table(example("motif_predictions.tsv")).query("dataset != 'set_02'").to_csv(
        tmp_path / "found.csv", index=False
    )
    files = ["--sites", tmp_path / "sites.csv", "--predictions", tmp_path / "found.csv"]
    run = hybnb("difficulty", "--sequences", example("motif_sets.fa.gz"), *files, "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    datasets, features = read_table(tmp_path / "datasets.tsv"), read_table(tmp_path / "features.tsv")
    assert datasets["left_out"][:3].tolist() == ["it has no sites", "it has no score", ""]
    estimate = DifficultyModel.load(tmp_path / "model.hybnb").predict(features[1:2])[0]
    assert datasets["low"][1] < datasets["predicted"][1] == pytest.approx(estimate)


def test_scores_are_matched_by_name_and_checked(rng):
    features = pd.DataFrame(rng.normal(size=(20, 2)), [f"set_{k}" for k in range(20)], ["a", "b"])
    scores = features["a"] / 10 + rng.normal(0, 0.01, 20)
    model = DifficultyModel().fit(features, scores.sort_values())
    assert model.cv_r2_ > 0.9 and abs(model.predict({"a": 1, "b": 0, "species": "fly"})[0] - 0.1) < 0.02
    with pytest.raises(InputError, match="'sequences': 7 is no nCC"):
        read_scores(pd.DataFrame({"dataset": ["a"], "MEME": 0.4, "sequences": 7}), "nCC")
    with pytest.raises(InputError, match="repeats an earlier site"):
        dataset_features(SEQUENCES, pd.concat([SITES, SITES]))


@pytest.mark.parametrize("name", ["Mean", "TOTAL:", ""])
def test_a_row_of_means_is_no_data_set(rng, tmp_path, name):
    table = pd.DataFrame({"dataset": [*"abcdefghijkl", name], "size": rng.random(13), "nCC": rng.random(13)})
    table[["dataset", "size"]].to_csv(features := tmp_path / "features.csv", index=False)
    table[["dataset", "nCC"]].to_csv(scores := tmp_path / "scores.csv", index=False)
    files = {"sequences": None, "sites": None, "predictions": []}
    study = study_difficulty(features=features, scores=[scores], **files, permutations=20)
    assert list(study.X.index) == [*"abcdefghijkl"] and "totals" in study.datasets["left_out"].iloc[-1]


def test_files_of_one_name_are_different_tools_and_each_score_needs_its_data_set(tmp_path):
    for tool, rows in read_table(example("motif_predictions.tsv")).groupby("tool"):
        rows.drop(columns="tool").to_csv(tmp_path / f"sites.{tool}.csv", index=False)
    given = {"sequences": example("motif_sets.fa.gz"), "sites": example("motif_sites.tsv"), "features": None}
    apart, together = (
        study_difficulty(**given, scores=[], predictions=files, permutations=20).y
        for files in (sorted(tmp_path.iterdir()), [example("motif_predictions.tsv")])
    )
    np.testing.assert_array_equal(apart, together)
    with pytest.raises(InputError, match="names no data set"):
        read_scores(pd.DataFrame({"dataset": ["a", ""], "tool": ["x", "y"], "nCC": 0.5}), "nCC")
