from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import dna, hybnb, mutated, other_strand

from hybnb import (
    PPBE,
    InputError,
    audit_probes,
    design_probes,
    example,
    fold_energy,
    melting_temperature,
    read_sequences,
    read_table,
    replace_probes,
    run_design,
)
from hybnb.design.brightness import fit_default, quick_terms
from hybnb.design.choosing import choose
from hybnb.features.encoding import encode
from hybnb.runtime.threads import using_threads


def sliced(reference, record, start, end, strand):
    return reference[record][start:end] if strand == "+" else other_strand(reference[record][start:end])


def assert_places_are_right(design, reference, targets=None):
    for p in design.probes.itertuples():
        whole = {**reference, **design.added}
        assert sliced(whole, p.reference, p.reference_start, p.reference_end, p.reference_strand) == p.sequence
        assert targets is None or sliced(targets, p.target, p.start, p.end, p.strand) == p.sequence


def assert_no_shared_20_mer(probes, genes):
    owners = defaultdict(set)
    for probe in probes.itertuples():
        for strand in (probe.sequence, other_strand(probe.sequence)):
            for at in range(len(strand) - 19):
                owners[strand[at : at + 20]].add(probe.target)
    for name, gene in genes.items():
        for word in owners.keys() & (gene[at : at + 20] for at in range(len(gene) - 19)):
            assert owners[word] == {name}


@pytest.fixture
def genes(rng):
    genes = {f"g{k}": dna(rng, (500, 900)) for k in range(4)}
    return genes | {"cousin": mutated(rng, genes["g0"], 0.1, 0.005), "patch": other_strand(genes["g1"][100:400])}


@pytest.mark.parametrize(
    "options", [{}, {"length": 25, "probe_strand": "sense"}, {"length": "40-60", "spacing": 30}, {"length": 150}]
)
def test_probes_pass_the_audit_and_lie_where_they_say(genes, options):
    design = run_design(genes, genes, count=3, **options)
    probes = design.probes
    assert design.targets["target"].tolist() == list(genes) and design.targets["probes"][2:4].eq(3).all()
    assert (design.targets["reason"] != "").equals(design.targets["probes"] < 3)
    assert set(probes["strand"]) == {"+" if "probe_strand" in options else "-"}
    assert (audit_probes(probes.set_index("id")["sequence"], genes)["verdict"] == "pass").all()
    assert (probes["start"] - probes.groupby("target")["end"].shift()).min() >= options.get("spacing", 0)
    assert_places_are_right(design, genes, genes)
    assert_no_shared_20_mer(probes, genes)


def test_a_target_gives_up_only_when_no_window_is_safe(rng):
    """The oracle audits every window."""
    gene = dna(rng, 300)
    genes = {"gene": gene, "paralogue": mutated(rng, gene, 0.13, 0.01)}
    windows = audit_probes([other_strand(gene[at : at + 50]) for at in range(251)], genes)
    fit, free = 0, 0
    for at in np.flatnonzero(windows["verdict"] == "pass"):
        fit, free = (fit + 1, at + 50) if at >= free else (fit, free)
    row = run_design(["gene"], genes, count=6).targets.iloc[0]
    assert 0 < row["probes"] == fit < 6 and row["in_the_way"] == "paralogue"
    assert row["windows"] == 251 == row["usable":].sum()


def test_the_choice_is_the_best_of_all_sets(rng):
    for _ in range(200):
        starts, count = np.sort(rng.choice(60, rng.integers(1, 11), replace=False)), rng.integers(1, 5)
        ends, merit = starts + rng.integers(5, 20, len(starts)), rng.normal(size=len(starts))
        sets = (list(s) for size in range(1, count + 1) for s in combinations(range(len(starts)), size))
        best = max((s for s in sets if (ends[s[:-1]] <= starts[s[1:]]).all()), key=lambda s: (len(s), merit[s].sum()))
        assert choose(starts, ends, merit, count, spread=0).tolist() == best
    starts = np.arange(400_000)
    chosen = choose(starts, starts + 50, rng.normal(size=len(starts)), 4000)
    assert len(chosen) == 4000 and np.diff(chosen).min() >= 50 and np.diff(chosen).max() < 250


