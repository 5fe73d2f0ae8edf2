import gzip
import struct
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from helpers import hybnb

from hybnb import InputError, evaluate_methylation, example, predict_methylation, read_table, simulate_methylome
from hybnb.datasets.methylome import EXAMPLES
from hybnb.io import sample_tables
from hybnb.io.annotations import read_genes, read_repeats
from hybnb.methylation.landscape import read_landscape
from hybnb.methylation.profiles import read_profile
from hybnb.runtime.threads import using_threads


@pytest.fixture(scope="module")
def small():
    return simulate_methylome(200_000, samples=3)


@pytest.fixture(scope="module")
def plain(small):
    return predict_methylation(**small.inputs, model="nearest")


def lines(path, template, table, top=""):
    path.write_text(top + "".join(template.format(r=row).replace("|", "\t") + "\n" for row in table.itertuples()))
    return path


def genome_of(small):
    letters = np.full(200_000, "A")
    letters[small.inputs["cpgs"]["start"]], letters[small.inputs["cpgs"]["start"] + 1] = "C", "G"
    return "".join(letters)


def assert_same(result, expected):
    pd.testing.assert_frame_equal(result.sites, expected.sites)
    assert np.allclose(result.beta, expected.beta, atol=2e-4)


def test_sites_and_nearest_neighbours_by_brute_force(small, plain):
    cpgs, probes = (small.inputs[name]["start"].to_numpy() for name in ("cpgs", "positions"))
    first, beyond = small.inputs["repeats"][["start", "end"]].to_numpy().T
    apart = np.abs(cpgs[:, None] - probes).astype(float)
    apart[apart == 0] = np.inf
    in_repeat = ((cpgs[:, None] >= first - 1) & (cpgs[:, None] < beyond)).any(axis=1)
    is_site = in_repeat & ((apart <= 1000).sum(axis=1) >= 2)
    assert plain.sites["start"].tolist() == cpgs[is_site].tolist()
    assert plain.sites["neighbours"].tolist() == (apart[is_site] <= 1000).sum(axis=1).tolist()
    assert plain.facts["too_few_neighbours"] == (in_repeat & ~is_site).sum()
    assert np.allclose(plain.beta, small.inputs["profile"].iloc[apart[is_site].argmin(axis=1)], atol=1e-3)
    own = plain.beta["sample_1"][plain.sites["repeat"] == plain.repeats["repeat"][0]]
    assert np.log2(1 / plain.repeat_beta["sample_1"][0] - 1) == pytest.approx(np.log2(1 / own - 1).mean(), abs=1e-4)


def test_our_model_is_calibrated_reproducible_and_leaves_no_gaps(rng):
    simulated = simulate_methylome(1_000_000, samples=3, seed=1)
    profile = simulated.inputs["profile"]
    inputs = simulated.inputs | {"profile": profile.mask(rng.random(profile.shape) < 0.1)}
    ours = predict_methylation(**inputs)
    new = ~ours.sites["profiled"]
    truth = simulated.truth.loc[ours.sites["start"][new]].to_numpy()
    errors = [
        ((r.beta[new] - truth) ** 2).mean(axis=None) for r in (ours, predict_methylation(**inputs, model="nearest"))
    ]
    assert errors[0] < 0.7 * errors[1] and ours.beta.notna().all(axis=None)
    assert ((ours.beta[new].mean(axis=1).to_numpy()[:, None] - truth) ** 2).mean() > 1.1 * errors[0]
    assert (
        0.85 < ((ours.low[new] <= truth) & (truth <= ours.high[new])).mean(axis=None) < 0.97
    )  # 550 sites to calibrate on
    with using_threads(1):
        assert predict_methylation(**inputs).high.equals(ours.high)


@pytest.mark.parametrize("model", ["svm_linear", "remp"])
def test_published_models_are_the_same_on_any_number_of_threads(small, model):
    with using_threads(1):
        alone = predict_methylation(**small.inputs, model=model)
    assert predict_methylation(**small.inputs, model=model).high.equals(alone.high) and alone.high.notna().any(
        axis=None
    )


