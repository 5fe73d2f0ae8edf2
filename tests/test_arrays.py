import gzip
import json
import os
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import HYBNB, hybnb
from scipy.stats import norm, rankdata

from hybnb import InputError, example, normalize_arrays, read_array, read_arrays, read_sequences, read_table
from hybnb.datasets.public import dataset_files
from hybnb.datasets.vendor_files import cel_files, simulate_features, vendor_files
from hybnb.io.references import Reference
from hybnb.reporting.lab_files import LabFiles
from hybnb.reporting.options import checked_parameters, read_template
from hybnb.reporting.report import Report
from hybnb.reporting.results import staged

TRUTH = simulate_features(8, 6)


@pytest.mark.parametrize(
    ("file", "designs"),
    [
        ("affymetrix_text.CEL", "affymetrix_probe_tab.txt"),
        ("affymetrix_binary.CEL", "affymetrix_text.CDF affymetrix_probe_tab.txt"),
        ("affymetrix_console.CEL", "affymetrix.bpmap affymetrix_binary.CDF"),
        ("nimblegen_532.pair", "nimblegen.ndf"),
        ("nimblegen.xys", "nimblegen.ndf"),
        ("agilent_one_colour.txt", "agilent_design.txt"),
        ("agilent_two_colour.txt", "agilent_design.xml"),
        ("genepix.gpr", "genepix.gal"),
        ("genepix.gpr", "agilent_design.txt"),
        ("geo_series_matrix.txt", "geo_platform.txt"),
    ],
)
def test_every_vendor_gives_the_same_array(file, designs, tmp_path):
    designs, content = [example(name) for name in designs.split()], example(file).read_bytes()
    is_binary = b"\0" in content
    (path := tmp_path / "array").write_bytes(gzip.compress(content if is_binary else content.replace(b"\n", b"\r\n")))
    assert read_array(path, designs)["control"].tolist() == TRUTH["control"].tolist()
    arrays = read_arrays(path, designs)
    assert arrays.probes["sequence"].tolist() == TRUTH["sequence"][2:].tolist() and arrays.probes["id"].is_unique
    assert arrays.values[2:, 0].tolist() == TRUTH["intensity"][4:].tolist() and np.isnan(arrays.values[:2, 0]).all()
    (tmp_path / "cut").write_bytes(content[: len(content) * 2 // 3].rpartition(b"\t")[0] or content[:-30])
    with pytest.raises(InputError, match=r"cut off|cells"):
        read_array(tmp_path / "cut")


def test_a_folder_with_a_sheet_and_the_wrong_design(tmp_path):
    for seed, name in enumerate(["a.CEL", "b.CEL", "c.CEL"]):
        (tmp_path / name).write_bytes(list(cel_files(simulate_features(8, 6, seed)).values())[seed])
    (tmp_path / "design").write_bytes(example("affymetrix_probe_tab.txt").read_bytes())
    (sheet := tmp_path / "sheet.csv").write_text("File Name;Sample\nc.cel;007\na;liver\n")
    arrays = read_arrays(tmp_path, sheet=sheet)
    assert arrays.samples == ["007", "liver"] and "b.CEL" in arrays.notes[0]
    assert arrays.values[2:, 1].tolist() == TRUTH["intensity"][4:].tolist()
    for name, content in vendor_files(simulate_features(6, 8)).items():
        (tmp_path / name).write_bytes(content)
    for design in ("affymetrix_binary.CDF", "affymetrix_probe_tab.txt"):
        with pytest.raises(InputError, match="design of another array"):
            read_array(tmp_path / "a.CEL", tmp_path / design)
    with pytest.raises(InputError, match="of another design"):
        read_arrays([tmp_path / "a.CEL", tmp_path / "affymetrix_text.CEL"], tmp_path / "design")


def text_cel(path, lines, columns):
    top = f"[CEL]\n[HEADER]\nCols={columns}\nRows=1\n[INTENSITY]\nCellHeader=X\tY\tMEAN\tSTDV\n"
    path.write_bytes((top + "\r\n".join(lines)).encode())
    return path


def test_a_text_cel_gives_the_values_of_float(rng, tmp_path):
    values = rng.random(5000) * 10.0 ** rng.integers(-3, 9, 5000)
    means = [f"{value:.{digits}f}" for value, digits in zip(values, rng.integers(0, 18, 5000), strict=True)]
    means += ["1e+05", "-1", "-2.5", ".5", "5.", " 7 ", "0", "999999999999999", "9007199254740993", "0.000000000000001"]
    lines = [f"{x:3}\t  0\t{means[x]}" + "\t1.5" * (x % 2) for x in rng.permutation(len(means))]
    assert read_array(text_cel(tmp_path / "a", lines, len(means)))["intensity"].tolist() == list(map(float, means))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((line, "line 8 is not a new cell") for line in ["0\t0\t5", "2\t0\t5", "1\t1\t5", "-1\t0\t5", "1.5\t0\t5"]),
        *((line, "line 8 is not a new cell") for line in ["1", "1\t0", "x\t0\t5", "9" * 30 + "\t0\t5"]),
        *((line, "could not convert") for line in ["1\t0\t", "1\t0\t5x", "1\t0\t1.2.3", "1\t0\t1 2"]),
        ("", "1 of its 2 cells"),
    ],
)
def test_a_damaged_text_cel_is_refused(tmp_path, line, message):
    with pytest.raises(InputError, match=f"cut off or damaged.*{message}"):
        read_array(text_cel(tmp_path / "a", ["0\t0\t5\t1", line], 2))


