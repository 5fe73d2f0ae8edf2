import os
from pathlib import Path

import numpy as np
import pytest

from hybnb import example, read_table


@pytest.fixture
def rng():
    return np.random.default_rng(2006)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("HYBNB_DATA"):
        pytest.skip("set HYBNB_DATA to the folder of real data")
    return Path(os.environ["HYBNB_DATA"])


@pytest.fixture(scope="session")
def ecoli(real_data):
    table = read_table(real_data / "crosshyb/ecoli_pairs.tsv.gz")
    return table.assign(y=np.log(table.filter(like="intensity")).mean(axis=1))


@pytest.fixture
def family():
    return read_table(example("crosshyb_pairs.tsv.gz"))