def test_a_noisy_sample_gets_wider_intervals(small, rng):
    profile = small.inputs["profile"]
    result = predict_methylation(
        **small.inputs | {"profile": profile.assign(noisy=rng.binomial(4, profile["sample_1"]) / 4)}
    )
    widths = (result.high - result.low).mean()
    assert widths["noisy"] > 1.2 * widths["sample_1"]


def test_profiled_sites_do_not_see_their_own_noise(small, rng):
    def agreement():
        profile = small.inputs["profile"][["sample_1"]].assign(sample_1=rng.random(len(small.inputs["profile"])))
        result = predict_methylation(**small.inputs | {"profile": profile})
        own = result.sites["profiled"]
        measured = profile["sample_1"].set_axis(small.inputs["positions"]["start"])[result.sites["start"][own]]
        return np.corrcoef(result.beta["sample_1"][own], measured)[0, 1]

    assert abs(np.mean([agreement() for _ in range(6)])) < 0.2  # one r, of 91 sites, scatters by 0.1


@pytest.mark.parametrize("model", ["svm_linear", pytest.param("svm_rbf", marks=pytest.mark.slow), "remp"])
def test_published_models_learn(model):
    simulated = simulate_methylome(1_000_000, samples=1)
    result = predict_methylation(**simulated.inputs, model=model, trim=model == "remp", families="Alu")
    assert result.beta["sample_1"].corr(simulated.truth["sample_1"][result.sites["start"]].reset_index(drop=True)) > 0.7
    assert model != "remp" or result.beta.isna().equals(result.spread > 1.7)


def test_profiles_and_manifests_as_users_have_them(small, plain, tmp_path, monkeypatch):
    betas, positions = small.inputs["profile"].astype(float), small.inputs["positions"].eval("one = start + 1")
    notes = '!Series_title\t"x"\n' * 150 + '!Sample_channel_count\t"1"\t"1"\t"1"\n'
    geo = f"{notes}!series_matrix_table_begin\n{betas.rename_axis('ID_REF').to_csv(sep=chr(9))}"
    (tmp_path / "geo.txt.gz").write_bytes(gzip.compress(f"{geo}!series_matrix_table_end\n".encode()))
    (100 * betas).to_csv(tmp_path / "percent.csv", sep=";", decimal=",")
    np.log2(betas / (1 - betas)).to_csv(tmp_path / "from_r.tsv", sep="\t", index_label=False)
    twice = pd.concat([betas.add_suffix(f"_TC2{k}", axis=0) for k in (1, 2)]).assign(**{"a Detection Pval": 0.01})
    twice.to_csv(tmp_path / "v2.csv")
    top = "Illumina, Inc.\n[Assay]\nIlmnID,Name,CHR,MAPINFO\n"
    manifest = lines(tmp_path / "manifest.csv", "{r.id}_TC21,{r.id},1,{r.one}", positions, top)
    manifest.write_text(manifest.read_text() + "rs1,rs1,,\n[Controls]\n1,STAINING,Red,DNP,x\n")
    for head in (1 << 22, 4000):  # the second takes the path of large files
        monkeypatch.setattr(sample_tables, "_HEAD", head)
        for name in ("geo.txt.gz", "percent.csv", "from_r.tsv", "v2.csv"):
            inputs = small.inputs | {"profile": tmp_path / name, "positions": manifest}
            assert_same(predict_methylation(**inputs, model="nearest"), plain)
    monkeypatch.undo()
    rows = np.arange(300_000)
    text = pd.DataFrame({"id": rows, "a": rows / 3e5, "b": 0.5}).to_csv(index=False)
    (tmp_path / "cut.csv").write_text(text[:-5])
    with pytest.raises(InputError, match="line 300001: has 2 cells"):
        sample_tables.read_samples(tmp_path / "cut.csv")


