import numpy as np
import pytest
from Bio.SeqUtils import MeltingTemp
from helpers import dna, other_strand

from hybnb import InputError, duplex_energy, melting_temperature, read_table


@pytest.mark.parametrize(("na", "mg"), [(1, 0), (0.05, 0), (0.05, 0.0015), (0.005, 0.01), (0.5, 0.001)])
def test_dna_equals_biopython_in_every_buffer(rng, na, mg):
    probes = [dna(rng, (12, 80)) for _ in range(200)]
    buffer = {"Na": na * 1000, "Mg": mg * 1000, "dnac1": 250, "dnac2": 250, "saltcorr": 5}
    expected = [MeltingTemp.Tm_NN(probe, **buffer) for probe in probes]
    assert np.allclose(melting_temperature(probes, na_M=na, mg_M=mg, strand_conc_M=5e-7), expected, atol=0.02)


def test_mismatches_and_hybrids_equal_biopython(rng):
    probes = [dna(rng, 21) for _ in range(200)]
    targets = [other_strand(probe[:10] + dna(rng, 1) + probe[11:]) for probe in probes]
    buffer = {"Na": 1000, "dnac1": 500, "dnac2": 500, "saltcorr": 5}
    expected = [MeltingTemp.Tm_NN(p, c_seq=t[::-1], **buffer) for p, t in zip(probes, targets, strict=True)]
    assert np.allclose(melting_temperature(probes, 1, targets=targets), expected, atol=0.02)
    expected = [MeltingTemp.Tm_NN(probe, nn_table=MeltingTemp.R_DNA_NN1, **buffer) for probe in probes]
    assert np.allclose(melting_temperature(probes, 1, rna="probe"), expected, atol=0.02)
    assert np.allclose(melting_temperature(map(other_strand, probes), 1, rna="target"), expected, atol=0.02)


def test_a_duplex_reads_the_same_from_either_strand(rng):
    probes, targets = [dna(rng, 30) for _ in range(100)], [dna(rng, 30, "ACGTN") for _ in range(100)]
    assert np.allclose(duplex_energy(probes, targets=targets), duplex_energy(targets, targets=probes), equal_nan=True)


def test_measured_melting_temperatures(real_data):
    rows = read_table(real_data / "crosshyb/melting_temperatures.tsv.gz").dropna(subset="n_mismatch")
    rows["error"] = [
        melting_temperature(
            [row.strand1],
            row.na_M,
            row.strand_conc_M,
            targets=[row.strand2],
            rna="probe" if row.hybrid == "RNA/DNA" else None,
        )[0]
        - row.tm_C
        for row in rows.itertuples()
    ]
    errors = rows["error"].abs().groupby([rows["hybrid"], rows["n_mismatch"] > 0]).agg(["size", "count", "mean"])
    print(errors)
    assert errors["mean"]["DNA/DNA", False] <= 1.4
    assert errors["mean"]["RNA/DNA", False] < 3 and errors["mean"]["DNA/DNA", True] < 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"na_M": 50}, "moles per litre"),
        ({"formamide": 30}, "fraction"),
        ({"na_M": 0}, "salt"),
        ({"rna": True}, "probe, target"),
        ({"targets": ["AC"]}, "same length"),
    ],
)
def test_bad_conditions(options, message):
    with pytest.raises(InputError, match=message):
        melting_temperature(["ACGTTGCA"], **options)