def test_options_are_obeyed(rng, tmp_path):
    gene = dna(rng, 3000)
    genes = {"gene": gene[:1000] + gene[1000:1500].lower() + gene[1500:]}
    plain = design_probes(None, genes)
    assert plain["start"].diff().min() > 200 and plain["tm"].std() < 1.5
    assert design_probes(None, genes, three_prime_bias=1)["start"].min() > 2400
    assert len(design_probes(None, genes, density=10)) == 30
    narrow = design_probes(None, genes, (40, 70), min_tm=76, max_tm=77, min_gc=0.45, max_gc=0.55)
    assert ((melting_temperature(narrow["sequence"]) - 76.5) ** 2).max() <= 0.25
    assert (narrow["sequence"].str.count("[GC]") / narrow["sequence"].str.len()).between(0.45, 0.55).all()
    tiled = run_design(None, genes, count=100, avoid="ggnc, TTTT", adapter_5="TTT").probes
    assert len(tiled) > 10 and not ("TTT" + tiled["sequence"]).str.contains("GG.C|TTTT").any()
    (tmp_path / "mask.bed").write_text("track name=m\ngene\t2000\t2900\n")
    (tmp_path / "genes.fa").write_text(f">gene\n{genes['gene']}\n")
    for reference in (genes, tmp_path / "genes.fa"):
        masked = run_design(None, reference, count=100, mask=tmp_path / "mask.bed", mask_lower_case=True)
        assert masked.targets["masked_sequence"][0] == 549 + 949
    with using_threads(1):
        pd.testing.assert_frame_equal(design_probes(["gene"], {"gene": gene}), plain)


def test_a_model_of_the_platform_steers_the_choice(rng):
    probes, genes = [dna(rng, 50) for _ in range(500)], [dna(rng, 2000) for _ in range(3)]
    model = PPBE().fit(probes, [probe[:20].count("A") / 2 for probe in probes])
    chosen = design_probes(genes, genes, model=model)
    assert chosen["sequence"].str[:20].str.count("A").mean() > 8
    assert np.allclose(chosen["brightness"], model.predict(chosen["sequence"]), atol=1e-3)


def test_targets_in_a_genome_however_they_are_given(rng, tmp_path):
    a, b, c = dna(rng, 400), dna(rng, 300), dna(rng, 500)
    genome = {"chr1": dna(rng, 1000) + other_strand(f"{a}GT{dna(rng, 196)}AG{b}") + dna(rng, 100) + c + dna(rng, 50)}
    targets = {"spliced": a + b, "plain": c}
    files = {
        "t.bed": "1\t1000\t1900\tspliced\t0\t-\t0\t0\t0\t2\t300,400\t0,500\nchr1\t2000\t2500\tplain\t0\t+\n",
        "t.gff": "chr1|x|biological_region|9|2550|.|+|.|ID=b\n"
        "chr1|x|region|1|2550|.|+|.|ID=c\nchr1|x|gene|1001|1900|.|-|.|ID=spliced\n"
        "chr1|x|mRNA|1001|1900|.|-|.|ID=t;Parent=spliced\nchr1|x|exon|1001|1300|.|-|.|Parent=t\n###\n"
        "chr1|x|exon|1501|1900|.|-|.|Parent=t\nchr1|x|gene|2001|2500|.|+|.|ID=plain\n##FASTA\n>chr1\nACGT\n",
        "t.gtf": 'chr1|x|exon|1001|1300|.|-|.|gene_id "spliced"; transcript_id "t";\n'
        'chr1|x|exon|1501|1900|.|-|.|gene_id "spliced"; transcript_id "t";\n'
        'chr1|x|exon|2001|2500|.|+|.|gene_id "plain"; gene "spliced";\n',
        "t.fa": f">spliced\n{a}{b}\n>plain\n{c}\n",
    }
    expected = run_design(targets, genome)
    assert expected.added.empty and expected.targets["exon_junction"].tolist() == [49, 0]
    assert_places_are_right(expected, genome, targets)
    for name, text in files.items():
        (tmp_path / name).write_text(text.replace("|", "\t"), newline="\r\n")
        pd.testing.assert_frame_equal(design_probes(tmp_path / name, genome), expected.probes)


