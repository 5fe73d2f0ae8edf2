import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from hybnb import InputError, SubsetSelector, pair_features
from hybnb.learning.folds import inner_folds
from hybnb.learning.forests import predict_forest
from hybnb.reporting.search_benchmarks import rpart_errors, simulated_table
from hybnb.reporting.timing import MissingPeerError
from hybnb.runtime.threads import using_threads
from hybnb.selection.linear import search_linear
from hybnb.selection.subsets import members
from hybnb.selection.tree_growing import MIN_GAIN
from hybnb.selection.trees import search_trees, tree_at_price

MODELS = ["mlr", "tree", "ann"]


def library_tree(price=0.0):
    return DecisionTreeRegressor(min_samples_leaf=7, min_samples_split=20, ccp_alpha=price)


def test_every_linear_subset_equals_least_squares(rng):
    table = simulated_table(rng, 80, 8)
    table = table._replace(X=table.X * 10.0 ** np.arange(-4, 4) + 5)
    designs = [np.c_[np.ones(80), table.X[:, members(subset)]] for subset in range(256)]
    assert np.allclose(search_linear([table])[0], [np.linalg.lstsq(design, table.y)[1][0] for design in designs])


def test_the_whole_linear_procedure_equals_a_plain_one(rng):
    X, y, *_ = simulated_table(rng, 100, 4)
    folds, predicted = np.arange(100) % 5, np.empty((4, 100))
    for train, test in PredefinedSplit(folds).split():
        fits = [(c, LinearRegression().fit(X[train][:, c], y[train])) for c in map(members, range(1, 16))]
        for c, fit in sorted(fits, key=lambda item: item[1].score(X[train][:, item[0]], y[train])):
            predicted[len(c) - 1, test] = fit.predict(X[test][:, c])
    squared = (predicted - y) ** 2
    error, se = squared.mean(axis=1), squared.std(axis=1, ddof=1) / 10
    selector = SubsetSelector().fit(X, y, folds=folds)
    assert np.allclose(selector.path_[["cv_error", "cv_se"]][1:], np.c_[error, se])
    assert len(selector.predictors_) == 1 + np.argmax(error <= error.min() + se[error.argmin()])


def test_trees_follow_the_pruning_path_of_scikit_learn(rng):
    table = simulated_table(rng, 400, 5)
    prices = library_tree().cost_complexity_pruning_path(table.X, table.y).ccp_alphas
    prices = np.sqrt(prices[1:] * prices[:-1])
    prices = prices[prices > MIN_GAIN * table.y.var()]
    assert len(prices) > 15
    for price in prices:
        expected = library_tree(price).fit(table.X, table.y).predict(table.X)
        assert np.allclose(predict_forest(tree_at_price(table, 400 * price), table.X), expected)


def test_the_tree_search_equals_inner_cross_validation_with_scikit_learn(rng):
    table = simulated_table(rng, 200, 4)
    folds, y, ours = PredefinedSplit(inner_folds(table.groups, 10, 0)), table.y, search_trees([table])[0]
    for subset in (1, 6, 11, 15):
        X, floor = table.using(subset).X, MIN_GAIN * y.var()
        path = library_tree().cost_complexity_pruning_path(X, y).ccp_alphas
        path = np.r_[path[path > floor][::-1], floor]
        prices = np.r_[1e9, np.sqrt(path[1:] * path[:-1])]
        squared = np.array([(cross_val_predict(library_tree(price), X, y, cv=folds) - y) ** 2 for price in prices])
        error = squared.mean(axis=1)
        price = prices[np.argmax(error <= error.min() + squared[error.argmin()].std() / np.sqrt(200))]
        assert ours[subset] == pytest.approx(((library_tree(price).fit(X, y).predict(X) - y) ** 2).sum())


def test_the_tree_search_agrees_with_rpart(rng):
    table = simulated_table(rng, 600, 7)
    try:
        theirs, _ = rpart_errors(table, np.arange(1, 128))
    except MissingPeerError as missing:
        pytest.skip(f"{missing} is not installed")
    assert np.isclose(search_trees([table])[0, 1:], theirs).mean() > 0.9


def assert_as_good_as_scikit_learn(X, y, folds, groups=None):
    selector = SubsetSelector("ann").fit(X, y, groups, folds)
    theirs = []
    for solver, units in (("lbfgs", 4), ("lbfgs", 8), ("adam", 8)):
        settings = {"learning_rate_init": 0.01, "early_stopping": solver == "adam", "n_iter_no_change": 30}
        network = MLPRegressor(
            hidden_layer_sizes=(units,), activation="tanh", solver=solver, random_state=0, **settings
        )
        with warnings.catch_warnings(action="ignore"):
            predicted = cross_val_predict(make_pipeline(StandardScaler(), network), X, y, cv=PredefinedSplit(folds))
        theirs.append(np.mean((predicted - y) ** 2))
    ours = selector.path_["cv_error"].iloc[-1]
    print(f"held-out error: ours {ours:.3f}, scikit-learn {np.round(theirs, 3)}")
    assert ours < 1.05 * min(theirs)


