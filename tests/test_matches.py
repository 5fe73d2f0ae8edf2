import gzip
import re
import struct

import numpy as np
import pandas as pd
import pytest
from helpers import dna, mutated, other_strand

from hybnb import InputError, align, find_matches, simulate_genome
from hybnb.datasets.genome import with_gap, with_mismatches
from hybnb.features import matches
from hybnb.reporting.sequence_benchmarks import random_dna
from hybnb.runtime.threads import using_threads


def share_found(rng, probes, copies):
    """Plant each copy on a random strand, and see how many are reported there."""
    turned = rng.random(len(copies)) < 0.5
    spacers = random_dna(rng, len(copies), 150)
    pieces = [
        spacer + (other_strand(copy) if turn else copy)
        for spacer, copy, turn in zip(spacers, copies, turned, strict=True)
    ]
    ends = np.cumsum([len(piece) for piece in pieces])
    found = find_matches(probes, ["".join(pieces)])
    middle = (ends - [len(copy) / 2 for copy in copies])[found["probe"]]
    there = ((found["start"] + found["end"]) / 2 - middle).abs() < 0.6 * len(probes[0])
    share = found["probe"][there & ((found["strand"] == "-") == turned[found["probe"]])].nunique() / len(probes)
    print(f"found {share:.2%}")
    return share


@pytest.mark.parametrize(
    ("length", "mismatches", "gap", "least"),
    [
        (50, 10, False, 0.99),
        (50, 8, True, 0.99),
        (20, 3, False, 1),
        (25, 4, False, 1),
        (35, 5, False, 1),
        (15, 2, False, 1),
        (41, 6, False, 0.99),
        (120, 24, True, 0.99),
        (500, 100, True, 0.99),
    ],
)
def test_planted_matches_are_found(rng, length, mismatches, gap, least):
    probes = random_dna(rng, 2000 if 15 < length < 100 else 300, length)
    copies = [with_mismatches(rng, probe, mismatches) for probe in probes]
    assert share_found(rng, probes, [with_gap(rng, copy) for copy in copies] if gap else copies) >= least


@pytest.mark.parametrize("seed", range(12))
def test_every_shared_run_of_16_is_found_as_by_brute_force(seed, monkeypatch):
    monkeypatch.setattr(matches, "_CORE", 1500)
    rng, letters = np.random.default_rng(seed), ["ACGT", "ACGTACGTACGTACGTN", "AAAAAACGT"][seed % 3]
    probes = [dna(rng, (16, 80) if k % 3 else (80, 500), letters) for k in range(15)]

    def piece():
        probe = probes[rng.integers(len(probes))]
        part = (
            probe[rng.integers(len(probe) - 15) :][: rng.integers(14, 24)]
            if rng.random() < 0.8
            else mutated(rng, probe, 0.1, 0.03)
        )
        return (other_strand(part) if rng.random() < 0.5 else part) + dna(rng, rng.choice([0, 1, 5, 60]), letters)

    records = ["".join(piece() for _ in range(rng.integers(1, 60))) for _ in range(8)]
    found, runs = find_matches(probes, records, max_hits=100_000), 0
    for k, probe in enumerate(probes):
        for strand, read in (("+", probe), ("-", other_strand(probe))):
            words = {read[at : at + 16] for at in range(len(read) - 15)}
            for number, record in enumerate(records):
                rows = found[(found["probe"] == k) & (found["reference"] == number) & (found["strand"] == strand)]
                spans = rows[rows["longest_match"] >= 16][["start", "end"]].to_numpy()
                for at in range(len(record) - 15):
                    if record[at : at + 16] in words and "N" not in record[at : at + 16]:
                        runs += 1
                        assert ((spans[:, 0] <= at) & (at + 16 <= spans[:, 1])).any()
    assert runs > 100


def test_each_row_is_a_true_alignment_and_each_locus_comes_once(rng):
    probes = [dna(rng, (30, 200)) for _ in range(150)]
    copies = [mutated(rng, probe, 0.08, 0.01) for probe in probes]
    genome = "".join(dna(rng, 300) + (other_strand(copy) if k % 2 else copy) for k, copy in enumerate(copies))
    found = find_matches(probes, {"chr": genome})
    assert found["probe"].value_counts().max() == 1 and len(found) > 140
    for row in found.itertuples():
        exact = align([probes[row.probe][row.probe_start : row.probe_end]], [genome[row.start : row.end]]).iloc[0]
        assert (row.score, row.strand) == (exact["score"], exact["strand"])
        assert row.score == align([probes[row.probe]], [genome])["score"][0]


def test_real_best_scores_equal_exhaustive_alignment(ecoli, real_data):
    pairs = ecoli[ecoli["best_score"] >= 170]
    found = find_matches(pairs["probe"], next((real_data / "origin").glob("GCF_000019425*")))
    equal = found.groupby("probe")["score"].max().reindex(pairs.index) == pairs["best_score"]
    print(f"{equal.sum()} of {len(equal)} equal")
    assert equal.mean() >= 0.99