def test_a_missing_target_joins_and_its_near_twin_still_counts(rng):
    gene, own = dna(rng, 600), dna(rng, 200)
    reference = {"twin": gene, "other": dna(rng, 500)}
    targets = {"mine": gene[:300] + "A" + gene[300:] + own, "other": dna(rng, 400)}
    design = run_design(targets, reference)
    assert design.added.index.tolist() == ["mine", "target_other"] and design.targets["probes"].tolist() == [4, 5]
    assert design.probes.query("target == 'mine'")["start"].min() > 580
    assert_places_are_right(design, reference, targets)


def test_isoforms(rng):
    a, b, c = (dna(rng, 300) for _ in range(3))
    genes, groups = {"long": a + b + c, "short": a + c}, {"long": "gene", "short": "gene"}
    assert run_design(["long"], genes).probes["start"].between(250, 600).all()
    assert len(design_probes(["long", "short"], genes, groups=groups)) == 10
    for targets in (["gene"], ["long"], genes):
        common = design_probes(targets, genes, count=8, groups=groups, common=True)
        assert set(common["target"]) == {"gene"}
        assert all(other_strand(probe) in isoform for probe in common["sequence"] for isoform in genes.values())
    assert (audit_probes(common, genes, groups=groups)["verdict"] == "pass").all()


def test_a_faulty_first_line_is_not_taken_for_a_title(tmp_path):
    (tmp_path / "t.bed").write_text("My regions\nchr1\tNA\t500\ta\nchr1\t100\t500\tb\n")
    with pytest.raises(InputError, match="line 2: the start is 'NA'"):
        run_design(tmp_path / "t.bed", {"chr1": "ACGT"})


def test_hopeless_targets_are_listed(rng):
    targets = {"short": "ACGTACGT", "unknown": "N" * 200, "repeat": "CA" * 100, "empty": "", "fine": dna(rng, 500)}
    with pytest.warns(UserWarning, match="4 targets got fewer"):
        assert set(design_probes(targets, [dna(rng, 100)])["target"]) == {"fine"}
    for reason, words in zip(
        run_design(targets, [dna(rng, 100)]).targets["reason"],
        ["too short", "ambiguous bases: 151", "151 were removed", "empty", ""],
        strict=True,
    ):
        assert words in reason
    nothing = run_design(["absent"], {"gene": dna(rng, 100)})
    assert nothing.probes.empty and "no record 'absent'" in nothing.targets["reason"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 10}, "within 15 to 150"),
        ({"length": "60-50"}, "shorter first"),
        ({"count": 0}, "count is 0"),
        ({"min_tm": 80, "max_tm": 70}, "lower first"),
        ({"length": 20, "min_tm": 90}, "outside the Tm window"),
        ({"min_gc": 0.6, "max_gc": 0.4}, "min_gc below"),
        ({"length": 15, "min_gc": 0.41, "max_gc": 0.45}, "No probe of that length"),
        ({"density": 30}, "do not fit"),
        ({"probe_strand": "sense", "sample_strand": "sense"}, "cannot bind"),
        ({"avoid": "EcoRI"}, "not a base"),
        ({"spaceing": 3}, "Did you mean 'spacing'"),
    ],
)
def test_contradictions_are_refused_before_anything_is_read(options, message):
    with pytest.raises(InputError, match=message):
        run_design("no.fa", "no.fa", **options)


