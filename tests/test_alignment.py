import numpy as np
import pandas as pd
import parasail
import pytest
from helpers import dna, mutated, other_strand

from hybnb import InputError, align, pair_features
from hybnb.features.alignment import align_pairs
from hybnb.features.encoding import bases, encode_pairs
from hybnb.runtime.threads import using_threads

MATRIX = parasail.matrix_create("ACGTN", 5, -4)
MATRIX.set_value(4, 4, -4)


def oracle(probe, target):
    return parasail.sw_scan_32(probe, target, 16, 4, MATRIX).score


def on_both_strands(probe, target):
    return max(oracle(probe, target), oracle(probe, other_strand(target)))


def related_pairs(rng, count, letters="ACGT"):
    probes = [dna(rng, (15, 200), letters) for _ in range(count)]
    copies = [mutated(rng, probe, rng.uniform(0, 0.6), rng.uniform(0, 0.08)) for probe in probes]
    targets = [dna(rng, (0, 200), letters) + copy + dna(rng, (0, 200), letters) for copy in copies]
    return probes, [other_strand(target) if rng.random() < 0.5 else target for target in targets]


@pytest.mark.parametrize("letters", ["ACGT", "ACGTACGTN", "AAAT"])
def test_scores_equal_parasail(rng, letters):
    probes, targets = related_pairs(rng, 1500, letters)
    assert pair_features(probes, targets)["sw_score"].tolist() == list(map(on_both_strands, probes, targets))


def test_real_scores_equal_parasail(ecoli):
    scores = pair_features(ecoli["probe"], ecoli["target"])["sw_score"].tolist()
    assert scores == list(map(on_both_strands, ecoli["probe"], ecoli["target"])) == ecoli["best_score"].tolist()


def test_the_traced_alignment_earns_its_score_identity_and_overlap(rng):
    found = align_pairs(encode_pairs(*related_pairs(rng, 1000, "ACGTACGTN")), with_partners=True)
    for k, row in enumerate(found.table.itertuples()):
        probe = bases(found.pairs.probes, found.pairs.probe_of[k])
        target = bases(found.pairs.targets, found.pairs.target_of[k])
        i = np.flatnonzero(bases(found.partners, k) >= 0)
        j = bases(found.partners, k)[i]
        matches, gaps = ((probe[i] == target[j]) & (probe[i] < 4)).sum(), np.r_[np.diff(i), np.diff(j)] - 1
        assert 5 * matches - 4 * (len(i) - matches) - (12 + 4 * gaps[gaps > 0]).sum() == row.score
        assert (row.overlap, row.identity) == (len(i) + gaps.sum(), matches / row.overlap)
        assert (row.probe_start, row.probe_end, row.target_start, row.target_end) == (i[0], i[-1] + 1, j[0], j[-1] + 1)


def test_mixed_lengths_up_to_the_largest(rng):
    probes = [dna(rng, length) for length in (15, 50, 51, 52, 2000)]
    targets = [dna(rng, 10), dna(rng, 90_000) + "".join(probes) + dna(rng, 7000), mutated(rng, probes[-1], 0.2, 0.02)]
    found = align(probes, targets, strands="+")
    assert found["score"].tolist() == [oracle(probe, target) for probe in probes for target in targets]
    assert found.query("target == 1")["identity"].tolist() == [1] * 5


def test_positions_refer_to_the_target_as_written(rng):
    probe = dna(rng, 30)
    target = dna(rng, 17) + other_strand(probe) + dna(rng, 50)
    row = align(pd.Series({"007": probe}), pd.Series({"NA": target})).iloc[0]
    assert row[["probe", "target", "strand", "target_start", "target_end"]].tolist() == ["007", "NA", "-", 17, 47]


def test_features_do_not_depend_on_spelling_strand_neighbours_or_threads(rng):
    probes, targets = related_pairs(rng, 600)
    clean = pair_features(probes, targets)
    messy = [f" {probe[:7].lower()}\n{probe[7:].replace('T', 'U')}" for probe in probes]
    with using_threads(1):
        pd.testing.assert_frame_equal(pair_features(messy, map(other_strand, targets)), clean)
    pd.testing.assert_frame_equal(pair_features(probes[:3], targets[:3]), clean[:3])


def test_runs_and_dinucleotides_equal_brute_force(rng):
    probes, targets = (
        [dna(rng, (15, 40), "ACGTAAN") for _ in range(60)],
        [dna(rng, (20, 90), "ACGTAAN") for _ in range(60)],
    )
    words = [a + b for a in "ACGT" for b in "ACGT"]

    def counts(sequence):
        return np.array([sum(sequence[k : k + 2] == word for k in range(len(sequence))) for word in words])

    for probe, target, row in zip(probes, targets, pair_features(probes, targets).itertuples(), strict=True):
        strands = target, other_strand(target)
        pieces = {probe[i:j] for i in range(len(probe)) for j in range(i + 1, len(probe) + 1)}
        shared = [piece for piece in pieces if "N" not in piece and any(piece in strand for strand in strands)]
        length, strong = max((len(piece), piece.count("G") + piece.count("C")) for piece in shared)
        assert (row.longest_match, row.longest_match_gc) == (length, strong / length)
        n = min(len(probe), len(target)) - 1
        variance = np.array([21 * n - 6 if word[0] == word[1] else 13 * n + 2 for word in words]) / 256
        ordered = [sorted([probe, strand], key=len) for strand in strands]
        differences = [counts(a) - counts(b[k : k + n + 1]) for a, b in ordered for k in range(len(b) - n)]
        assert row.dinucleotide_distance == pytest.approx(
            np.sqrt((np.square(differences) / variance).sum(axis=1).min())
        )


def test_ambiguous_bases_never_match():
    row = pair_features(["NNNNRYNNNNNNNNNN"], ["NNNNRYNNNNNNNNNN"]).iloc[0]
    assert row[["sw_score", "identity", "overlap", "longest_match", "probe_folding"]].tolist() == [0] * 5


def test_nothing_in_nothing_out():
    assert align([], ["ACGT"]).empty and align(["ACGT"], []).empty and pair_features([], []).shape == (0, 12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: align(["ACGX"], ["ACGT"]), "'X' at position 4"),
        (lambda: align(["ACGT", None], ["ACGT"]), "probe 1: None is not a sequence"),
        (lambda: align([" "], ["ACGT"]), "empty"),
        (lambda: align(["A" * 7000], ["ACGT"]), "limit is 3,000"),
        (lambda: align(pd.Series(["AC", "GT"], ["a", "a"]), ["ACGT"]), "duplicate"),
        (lambda: align(["ACGT"], ["ACGT"], strands="plus"), "must be one of"),
        (lambda: pair_features(["ACGT"], ["ACGT", "GG"]), "1 probes but 2 targets"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