def test_normalization(rng):
    values = rng.lognormal(6, 1, (500, 1)) * rng.lognormal([0, 1, -1], 0.1, (500, 3))
    expected = np.sort(values, axis=0).mean(axis=1)[rankdata(values, axis=0).astype(int) - 1]
    assert np.allclose(normalize_arrays(values, "quantile"), expected)
    noisy = values + rng.normal(0, 60, values.shape) * np.exp([0, 1, -1])
    spread = np.log(normalize_arrays(noisy, "glog")).std(axis=1)[np.argsort(values[:, 0])]
    assert spread[:100].mean() < 1.5 * spread[-100:].mean()
    readings = rng.exponential(500, 20_000) + rng.normal(300, 40, 20_000)
    z = (readings - 300) / 40 - 40 / 500
    ideal = 40 * (z + norm.pdf(z) / norm.cdf(z))
    assert np.abs(normalize_arrays(readings[:, None], "none", "normexp")[:, 0] - ideal).max() < 10


def lab(name, **given):
    return LabFiles(Report(name, checked_parameters(read_template(name), given)))


def test_a_spike_in_keeps_each_replicate_and_one_scale_with_its_samples(tmp_path):
    for name, gain in (("a", 1), ("b", 2), ("new", 4)):
        content = cel_files(TRUTH.assign(intensity=TRUTH["intensity"] * gain / 4))["affymetrix_binary.CEL"]
        (tmp_path / f"{name}.CEL").write_bytes(content)
    (sheet := tmp_path / "sheet.csv").write_text("file,sample,transcript,conc_pM\na,x,gene_1,3\nb,x,gene_1,5\n")
    files, options = (
        [tmp_path / "a.CEL", tmp_path / "b.CEL"],
        {"design": example("affymetrix_probe_tab.txt"), "sheet": sheet},
    )
    readings, _ = lab("zipper", spikein=files, **options).readings(files, None)
    means = readings.groupby(["array", "conc_pM"])["intensity"].mean()
    assert list(means.index) == [("x", 3), ("x (2)", 5)] and means.iloc[1] == pytest.approx(2 * means.iloc[0])

    readings, new = lab("zipper", spikein=files, normalize="median", **options).readings(files, tmp_path / "new.CEL")
    assert new.query("transcript == 'gene_1'")["new"].mean() == pytest.approx(readings["intensity"].mean(), rel=1e-4)


def test_options_for_scanners_are_refused_for_a_table():
    table = example("probe_intensities.tsv.gz")
    with pytest.raises(InputError, match="--normalize quantile is for"):
        lab("ppbe", probes=str(table), normalize="quantile").measured_probes(table)


def test_arrays_reach_each_report(tmp_path):
    files, design = (
        [example(f"affymetrix_{kind}.CEL") for kind in ("text", "binary")],
        example("affymetrix_probe_tab.txt"),
    )
    assert lab("ppbe", probes=files, design=design).measured_probes(files).filter(like="intensity").shape == (46, 2)
    rows = [f"{file.name},gene_{k},{k * n}" for n, file in enumerate(files) for k in (1, 2)]
    (sheet := tmp_path / "sheet.csv").write_text("\n".join(["file,transcript,Conc (pM)", *rows]))
    zipper = lab("zipper", spikein=files, design=design, sheet=sheet)
    calibration, samples = zipper.readings(files, files)
    assert calibration.groupby("conc_pM").size().to_dict() == {0: 8, 1: 4, 2: 4} and samples.shape == (46, 4)

    genes = TRUTH[2:].groupby("transcript")["sequence"].sum().rename_axis("id").reset_index()
    genes.assign(id=">" + genes["id"]).to_csv(tmp_path / "genes.fa", sep="\n", header=False, index=False)
    options = ["--design", design, "--sheet", example("sample_sheet.tsv"), "--reference", tmp_path / "genes.fa"]
    run = hybnb("correct", "--intensities", *files, *options, "--out", tmp_path / "out")
    assert run.returncode == 0, run.stderr
    assert read_table(tmp_path / "out/abundances.tsv")["sample"].tolist() == ["liver", "brain"] * 11
    counts = json.loads((tmp_path / "out/metrics.json").read_text())["figures"]["arrays"]["left_out"]
    assert (counts["controls"], counts["flagged spots"], counts["saturated spots"]) == (2, 2, 2)
    assert "The quality of the arrays" in (tmp_path / "out/report.html").read_text()


