import gzip
import json

import numpy as np
import pandas as pd
import pytest
from helpers import dna, hybnb, other_strand

from hybnb import CrossHybModel, InputError, audit_probes, find_matches, read_table
from hybnb.crosshyb.shares import as_model, predicted_shares
from hybnb.datasets.genome import with_mismatches
from hybnb.design.audit import run_audit
from hybnb.features.alignment import align_pairs
from hybnb.features.duplexes import _COLDEST, _MIXING, Duplexes
from hybnb.features.encoding import encode_pairs


@pytest.fixture
def around(rng):
    return lambda *inserts: dna(rng, 200) + "".join(insert + dna(rng, 200) for insert in inserts)


def one(probe, reference, **options):
    return audit_probes([probe], reference, **options).iloc[0]


@pytest.mark.parametrize("length", [20, 25, 50, 60, 120, 500])
def test_unique_probes_pass_on_either_strand(rng, around, length):
    probes = [dna(rng, length) for _ in range(40)]
    genome = around(*probes[:20], *map(other_strand, probes[20:]))
    table = audit_probes(probes, {"chr": genome})
    assert (
        (table["verdict"] == "pass").mean() >= 0.85
        and (table["verdict"] != "fail").all()
        and (table["loci"] == 1).all()
    )
    sliced = [genome[row.start : row.end] for row in table.itertuples()]
    assert sliced[:20] + list(map(other_strand, sliced[20:])) == probes