def test_networks_are_as_good_as_scikit_learn(rng):
    table = simulated_table(rng, 900, 4)
    assert_as_good_as_scikit_learn(table.X, table.y, np.arange(900) % 5)


@pytest.mark.slow
def test_networks_are_as_good_as_scikit_learn_on_real_data(ecoli):
    X = pair_features(ecoli["probe"], ecoli["target"])[
        ["sw_score", "probe_folding", "longest_match", "longest_match_gc"]
    ]
    assert_as_good_as_scikit_learn(X, ecoli["y"], ecoli["fold"], ecoli["group"])


@pytest.mark.parametrize("model", MODELS)
def test_planted_predictors_are_found_and_noise_gives_no_gain(rng, model):
    X = pd.DataFrame(rng.normal(size=(500, 7)), columns=list("abcdefg")).assign(flat=0.1)
    noise = rng.normal(0, 0.5, 500)
    selector = SubsetSelector(model).fit(X, 2 * np.tanh(2 * X["b"]) - 2 * (X["f"] > 0) + noise)
    assert selector.predictors_ == ["b", "f"]
    assert selector.dropped_ == ["flat"] and "flat" in selector.notes_[0]
    selector.fit(X, noise)
    assert selector.predictors_ == [] and selector.cv_error_ >= noise.var()
    assert np.allclose(selector.predict(X), noise.mean())


@pytest.mark.parametrize("model", MODELS)
def test_thirty_rows_threads_pipelines_and_files(rng, model, tmp_path):
    X = rng.normal(size=(40, 3))
    y = 3 * (X[:, 1] > 0) + X[:, 1] + rng.normal(0, 0.1, 40)
    selector = SubsetSelector(model).fit(X[:30], y[:30])
    assert selector.predictors_ == ["x1"]
    with using_threads(1):
        assert (clone(selector).fit(X[:30], y[:30]).predict(X) == selector.predict(X)).all()
    selector.save(tmp_path / "model.hybnb")
    loaded = SubsetSelector.load(tmp_path / "model.hybnb")
    assert (loaded.predict(X) == selector.predict(X)).all() and loaded.path_.equals(selector.path_)
    assert np.mean((cross_val_predict(make_pipeline(StandardScaler(), selector), X, y) - y) ** 2) < 0.3 * y.var()


def test_groups_stop_a_model_from_remembering_its_rows(rng):
    groups = np.repeat(np.arange(20), 30)
    X, y = rng.normal(size=(20, 2))[groups], rng.normal(size=20)[groups]
    assert SubsetSelector("tree").fit(X, y).cv_error_ < 0.2 * y.var()
    assert SubsetSelector("tree").fit(X, y, groups).cv_error_ > 0.7 * y.var()


def test_a_held_out_response_does_not_reach_its_own_prediction(rng):
    X, y, *_ = simulated_table(rng, 200, 4)
    folds = np.arange(200) % 5
    for model in MODELS:
        fits = [
            SubsetSelector(model).fit(X, response, folds=folds) for response in (y, y + 9.0 * (folds == 0) * X[:, 3])
        ]
        assert fits[0].winners_.query("fold == 0").equals(fits[1].winners_.query("fold == 0"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:10], y[:10]), "10 rows are too few"),
        (lambda X, y: (np.tile(X, 10), y), "30 predictors make 1,073,741,823 subsets"),
        (lambda X, y: (np.where(X > 1, np.nan, X), y), "must be a finite number"),
        (lambda X, y: (pd.DataFrame(X).assign(name="p1"), y), "'name' is p1"),
        (lambda X, y: (X, np.where(y > 1, np.nan, y)), "response is missing"),
        (lambda X, y: (X, y, np.zeros(50)), "one group"),
        (lambda X, y: (X, y, None, y), "whole number"),
    ],
)
def test_bad_input(rng, change, message):
    with pytest.raises(InputError, match=message):
        SubsetSelector().fit(*change(rng.normal(size=(50, 3)), rng.normal(size=50)))


def test_a_tree_names_only_the_predictors_that_it_uses(ecoli):
    for rows in (40, 60, 150):
        X = pair_features(ecoli["probe"][:rows], ecoli["target"][:rows])
        selector = SubsetSelector("tree").fit(X, ecoli["y"][:rows])
        assert 1 <= len(selector.predictors_) <= 3
        for name in selector.predictors_:
            assert (selector.predict(X.assign(**{name: X[name].min()})) != selector.predict(X)).any()