def test_columns_can_be_mapped(tmp_path):
    (tmp_path / "a.csv").write_text("Run 4\nOligo Seq,Signal\nACGT,5\n")
    assert list(read_table(tmp_path / "a.csv", {"oligo seq": "sequence"})) == ["sequence", "Signal"]
    assert list(read_table(tmp_path / "a.csv")) == ["Oligo Seq", "Signal"]


def test_small_files_that_expand_without_end(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b">a\n") + gzip.compress(b"A" * (1 << 24)) * 4000)
    for read in (read_sequences, lambda path: Reference(path).records):
        with pytest.raises(InputError, match="100 times its size"):
            read(tmp_path / "a.gz")
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"id": ["a"]}).to_excel(book)
        book.sheets["Sheet1"].write("XFD1000000", 1)
    with pytest.raises(InputError, match="limits for a workbook"):
        read_table(tmp_path / "a.xlsx")


FUZZ = """
import resource, sys, warnings, pathlib, hybnb
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
warnings.simplefilter("ignore")
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        if path.suffix == ".hybnb":
            getattr(hybnb, path.stem.split("_")[0]).load(path)
        else:
            hybnb.read_array(*([path] if path.suffix == ".CEL" else [hybnb.example("affymetrix_text.CEL"), path]))
    except hybnb.InputError:
        print("refused")
"""


def test_damaged_binary_files_and_models_give_only_input_errors(rng, tmp_path):
    def damaged(content):
        spoilt = bytearray(content[: rng.integers(len(content))] if rng.random() < 0.2 else content)
        for at in rng.integers(max(min(len(spoilt), rng.choice([40, 300, 9999])), 1), size=rng.integers(1, 4)):
            spoilt[at : at + 2] = rng.choice([b"\xff\xff", b"\x7f\x7f", b"\0\0", b"99", rng.bytes(2)]).ljust(2, b"\0")
        return bytes(spoilt)

    for path in [path for path in example("").iterdir() if path.suffix in (".CEL", ".CDF", ".bpmap")]:
        for k in range(60):
            (tmp_path / f"{k}_{path.name}").write_bytes(damaged(path.read_bytes()))
    for kind, name in (("ProbeModel", "probe"), ("CrossHybModel", "crosshyb")):
        stored = zipfile.ZipFile(Path(__file__).parent / f"stored/{name}_format_1.hybnb")
        for k, member in enumerate(stored.namelist()):
            with zipfile.ZipFile(tmp_path / f"{kind}_{k}.hybnb", "w") as archive:
                for other in stored.namelist():
                    archive.writestr(other, damaged(stored.read(other)) if other == member else stored.read(other))
    run = subprocess.run(
        [sys.executable, "-c", FUZZ, tmp_path], capture_output=True, text=True, timeout=200, check=False
    )
    assert run.returncode == 0 and run.stdout.count("refused") > 100, run.stderr


def publish(out, text, report="audit", names=("a.tsv", "b.tsv")):
    with staged(out) as staging:
        for name in names:
            (staging / name).write_text(text)
        (staging / "metrics.json").write_text(json.dumps({"report": report, "files": [*names, "metrics.json"]}))


