"""Files that released versions wrote must go on giving the answers that were stored beside them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hybnb
from hybnb.zipper.dose_model import BlindModel

STORED = Path(__file__).parent / "stored"
DOSE_MODELS = [hybnb.SignalModel, hybnb.ZipperModel, hybnb.PDNN, hybnb.HeldModel, hybnb.HekstraModel, BlindModel]


def stored(kind):
    """A stored model, its stored input, and the answers that it gave."""
    path = STORED / f"{kind.__name__}_format_1.hybnb"
    record = json.loads(path.with_suffix(".json").read_text())
    return kind.load(path), pd.DataFrame(record["input"]), record


@pytest.mark.parametrize("kind", [*DOSE_MODELS, hybnb.PPBE, hybnb.DifficultyModel, hybnb.SubsetSelector])
def test_a_stored_model_predicts_as_it_did(kind):
    model, table, record = stored(kind)
    assert np.allclose(model.predict(table), record["predicted"], rtol=1e-4)


@pytest.mark.parametrize("kind", DOSE_MODELS)
def test_a_stored_model_infers_as_it_did(kind):
    model, table, record = stored(kind)
    assert np.allclose(model.infer_concentration(table)[["conc_pM", "low", "high"]], record["inferred"], rtol=1e-3)