def test_sequencing_files(small, tmp_path):
    land = read_landscape(small.inputs["repeats"], cpgs=small.inputs["cpgs"])
    table = small.inputs["cpgs"].eval("c = start + 1\ng = start + 2\nup = start % 7\ndown = 10 - up\nlevel = up * 10")
    templates = {
        "a.bedGraph": "chr1|{r.start}|{r.end}|{r.level}",
        "strands.cov": "1|{r.c}|{r.c}|{r.top}|{r.up}|3\n1|{r.g}|{r.g}|0|0|{r.rest}",
        "merged.cov": "1|{r.c}|{r.g}|{r.level}|{r.up}|{r.down}",
        "zero.cov": "1|{r.start}|{r.c}|{r.top}|{r.up}|3\n1|{r.c}|{r.g}|0|0|{r.rest}",
    }
    files = [
        lines(tmp_path / name, text, table.eval("rest = down - 3\ntop = 100 * up / (up + 3)"))
        for name, text in templates.items()
    ]
    profile = read_profile(files, None, land)
    assert (
        profile.samples.tolist() == ["a", "strands", "merged", "zero"] and profile.keys.tolist() == land.cpgs.tolist()
    )
    assert np.allclose(profile.betas.T, table["up"] / 10)


def test_annotation_formats_agree(small, tmp_path):
    repeats = small.inputs["repeats"].assign(one=lambda t: t["start"] + 1, sign=lambda t: t["strand"].replace("-", "C"))
    repeats["family"] = np.where(repeats["name"] == "AluSx", "Alu", "L1")
    templates = {
        "a.bed": "chr1|{r.start}|{r.end}|{r.name}|{r.score}|{r.strand}",
        "rmsk.txt": "585|{r.score}|13|6|17|chr1|{r.start}|{r.end}|-249|{r.strand}|{r.name}|SINE|{r.family}|1|300|0|1",
        "a.out": "  {r.score}  1.3 0.6 1.7 chr1 {r.one} {r.end} (249) {r.sign}  {r.name}  X/{r.family}  1 300 (0)  1",
    }
    for name, template in templates.items():
        found = read_repeats(
            lines(tmp_path / name, template, repeats, "   SW  perc\nscore  div.\n\n" * (name == "a.out"))
        )
        assert found.to_numpy().tolist() == repeats[list(found)].to_numpy().tolist()
    tail = '|.|-|.|gene_id "g"; transcript_id "t";\n'
    gtf = f"1|x|exon|101|200{tail}1|x|CDS|151|200{tail}1|x|exon|301|400{tail}1|x|CDS|301|320{tail}"
    (tmp_path / "a.gtf").write_text(gtf.replace("|", "\t"))
    genes = read_genes(tmp_path / "a.gtf")
    assert genes.iloc[:, 5:].to_numpy().tolist() == [[100, 400, 150, 320]] * 2
    land = read_landscape(repeats, tmp_path / "a.gtf", small.inputs["cpgs"])
    at = np.array([120, 160, 250, 350, 2399, 2400])
    regions = [set(row.index[row]) - {"coding_gene", "exon"} for _, row in land.overlaps(at, at + 1).iterrows()]
    assert regions == [{"utr_3"}, {"cds"}, set(), {"utr_5"}, {"upstream"}, set()]