def test_replacing(rng):
    gene = dna(rng, 400) + "ATATTAAATTTAATATTATAAATTAATTATATTTAAATATAATTAAATTA" + dna(rng, 1200)
    genes = {"gene": gene, "paralogue": gene[780:1000], "copy_1": (twin := dna(rng, 300)), "copy_2": twin}
    old = {"weak": gene[400:450], "bad_1": other_strand(gene[800:850]), "bad_2": gene[900:950], "hopeless": twin[:50]}
    old |= {"stray": dna(rng, 50), "good": gene[1400:1460]}
    design = replace_probes(old, genes, dim=0)
    changes, new = design.replacements.set_index("id"), design.probes
    assert changes["action"].tolist() == ["replaced"] * 3 + ["dropped"] * 2 + ["kept"]
    assert changes["gain"]["weak"] > 2 and changes["shift"].abs().max() <= 200
    assert "copy_2" in changes["reason"]["hopeless"] and new["strand"].tolist() == ["+", "-", "+", "+"]
    assert (new["start"] - new["end"].shift()).min() >= 0
    assert (audit_probes(new.set_index("id")["sequence"], genes)["verdict"] == "pass").all()
    assert_places_are_right(design, genes, genes)
    again = replace_probes(new, genes, ["gene"], dim=0)
    assert again.replacements["action"].eq("kept").all() and again.probes["id"].equals(new["id"])
    mask = pd.DataFrame({"chrom": ["gene"], "start": 1410, "end": 1420})
    assert replace_probes(new, genes, dim=0, mask=mask).replacements["action"].tolist()[-1] == "replaced"
    paralogue_first = {"paralogue": gene[790:860] + dna(rng, 300), "gene": gene}
    assert replace_probes([gene[800:850]], paralogue_first, ["gene"]).probes["reference"].tolist() == ["gene"]
    assert replace_probes(new, genes, dim=1).replacements["gain"].dropna().ge(1.2).all()


def test_the_command(tmp_path):
    genome = read_sequences(example("genome.fa.gz"))
    (tmp_path / "t.bed").write_text(example("regions.bed").read_text() + "chrZ\t1\t99\t<b>=x\t0\t+\n")
    files = ["--targets", tmp_path / "t.bed", "--reference", example("genome.fa.gz")]
    run = hybnb("design", *files, "--adapter-5", "acgt", "--probe-strand", "sense", "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    order, page = read_table(tmp_path / "order.tsv").set_index("id"), (tmp_path / "report.html").read_text()
    for record, start, end, name, _, strand in map(str.split, (tmp_path / "probes.bed").read_text().splitlines()):
        assert "ACGT" + sliced(genome, record, int(start), int(end), strand) == order["sequence"][name]
    assert read_sequences(tmp_path / "probes.fa").tolist() == order["sequence"].str[4:].tolist()
    assert read_table(tmp_path / "targets.tsv")["probes"].tolist() == [5, 5, 0]
    assert order["probe_strand"].str.startswith("sense").all() and "Strand: sense" in page and "<b>=x" not in page


@pytest.mark.parametrize(("name", "count"), [("yeast_cds", 50), ("arabidopsis_cyp_cds", 20)])
def test_real_genes_share_no_20_mer(real_data, name, count):
    genes = read_sequences(real_data / f"sequences/{name}.fa.gz")
    probes = run_design(genes.index[:count].tolist(), genes).probes
    assert len(probes) > 4 * count
    assert_no_shared_20_mer(probes, genes)


def test_the_default_ranks_a_platform_that_it_has_not_seen(real_data):
    tables = [read_table(path) for path in sorted((real_data / "probes").glob("*.tsv.gz"))]
    platforms = [(t["sequence"].tolist(), np.log(t.filter(like="intensity")).mean(axis=1).to_numpy()) for t in tables]
    for k, (probes, y) in enumerate(platforms):
        score = quick_terms(encode(probes), fold_energy(probes)) @ fit_default(platforms[:k] + platforms[k + 1 :])
        ours, by_tm = (y[np.argsort(-s)[: len(y) // 10]].mean() for s in (score, melting_temperature(probes)))
        assert ours > max(by_tm, y.mean()) + 0.1


def test_a_mask_table_may_be_empty_but_must_have_its_columns():
    genes = {"gene": "".join(np.random.default_rng(0).choice(list("ACGT"), 600))}
    nothing = pd.DataFrame({"chrom": ["gene"], "start": 0, "end": 100}).query("start > 0")
    pd.testing.assert_frame_equal(design_probes(None, genes, mask=nothing), design_probes(None, genes))
    with pytest.raises(InputError, match=r"The mask.*chrom"):
        design_probes(None, genes, mask=nothing.rename(columns={"chrom": "record"}))