@pytest.fixture(scope="module")
def blind_model():
    """A model that thinks nothing short of a perfect match ever binds."""
    rng = np.random.default_rng(0)
    probes = [dna(rng, 60) for _ in range(60)]
    targets = [with_mismatches(rng, probe, 0 if k < 20 else 4 + k // 4) for k, probe in enumerate(probes)]
    return CrossHybModel().fit(
        pd.DataFrame({"probe": probes, "target": targets}), np.where(np.arange(60) < 20, 9.0, 0.0)
    )


@pytest.mark.parametrize("length", [20, 27, 35, 60, 200])
def test_the_hard_rules_hold_whatever_the_model_says(rng, around, blind_model, length):
    probes = [dna(rng, length) for _ in range(150)]
    others = [with_mismatches(rng, probe, length * 15 // 100) for probe in probes[:100]]
    others += [probe[rng.integers(length - 19) :][:20] for probe in probes[100:]]
    genome = [around(*probes), around(*others[::2], *map(other_strand, others[1::2]))]
    assert (audit_probes(probes, genome, model=blind_model, max_share=1)["verdict"] == "fail").all()


def test_just_inside_the_rules_passes(rng, around):
    probe = dna(rng, 60)
    near = "N" + probe[20:39] + "N"
    assert one(probe, [around(probe, near)])[["verdict", "off_targets", "off_target_run"]].tolist() == ["pass", 1, 19]
    assert one(probe, [around(probe, near)], max_run=19)["verdict"] == "fail"


def test_a_second_copy_is_an_off_target_wherever_it_lies(rng, around):
    probe = dna(rng, 50)
    for reference in ([around(probe, probe)], [around(probe + probe)], [around(probe), other_strand(probe)]):
        row = one(probe, reference, loci={0: "0"}, groups={"0": "gene"})
        assert (row["verdict"], row["share"]) == ("fail", 1) and "second perfect copy" in row["reason"]


def test_a_probes_own_locus_is_never_its_off_target(rng, around):
    half = dna(rng, 25)
    for probe in (half + other_strand(half), half + "ACGTA" + half):
        assert one(probe, [around(probe)])[["loci", "off_targets", "share"]].tolist() == [1, 0, 0]


def test_groups_targets_and_strands(rng, around):
    probe = dna(rng, 50)
    isoforms = {"t1": around(other_strand(probe)), "t2": around(other_strand(probe)), "antisense": around(probe)}
    groups = {"t1": "gene", "t2": "gene"}
    assert (
        one(probe, isoforms, groups=groups)["verdict"]
        == one(probe, isoforms, sample_strand="sense")["verdict"]
        == "fail"
    )
    row = one(probe, isoforms, groups=groups, sample_strand="sense")
    assert row[["verdict", "loci", "target"]].tolist() == ["pass", 2, "gene"]
    assert one(probe, {"t": around(probe)}, sample_strand="sense")["problems"] == "wrong strand"

    host, transgene = {"host": around()}, {"gfp": around(probe)}
    assert one(probe, host)["problems"] == "no locus of its own"
    assert one(probe, host, targets=transgene)[["verdict", "target"]].tolist() == ["pass", "gfp"]
    assert "host:200-250" in one(probe, {"host": around(probe)}, targets=transgene)["reason"]


def test_a_named_locus_is_believed_only_if_the_probe_matches_it(rng, around, tmp_path):
    probe = dna(rng, 50)
    genome = {"a": around(probe), "b": around(with_mismatches(rng, probe, 2)), "c": around()}
    assert "second perfect copy at a:" in one(probe, genome, loci={0: "b"})["reason"]
    assert one(probe, {"b": genome["b"]}, loci={0: "b"})["problems"] == "imperfect match to its target"
    assert (
        one(probe, {"b": genome["b"]})["problems"]
        == one(probe, genome, loci={0: "c"})["problems"]
        == "no locus of its own"
    )
    assert "its target d is not in the reference" in one(probe, genome, loci={0: "d"})["reason"]
    (tmp_path / "loci.bed").write_text("track name=mine\nchr\t450\t500\t007\n")
    (tmp_path / "probes.csv").write_text(f"ID;Sequence;Target;Start;End\n007;{probe};chr;450;500\n")
    twice = {"chr": around(probe, probe)}
    assert audit_probes({"007": probe}, twice, loci=tmp_path / "loci.bed")["start"][0] == 450
    assert audit_probes(tmp_path / "probes.csv", twice)[["id", "start"]].iloc[0].tolist() == ["007", 450]


def test_where_the_search_cannot_vouch_the_verdict_is_warn(rng, around):
    probe = dna(rng, 50)
    isoforms = {f"t{k}": around(probe) for k in range(5)}
    rows = [
        one(probe[:25] + "N" + probe[26:], [around(probe)]),
        one(probe[:12], [around(probe)]),
        one(probe, isoforms, groups=dict.fromkeys(isoforms, "gene"), max_hits=3),
    ]
    assert all(row["verdict"] == "warn" and "cannot vouch" in row["reason"] for row in rows)


def test_a_probes_own_flaws_are_warnings(rng, around):
    half = dna(rng, 24, "GCAT")
    probes = {
        "extreme GC content": dna(rng, 50, "ATATATATATATGC"),
        "long run of one base": dna(rng, 20) + "G" * 9 + dna(rng, 21),
        "low complexity": dna(rng, 13) + "CA" * 12 + dna(rng, 13),
        "strong folding": half + "AAAA" + other_strand(half),
    }
    for row in audit_probes(probes, [around(*probes.values())]).itertuples():
        assert row.verdict == "warn" and row.id in row.problems


def test_shares_fall_with_mismatches_and_say_when_they_rest_on_physics(rng):
    for length, unfamiliar in ((60, False), (30, True)):
        probes = [dna(rng, length) for _ in range(30)]
        means = []
        for share in (0.03, 0.1, 0.3):
            pairs = pd.DataFrame(
                {"probe": probes, "target": [with_mismatches(rng, p, round(share * length)) for p in probes]}
            )
            shares = predicted_shares(as_model(None), pairs)
            assert ((shares["low"] <= shares["share"]) & (shares["share"] <= shares["high"])).all()
            assert (shares["unfamiliar"].str.contains("probe length") == unfamiliar).all()
            means.append(shares["share"].mean())
        assert means[0] > 0.3 and means[0] > means[1] > means[2] and means[2] < 0.01


def test_the_drop_in_melting_temperature_equals_trying_every_stretch(rng):
    probes = [dna(rng, 30) for _ in range(30)]
    duplexes = Duplexes(
        align_pairs(encode_pairs(probes, [with_mismatches(rng, p, 4) for p in probes]), with_partners=True)
    )
    stretches = [(i, j) for i in range(29) for j in range(i + 1, 30)]

    def highest(steps):
        sums = np.array([steps[:, i:j].sum(axis=1) for i, j in stretches])
        return max(_COLDEST, *(h / (s + _MIXING) for h, s in sums if h < 0 and s + _MIXING < 0))

    actual, perfect = (np.split(steps, 30, axis=1) for steps in duplexes._steps)
    assert np.allclose(
        duplexes.tm_drop(), [max(highest(p) - highest(a), 0) for a, p in zip(actual, perfect, strict=True)]
    )


def test_real_probes_without_a_match_fail_and_bright_ones_are_predicted_bright(ecoli, real_data):
    pairs = ecoli[::5]
    audit = run_audit(pairs["probe"], next((real_data / "origin").glob("GCF_000019425*")))
    assert (audit.probes["verdict"] == "fail").all() and (audit.probes["loci"] == 0).all()
    # The default model has seen these pairs: this checks the path from the genome to a share, not accuracy.
    assert np.corrcoef(np.log(audit.probes["share"] + 3e-4), pairs["y"])[0, 1] > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_identity": 85}, "fraction"),
        ({"max_run": 12}, "16 or more"),
        ({"sample_strand": "both strands"}, "must be one of"),
        ({"max_shares": 0.2}, "Did you mean 'max_share'"),
        ({"groups": {"x": "g"}}, "None of the grouped records"),
        ({"loci": {"q": "chr"}}, "not among the probes"),
        ({"targets": {"chr": "ACGT"}}, "'chr' is a duplicate"),
        ({"model": __file__}, "not a hybnb model"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        audit_probes({"p": "ACGTTGCAACGGTTAGC"}, {"chr": "ACGT" * 10}, **options)


def test_the_command(rng, around, tmp_path, blind_model):
    good, bad = dna(rng, 60), dna(rng, 60)
    genome = {'<i>chr|1,"x"': around(good, bad).lower(), "007": around(other_strand(with_mismatches(rng, bad, 4)))}
    (tmp_path / "p.fa").write_text(f">NA\n{good}\n></script>\n{bad}\n")
    (tmp_path / "g.fa.gz").write_bytes(gzip.compress("".join(f">{n}\r\n{s}\r\n" for n, s in genome.items()).encode()))
    blind_model.save(tmp_path / "model.hybnb")
    run = hybnb(
        "audit", "--probes", "p.fa", "--reference", "g.fa.gz", "--model", "model.hybnb", "--na-M", "0.3", cwd=tmp_path
    )
    assert run.returncode == 0, run.stderr
    out = tmp_path / "out"
    assert read_table(out / "probes.tsv")[["id", "verdict"]].to_numpy().tolist() == [
        ["NA", "pass"],
        ["</script>", "fail"],
    ]
    expected = find_matches(tmp_path / "p.fa", genome)
    pd.testing.assert_frame_equal(read_table(out / "matches.tsv")[expected.columns], expected, check_dtype=False)
    assert (out / "probes.bed").read_text().splitlines()[0] == '<i>chr|1,"x"\t200\t260\tNA\t1000\t+'
    assert (out / "matches.bed").read_text().split("\t")[::5] == ["007", "-\n"]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("</script>") == 1 and "<i>chr" not in page and "||||" in page and "your own data" in page


def test_the_command_with_no_hits_at_all(rng, tmp_path):
    (tmp_path / "p.fa").write_text(f">p\n{dna(rng, 50)}\n")
    (tmp_path / "g.fa").write_text(f">g\n{dna(rng, 500)}\n")
    run = hybnb("audit", "--probes", "p.fa", "--reference", "g.fa", cwd=tmp_path)
    assert run.returncode == 0 and "Warning" not in run.stderr, run.stderr
    assert json.loads((tmp_path / "out/metrics.json").read_text())["figures"]["fail"] == 1
    assert (tmp_path / "out/matches.tsv").read_text().startswith("probe\treference")


@pytest.mark.parametrize("length", [20, 22, 25, 30])
def test_a_short_probe_fails_on_a_copy_with_one_base_missing_or_added(rng, around, length):
    probes, places = [dna(rng, length) for _ in range(200)], rng.integers(1, length - 1, 200)
    others = [
        p[:k] + (p[k + 1 :] if n % 2 else dna(rng, 1) + p[k:])
        for n, (p, k) in enumerate(zip(probes, places, strict=True))
    ]
    assert (audit_probes(probes, [around(*probes), around(*others)])["verdict"] == "fail").mean() >= 0.97


def test_nothing_that_the_user_says_hides_a_real_off_target(rng, around):
    probe, unit = dna(rng, 50), dna(rng, 25)
    twice, near = {"a": around(probe), "b": around(probe)}, with_mismatches(rng, probe, 1)
    table = pd.DataFrame({"id": ["x", "y"], "sequence": [probe, unit], "target": ["b", None]})
    rows = [
        one(probe, twice, groups={"a": None, "b": np.nan}),
        one(probe, {"a": around(probe, near)}, groups={"a": "gene"}),
        one(2 * unit, [around(2 * unit + with_mismatches(rng, unit, 1))]),
        one(probe, {"a": around(probe)}, loci=pd.DataFrame({"id": [0], "target": "a", "start": 249, "end": 299})),
        audit_probes(table, {"a": around(probe, unit), "b": around()}, loci={"y": "a"}).iloc[0],
    ]
    assert [row["verdict"] for row in rows] == ["fail"] * 5


def test_numbers_and_plain_lists_serve_as_names(rng, around):
    probes = pd.DataFrame({"sequence": [dna(rng, 50), dna(rng, 50)], "target": [1, None]})
    assert audit_probes(probes, {"1": around(*probes["sequence"])})["verdict"].tolist() == ["pass", "pass"]
    assert one(probes["sequence"][0], [around()], targets=[around(probes["sequence"][0])])["target"] == "target_0"