def test_no_match_spans_two_records_and_none_is_lost_at_their_ends(rng):
    probe = dna(rng, 15)
    found = find_matches([probe], {"a": "TT" + probe[:8], "b": probe[8:] + "TT", "c": probe, "d": other_strand(probe)})
    assert found[["reference", "start", "end", "strand"]].to_numpy().tolist() == [["c", 0, 15, "+"], ["d", 0, 15, "-"]]


def test_a_repeat_keeps_its_best_hits_and_their_number(rng):
    probe, spacers = dna(rng, 50), random_dna(rng, 30_000, 100)
    genome = "".join(spacer + with_mismatches(rng, probe, 0 if k == 29_000 else 2) for k, spacer in enumerate(spacers))
    found = find_matches([probe, "A" * 50], [genome, "A" * 1_000_000], max_hits=20)
    assert found["probe"].value_counts().tolist() == [20, 20]
    assert found.loc[0, ["start", "score"]].tolist() == [29_000 * 150 + 100, 250]
    assert found["hits"][0] == pytest.approx(30_000, rel=0.01) and found["hits"][20] > 900_000


def test_threads_chunks_and_passes_do_not_change_the_result(tmp_path, monkeypatch):
    probes = simulate_genome(path := tmp_path / "genome.fa", 1_000_000, probes=200)
    whole = find_matches(probes, path)
    own = whole["reference"] + ":" + whole["start"].astype(str) == whole["probe"].str.partition(":")[2]
    assert whole["probe"][own].nunique() == 200 and whole["hits"].max() > 100
    monkeypatch.setattr(matches, "MAX_INDEXED_BASES", 8000)
    monkeypatch.setattr(matches, "_CORE", 30_000)
    with using_threads(1):
        pd.testing.assert_frame_equal(find_matches(probes, path), whole)


def two_bit(records):
    """A 2bit file, by UCSC's specification."""
    bodies, index, offset = [], b"", 16 + sum(5 + len(name) for name in records)
    for name, sequence in records.items():
        body = struct.pack("<I", len(sequence))
        for pattern in ("[Nn]+", "[a-z]+"):
            spans = [match.span() for match in re.finditer(pattern, sequence)]
            body += struct.pack(
                f"<{1 + 2 * len(spans)}I", len(spans), *(a for a, _ in spans), *(b - a for a, b in spans)
            )
        codes = np.array(["TCAG".find(base) % 4 for base in sequence.upper() + "T" * (-len(sequence) % 4)])
        bodies.append(body + bytes(4) + bytes((codes.reshape(-1, 4) @ [64, 16, 4, 1]).tolist()))
        index += bytes([len(name)]) + name.encode() + struct.pack("<I", offset)
        offset += len(bodies[-1])
    return struct.pack("<4I", 0x1A412743, 0, len(records), 0) + index + b"".join(bodies)


def test_every_format_gives_the_same_matches(rng, tmp_path):
    probe = dna(rng, 40)
    records = {
        "007": dna(rng, 101) + probe.lower() + "N" * 300,
        'gi|5|a>b,"c";#': "nn" + other_strand(probe) + dna(rng, 70),
    }
    fasta = "".join(
        f">{name} about it\n" + re.sub("(.{60})", "\\1\n", sequence) + "\n\n" for name, sequence in records.items()
    )
    expected = find_matches([probe], records)
    assert expected[["reference", "start"]].to_numpy().tolist() == [["007", 101], [list(records)[1], 2]]
    variants = [
        fasta.encode(),
        gzip.compress(fasta.replace("\n", "\r\n").encode("utf-8-sig")),
        fasta.replace("\n", "\r").encode("utf-16"),
    ]
    for content in [*variants, b"My genome, build 2\n" + fasta.strip().encode(), two_bit(records)]:
        (tmp_path / "genome").write_bytes(content)
        pd.testing.assert_frame_equal(find_matches([probe], tmp_path / "genome"), expected)


def test_no_hits_is_a_result(rng):
    assert find_matches([dna(rng, 50), "N" * 20], ["N" * 500, dna(rng, 500)]).shape == (0, 13)
    assert find_matches([], ["ACGT"]).shape == (0, 13)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b">a\n" + b"ACGTTGA\n" * 90_000)[:-30], "gzip file is cut off"),
        (b">a\nACGT\n>p53\nMAEPQ\n", "line 4, record p53: 'E' is not a base.*protein"),
        (b">a\nACGT\n>a again\nACGT\n", "'a' is a duplicate"),
        (b"ACGT\n>a\nACGT\n", "not FASTA"),
        (b"id\tsequence\n", "not FASTA"),
        (b"", "empty"),
        (two_bit({"a": "ACGT" * 100})[:-20], "2bit file is cut off"),
    ],
    ids=range(7),
)
def test_a_bad_reference_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "genome.fa").write_bytes(content)
    with pytest.raises(InputError, match=f"genome.fa.*{message}"):
        find_matches(["ACGTACGTACGTACGT"], tmp_path / "genome.fa")
