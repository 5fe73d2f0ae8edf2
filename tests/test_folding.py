import numpy as np
import pytest
from helpers import dna, other_strand

from hybnb import InputError, fold_energy
from hybnb.reporting.sequence_benchmarks import vienna_energies


@pytest.mark.parametrize(("celsius", "letters"), [(37, "ACGT"), (60, "GCGCAT"), (12.5, "ACGTACGTN"), (37, "GTGTAC")])
def test_energies_equal_viennarna(rng, celsius, letters):
    sequences = [dna(rng, (1, 80), letters) for _ in range(800)] + [dna(rng, (80, 250), letters) for _ in range(25)]
    assert fold_energy(sequences, celsius).tolist() == vienna_energies(sequences, celsius).tolist()


def test_real_energies_equal_viennarna(ecoli):
    sequences = [*ecoli["probe"], *ecoli["target"][:10]]
    assert fold_energy(sequences).tolist() == vienna_energies(sequences).tolist()


def test_energies_beyond_16_bits(rng):
    stem = dna(rng, 220, "GC")
    sequences = [stem + "A" * 40 + other_strand(stem), "GGGCAAAAGCCC", stem[:90] + "A" * 600 + other_strand(stem[:90])]
    assert fold_energy(sequences).tolist() == vienna_energies(sequences).tolist()
    assert fold_energy(sequences)[0] < -330


def test_a_long_probe_among_short_ones():
    assert np.allclose(fold_energy(["A" * 1988 + "GGGCAAAAGCCC", "ACGT"]), vienna_energies(["AGGGCAAAAGCCC", "ACGT"]))


def test_a_temperature_in_kelvin_is_refused():
    with pytest.raises(InputError, match="Celsius"):
        fold_energy(["ACGT"], 310.15)
