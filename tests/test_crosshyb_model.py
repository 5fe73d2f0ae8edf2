import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import other_strand
from sklearn.base import clone

from hybnb import CrossHybModel, InputError, SubsetSelector, example, read_table
from hybnb.learning.estimator import reproducibly
from hybnb.learning.gaussian_process import fit_process, predict_process
from hybnb.runtime.threads import thread_map, using_threads

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def fitted():
    pairs = read_table(example("crosshyb_pairs.tsv.gz"))[:60]
    y = np.log(pairs["intensity_1"])
    return CrossHybModel().fit(pairs, y), pairs, y


@pytest.mark.slow
def test_held_out_error_and_coverage_on_real_pairs(ecoli):
    def held_out(fold):
        train, test = ecoli[ecoli["fold"] != fold], ecoli[ecoli["fold"] == fold]
        return CrossHybModel().fit(train[["probe", "target"]], train["y"]).predict_interval(test[["probe", "target"]])

    with reproducibly():
        result = pd.concat(thread_map(held_out, range(5))).sort_index()
    assert ((result["predicted"] - ecoli["y"]) ** 2).mean() <= 0.48
    assert 0.85 <= ecoli["y"].between(result["low"], result["high"]).mean() <= 0.95


def test_predictions_depend_on_the_sequences_alone(fitted):
    model, pairs, y = fitted
    with using_threads(1):
        again = clone(model).fit(pairs[["probe", "target"]], y)
    assert (again.predict(pairs) == model.predict(pairs)).all()
    turned = pairs.assign(target=pairs["target"].map(other_strand).str.lower())[::-1]
    assert np.allclose(model.predict(turned)[::-1], model.predict(pairs))
    assert np.allclose(model.predict(pairs[:1]), model.predict(pairs)[:1])


def test_odd_pairs_get_an_answer_and_a_remark(fitted):
    answer = fitted[0].predict_interval([["N" * 20, "ACGT"], ["A", "T"], ["ACGT" * 100, "ACGT" * 5000]])
    assert (answer["low"] < answer["predicted"]).all() and (answer["predicted"] < answer["high"]).all()
    assert answer["unfamiliar"].str.contains("probe length").all()


def test_a_process_with_anchors_learns_from_all_rows(rng):
    Z = rng.normal(size=(4500, 2))
    process = fit_process(Z, np.sin(Z[:, 0]) + rng.normal(0, 0.3, 4500), np.log([0.5, 0.01, 1, 0.09]), seed=0)
    assert len(process["anchors"]) == 2000
    assert np.abs(predict_process(process, Z) - np.sin(Z[:, 0])).mean() < 0.025


def test_a_model_file_is_plain_data_and_gives_the_same_answers(fitted, tmp_path):
    model, pairs, _ = fitted
    model.save(path := tmp_path / "model.hybnb")
    loaded = CrossHybModel.load(path)
    pd.testing.assert_frame_equal(loaded.predict_interval(pairs), model.predict_interval(pairs))
    assert loaded.summary_["pairs"] == 60
    with zipfile.ZipFile(path) as archive:
        text = archive.read("model.json").decode()
    assert json.loads(text)["format"] == 1 and "sklearn" not in text and pairs["probe"][0] not in text


def test_a_file_of_format_1_still_opens_and_predicts_as_it_did(family):
    expected = json.loads((STORED / "crosshyb_format_1.json").read_text())
    answer = CrossHybModel.load(STORED / "crosshyb_format_1.hybnb").predict_interval(family[100:110])
    assert np.allclose(answer[["predicted", "low", "high"]], expected, atol=1e-3)


def test_damaged_foreign_and_newer_files_are_refused(fitted, tmp_path):
    fitted[0].save(path := tmp_path / "model.hybnb")
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def rewritten(name, content):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for member, data in (members | {name: content}).items():
                archive.writestr(member, data)
        return buffer.getvalue()

    def array(values):
        np.save(buffer := io.BytesIO(), values)
        return buffer.getvalue()

    links = json.loads(members["model.json"])["content"]["learned"]["ensemble_"]["members"]["extra"]["links"][
        "__array__"
    ]
    for content, message in [
        (whole[: len(whole) // 2], "damaged"),
        (pickle.dumps({"a": 1}), "not a hybnb model"),
        (rewritten(links, array(np.array([{"a": 1}]))), "damaged"),
        (rewritten(links, array(np.load(io.BytesIO(members[links])) * 1000)), "incomplete"),
        (rewritten("model.json", members["model.json"].replace(b'"format": 1', b'"format": 2')), "Upgrade hybnb"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            CrossHybModel.load(path)
    path.write_bytes(whole)
    with pytest.raises(InputError, match="holds a CrossHybModel"):
        SubsetSelector.load(path)
