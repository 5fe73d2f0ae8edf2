import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from hybnb.learning.forests import joined, mean_and_spread, predict_forest
from hybnb.learning.growing import Rules, binned, grow_tree
from hybnb.learning.many_trees import average_trees, boost_trees
from hybnb.runtime.threads import using_threads


def state(rng):
    return rng.bit_generator.random_raw(1)


def surface(rng, rows):
    X = rng.random((rows, 6), np.float32).astype(float)
    X[:, 4], X[:, 5] = np.round(3 * X[:, 4]), 7
    return X, np.sin(5 * X[:, 0]) + 2 * X[:, 1] * X[:, 2] + 0.3 * X[:, 4] + rng.normal(0, 0.3, rows)


@pytest.mark.parametrize("seed", range(40))
def test_a_tree_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    X, y = surface(rng, rows := rng.integers(2, 400))
    weights = rng.integers(seed % 2, 4, rows) + (np.arange(rows) == 0)
    rules = Rules(6, *map(int, (rng.integers(1, 9), rng.integers(2, 20), rng.integers(1, 12), rng.integers(2, 60))))
    library = DecisionTreeRegressor(
        min_samples_leaf=rules.min_leaf,
        min_samples_split=rules.min_split,
        max_depth=rules.max_depth,
        max_leaf_nodes=rules.max_leaves,
    ).fit(X, y, weights)
    tree = grow_tree(binned(X, 512), y, 1.0 * weights, rules, state(rng))
    assert np.allclose(tree.fitted[weights > 0], library.predict(X)[weights > 0])
    assert np.allclose(predict_forest(joined([tree[:2]], 1), X)[weights > 0], tree.fitted[weights > 0])


@pytest.mark.parametrize("random_cuts", [False, True])
def test_thresholds_keep_to_the_bins(rng, random_cuts):
    X, y = surface(rng, 25_000)
    tree = grow_tree(binned(X, 100), y, np.ones(len(y)), Rules(2, min_leaf=20, random_cuts=random_cuts), state(rng))
    assert np.array_equal(predict_forest(joined([tree[:2]], 1), X), tree.fitted)


def test_boosting_is_scikit_learns(rng):
    X, y = surface(rng, 250)
    library = GradientBoostingRegressor(n_estimators=30, max_depth=3, min_samples_leaf=10, init="zero").fit(X, y)
    ours = boost_trees(X, y, 30, 0.1, Rules(6, min_leaf=10, max_depth=3), 0)
    assert np.allclose(predict_forest(ours, X), library.predict(X))


@pytest.mark.parametrize("library", [RandomForestRegressor, ExtraTreesRegressor])
def test_forests_err_like_scikit_learns_on_any_number_of_threads(rng, library):
    (X, y), (new, truth) = surface(rng, 600), surface(rng, 3000)
    rules = Rules(3, min_split=6, random_cuts=library is ExtraTreesRegressor)
    theirs = library(150, max_features=3, min_samples_split=6, random_state=0).fit(X, y).predict(new)
    forest, out_of_bag = average_trees(X, y, 150, rules, 0)
    error = np.mean(((ours := predict_forest(forest, new)) - truth) ** 2)
    assert error == pytest.approx(np.mean((theirs - truth) ** 2), rel=0.03)
    assert rules.random_cuts or np.mean((out_of_bag - y) ** 2) == pytest.approx(error, rel=0.2)
    with using_threads(1):
        assert np.array_equal(predict_forest(average_trees(X, y, 150, rules, 0)[0], new), ours)


def test_the_spread_is_that_of_the_quantile_forests_weights(rng):
    X, y = surface(rng, 330)
    y, weights, trees = y[:300], np.zeros((30, 300)), []
    for drawn in rng.multinomial(300, np.full(300, 1 / 300), 10):
        trees.append(grow_tree(binned(X[:300], 300), y, 1.0 * drawn, Rules(2, min_split=6), state(rng)))
        leaf = predict_forest(joined([trees[-1][:2]], 1), X)  # no two leaves have the same mean
        together = (leaf[300:, None] == leaf[:300]) * drawn
        weights += together / together.sum(axis=1, keepdims=True) / 10
    forest = joined([tree[:2] for tree in trees], 0.1) | {"squares": np.hstack([tree.squares for tree in trees]) / 10}
    assert np.allclose(mean_and_spread(forest, X[300:]), (weights @ y, np.sqrt(weights @ y**2 - (weights @ y) ** 2)))


def test_bins_see_rows_of_a_kind_that_takes_turns():
    X = np.zeros((30_000, 2))
    X[1::4, 0], X[:, 1] = 1, np.nan
    assert binned(X, 256).counts.tolist() == [2, 1]