def test_a_genome_by_name_comes_from_a_server_once(small, plain, tmp_path, monkeypatch):
    for folder in ("bigZips", "database"):
        (tmp_path / "hg19" / folder).mkdir(parents=True)
    codes = np.array(["TCAG".index(base) for base in genome_of(small)]).reshape(-1, 4) @ [64, 16, 4, 1]
    head = struct.pack("<4IB4sI4I", 0x1A412743, 0, 1, 0, 4, b"chr1", 25, 200_000, 0, 0, 0)
    (tmp_path / "hg19/bigZips/hg19.2bit").write_bytes(head + codes.astype(np.uint8).tobytes())
    repeats = small.inputs["repeats"].assign(family=lambda t: np.where(t["name"] == "AluSx", "Alu", "L1"))
    rmsk = "585|{r.score}|13|6|17|chr1|{r.start}|{r.end}|-249|{r.strand}|{r.name}|SINE|{r.family}|1|300|0|1"
    ref_gene = "585|{r.name}|chr1|+|{r.start}|{r.end}|{r.end}|{r.end}|1|{r.start},|{r.end},|0|G"
    for name, template, table in (("rmsk", rmsk, repeats), ("refGene", ref_gene, small.inputs["genes"])):
        path = lines(tmp_path / f"hg19/database/{name}.txt.gz", template, table)
        path.write_bytes(gzip.compress(path.read_bytes()))
    run = partial(predict_methylation, small.inputs["profile"], small.inputs["positions"], model="nearest")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HYBNB_UCSC", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HYBNB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert_same(run(genome="hg19"), plain)
        with pytest.raises(InputError, match=r"save it as .*hg38.rmsk\.txt\.gz"):
            run(genome="hg38")
        server.shutdown()
    assert_same(run(genome="hg19"), plain)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("positions", lambda t: t.assign(start=t["start"] + 5000), "different genome builds"),
        ("positions", lambda t: t.assign(start=t["start"] + 1), "one base off"),
        ("positions", lambda t: t.assign(id="x" + t["id"]), "none of its ids"),
        ("repeats", lambda t: t.assign(chrom="NC_000001"), "no chromosome in common"),
        ("repeats", lambda t: t.assign(end=t["end"] + 9000), "has only 200,000 bases"),
        ("genes", lambda t: t.assign(chrom="NC_000001"), "genes have no chromosome in common"),
        ("profile", lambda t: 10 * t, "not clear what they are"),
        ("profile", lambda t: t * [100, 1, 100], "sample_2 runs from"),
        ("profile", lambda t: t[:40], "too few to learn from"),
    ],
)
def test_bad_input(small, name, spoil, message):
    inputs = small.inputs | {"cpgs": None, "genome": {"1": genome_of(small)}, name: spoil(small.inputs[name])}
    with pytest.raises(InputError, match=message):
        predict_methylation(**inputs)


def test_the_command(tmp_path):
    read_table(example("betas.tsv")).rename(columns={"sample_2": "=<b>/2"}).to_csv(tmp_path / "betas.csv", index=False)
    files = [part for name, file in list(EXAMPLES.items())[1:] for part in (f"--{name}", example(file))]
    options = ["--model", "nearest", "--compare", "nearest", "--validation", example("sample_1.bedGraph")]
    run = hybnb("methylation", "--profile", tmp_path / "betas.csv", *files, *options, "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    sites, page = read_table(tmp_path / "sites.tsv"), (tmp_path / "report.html").read_text()
    track = pd.read_csv(tmp_path / "track_2__b_2.bedGraph", sep="\t", skiprows=1, header=None)
    assert track.to_numpy().tolist() == sites.iloc[:, [0, 1, 2, -2]].to_numpy().tolist()
    assert "Against the second platform" in page and "The ceiling for Alu" in page and "=<b>" not in page
    assert (read_table(tmp_path / "repeats.tsv")["sites"] >= 2).all()


@pytest.mark.parametrize("cpgs", ["cpg_sites.chr21_22", "hm450_probes"])
def test_real_repeats_of_another_build_are_refused(real_data, cpgs):
    folder = real_data / "methylation"
    inputs = {"positions": folder / "hm450_probes.hg19.bed.gz", "cpgs": folder / f"{cpgs}.hg19.bed.gz"}
    run = partial(predict_methylation, folder / "hm450_brain_GSE59685.chr22.betas.tsv.gz", **inputs, model="nearest")
    with pytest.raises(InputError, match="another genome build"):
        run(repeats=folder / "rmsk_all.chr22.hg38.bed.gz", families="L1")
    assert len(run(repeats=folder / "rmsk_Alu_L1.chr21_22.hg19.bed.gz").sites) > 100


@pytest.mark.slow
def test_held_out_accuracy_genome_wide(real_data):
    folder = real_data / "methylation/genomewide"
    probes = pd.read_csv(folder / "../hm450_probes.hg19.bed.gz", sep="\t", names=["chrom", "start", "end", "id"])
    probes = probes[~probes["chrom"].isin(["chrX", "chrY"])]
    annotation = folder / "Alu_L1_with_hm450_probe.approx.hg19.bed.gz", folder / "refseq_gene_union.hg19.bed.gz"
    result = predict_methylation(
        folder / "hm450_mean_profile.betas.tsv.gz", probes, *annotation, probes, model="nearest"
    )
    scores = evaluate_methylation(result, ["hybnb"])
    assert (scores["r"] >= [0.755, 0.715]).all() and (scores["rmse"] <= [0.177, 0.191]).all()
    assert scores["coverage"].between(0.85, 0.95).all()