def test_runs_into_one_folder_never_mix_and_spare_what_is_not_theirs(tmp_path):
    runs = [threading.Thread(target=publish, args=(tmp_path, str(k))) for k in range(12)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, runs))
    assert len(list(tmp_path.iterdir())) == 3 and (tmp_path / "a.tsv").read_text() == (tmp_path / "b.tsv").read_text()
    (tmp_path / "a.tsv").write_text("edited")
    publish(tmp_path, "new", names=["a.tsv"])
    publish(tmp_path, "other", "design")
    assert [(tmp_path / f"kept-{k}-a.tsv").read_text() for k in (1, 2)] == ["edited", "new"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and a limit on file size")
@pytest.mark.parametrize("fault", ["killed kernel", "full disk"])
def test_faults_of_the_computer_leave_the_earlier_result(tmp_path, fault):
    publish(tmp_path, "earlier", names=["probes.tsv"])
    files = ["--probes", example("genome_probes.fa"), "--reference", example("genome.fa.gz"), "--out", tmp_path]
    limit = ["prlimit", "--fsize=4000"] * (fault == "full disk")
    with subprocess.Popen([*limit, HYBNB, "audit", *files], stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if "Searching" in line)
        (kernel,) = [
            int(k) for task in Path(f"/proc/{run.pid}/task").iterdir() for k in (task / "children").read_text().split()
        ]
        if fault == "killed kernel":
            os.kill(kernel, signal.SIGKILL)
        message = run.stderr.read()
    assert run.returncode in (1, 2) and "Traceback" not in message and not Path(f"/proc/{kernel}").exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metrics.json", "probes.tsv"]
    assert (tmp_path / "probes.tsv").read_text() == "earlier"


def test_real_files(real_data):
    folder = real_data / "formats"
    means = {"Test3-1-121502.v3.CEL.gz": 694.651, "Test3-1-121502.calvin.CEL": 694.651, "TestA1.v4.CEL": 2844.634}
    means |= {"1532a99hpp_av04.CEL.gz": 366.306, "../../origin/wt_IP_chr1.cel": 1299.041}
    for name, mean in means.items():
        assert read_array(folder / "affymetrix" / name)["intensity"].mean() == pytest.approx(mean, abs=1e-3)
    text, binary = (
        read_array(folder / "affymetrix" / cel, folder / "affymetrix" / cdf)
        for cel, cdf in zip(means, ["Test3.text.CDF.gz", "Test3.xda.CDF"], strict=False)
    )
    pd.testing.assert_frame_equal(text, binary, atol=1e-2)
    assert text["id"].nunique() == 346
    sizes = {"agilent/one_colour_fe.txt": 10, "genepix/4_1_1_x.gpr": 6528, "nimblegen/9868701_532.xys": None}
    assert all(len(read_array(folder / name)) == size for name, size in sizes.items() if size)
    assert read_array(folder / "agilent/two_colour_fe.txt").loc[0, ["intensity_532", "intensity_635"]].tolist() == [
        2453,
        5670,
    ]
    assert read_array(folder / "nimblegen/9868701_532.xys")["flagged"][0]
    mouse = read_arrays([*(folder / "nimblegen").glob("*.txt")], sheet=folder / "nimblegen/sample.key.txt")
    expected = read_table(real_data / "probes/mouse_50mers.tsv.gz")
    assert (
        mouse.samples == ["Brain1", "Brain2", "Brain3"]
        and mouse.probes["sequence"].tolist() == expected["sequence"].tolist()
    )
    assert np.allclose(mouse.values, expected.filter(like="intensity"))


@pytest.mark.parametrize(
    ("report", "name", "table"),
    [
        ("ppbe", "ecoli", "probes/ecoli_60mers"),
        ("ppbe", "yeast-tiling", "probes/yeast_25mers"),
        ("zipper", "u95-latin-square", "spikein/u95_latin_square"),
        pytest.param("crosshyb", "ecoli", "crosshyb/ecoli_pairs", marks=pytest.mark.slow),
    ],
)
def test_public_tables_are_rebuilt(real_data, tmp_path, monkeypatch, report, name, table):
    monkeypatch.setenv("HYBNB_CACHE", str(tmp_path))
    built = read_table(next(iter(dataset_files(report, name, real_data / "origin").values())))
    pd.testing.assert_frame_equal(built, read_table(real_data / f"{table}.tsv.gz")[list(built)], check_dtype=False)


def test_resaved_files_and_designs_that_do_not_belong(tmp_path):
    def changed(name, *edits):
        text = example(name).read_text()
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    for name, edits in {
        "nimblegen_532.pair": [("\t", ";")],
        "genepix.gpr": [("Median", "Mean"), ("\t", ",")],
        "agilent_one_colour.txt": [("FEATURES", '"FEATURES"'), ("\tgene_", '\t"gene_')],
    }.items():
        found, clean = (read_array(path).filter(like="intensity") for path in (changed(name, *edits), example(name)))
        assert found.equals(clean)
    renamed = changed("geo_platform.txt", ("probe_", "other_"))
    for array, design in (("affymetrix_text.CEL", example("nimblegen.ndf")), ("agilent_one_colour.txt", renamed)):
        with pytest.raises(InputError, match="none of the features"):
            read_array(example(array), design)
    with pytest.raises(InputError, match="channel 635"):
        read_arrays(example("nimblegen_532.pair"), example("nimblegen.ndf"), channel=635)
    red = read_arrays(example("genepix.gpr"), example("agilent_design.txt"), channel="red")
    assert red.counts["saturated spots"] == 0
