import numpy as np
import pandas as pd
import pytest

from hybnb import Glog, InputError, pair_features, simulate_gene_family
from hybnb.crosshyb.response import prepare_response


def two_kinds_of_noise(rng, alpha, additive, multiplicative, rows=1500):
    signal = additive * np.exp(rng.uniform(-2, 7, (rows, 1)))
    return alpha + signal * np.exp(rng.normal(0, multiplicative, (rows, 3))) + rng.normal(0, additive, (rows, 3))


@pytest.mark.parametrize(("alpha", "additive", "multiplicative"), [(100, 20, 0.1), (0, 50, 0.2), (0.002, 0.0005, 0.15)])
def test_glog_recovers_planted_noise(rng, alpha, additive, multiplicative):
    readings = two_kinds_of_noise(rng, alpha, additive, multiplicative)
    readings[rng.random(readings.shape) < 0.05] = np.nan
    glog = Glog().fit(readings)
    assert abs(glog.alpha_ - alpha) < 1.5 * additive
    assert glog.lambda_ == pytest.approx((additive / multiplicative) ** 2, rel=0.35)


def test_no_point_on_a_grid_is_more_likely_than_the_fit(rng):
    y = two_kinds_of_noise(rng, 50, 10, 0.2, rows=200)

    def likelihood(alpha, lam):
        h = np.log(y - alpha + np.sqrt((y - alpha) ** 2 + lam))
        residuals = h - h.mean(axis=0) - h.mean(axis=1, keepdims=True) + h.mean()
        return -y.size / 2 * np.log((residuals**2).mean()) - np.log((y - alpha) ** 2 + lam).sum() / 2

    glog = Glog().fit(y)
    grid = [likelihood(alpha, lam) for alpha in np.linspace(0, 100, 41) for lam in np.geomspace(10, 1e5, 41)]
    assert likelihood(glog.alpha_, glog.lambda_) >= max(grid) - 1e-6


def test_real_readings_give_a_plain_logarithm(ecoli):
    glog = Glog().fit(ecoli.filter(like="intensity"))
    assert glog.lambda_ == 0 and "boundary" in glog.note_ and abs(glog.alpha_) < 0.1


def test_without_replicates_the_logarithm_is_used():
    glog = Glog().fit(np.arange(1.0, 50)[:, None])
    assert "no replicates" in glog.note_ and np.allclose(np.diff(glog.transform([1, np.e])), 1)


def test_clipped_whole_numbers_do_not_break_the_fit(rng):
    readings = two_kinds_of_noise(rng, 0, 3, 0.1).round().clip(0)
    scatter, dim = Glog().fit_transform(readings).std(axis=1), readings.mean(axis=1) < 10
    assert 0.5 < scatter[dim].mean() / scatter[~dim].mean() < 2


def prepared(pairs, **options):
    return prepare_response(pairs, pair_features(pairs["probe"], pairs["target"]), **options)


@pytest.mark.parametrize("seed", range(6))
def test_the_failed_target_is_found_and_no_other(seed):
    for failed in (None, 3):
        pairs = simulate_gene_family(16, failed=failed, seed=seed)
        pairs = pairs[(pairs["probe_id"] != "probe_09")]  # gene 9 is dim for lack of its probe
        targets = prepared(pairs).targets
        assert list(targets.index[targets["failed"]]) == (["gene_03"] if failed else [])


def test_every_reading_is_used_or_accounted_for(family):
    family.loc[0, ["intensity_1", "intensity_2", "intensity_3"]] = np.nan
    family.loc[1, ["intensity_1", "intensity_2", "intensity_3"]] = [0, 9000, 9100]
    family.loc[2, ["intensity_1", "intensity_2", "intensity_3"]] = [-5, 0, 70]
    family.loc[3:5, "intensity_2"] = 65535
    response = prepared(family, transform="log")
    reasons = response.changes.set_index(["line", "column"])["reason"]
    assert response.left_out[0] == "missing" and np.isnan(response.values[0])
    assert "bright replicates" in reasons[1, "intensity_1"]
    assert response.values[1] == pytest.approx(np.log([9000, 9100]).mean(), abs=0.02)
    assert "too dim" in reasons[2, "intensity_1"] and np.isfinite(response.values[2])
    assert "saturated" in reasons[4, "intensity_2"]
    assert response.readings.count().sum() + (response.changes["action"] == "left out").sum() == 3 * len(family)


def test_the_single_replicate_of_the_paper(family, rng):
    for name in ("intensity_1", "intensity_3"):
        family[name] *= np.exp(rng.normal(0, 0.4, len(family)))
    response = prepared(family, replicate="central", transform="log")
    assert response.replicates == ["intensity_2"]
    pd.testing.assert_series_equal(
        response.values.dropna(), np.log(family["intensity_2"])[response.left_out == ""], check_names=False
    )
    with pytest.raises(InputError, match="must be one of"):
        prepared(family, replicate="best")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda pairs: pairs["intensity_2"] * 0, "the replicate shows no signal"),
        (
            lambda pairs: pairs["intensity_2"] / np.where(pairs["target_id"] == "gene_05", 100, 1),
            "failed hybridization",
        ),
        (lambda pairs: pairs["intensity_2"].mask(pairs.index % 50 == 1, -99_999), "lost"),
        (lambda pairs: (pairs["intensity_2"] * 5).mask(pairs.index % 4 == 1), "missing"),
    ],
)
def test_a_bad_replicate_does_not_bend_the_response(damage, reason):
    pairs = simulate_gene_family(16, failed=None)
    damaged = prepared(pairs.assign(intensity_2=damage(pairs)), transform="log", max_intensity=1e9)
    assert damaged.changes["reason"].str.startswith(reason).all() and len(damaged.changes)
    assert np.ptp(damaged.values - prepared(pairs, transform="log", max_intensity=1e9).values) < 0.45


def test_logarithms_are_not_transformed_again(family):
    logged = family.assign(**np.log2(family.filter(like="intensity")))
    with pytest.raises(InputError, match="look like logarithms"):
        prepared(logged)
    assert prepared(logged, transform="none").values[1] == pytest.approx(logged.filter(like="intensity").loc[1].mean())
