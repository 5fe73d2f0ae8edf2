import csv
import gzip
import io
import random
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from hybnb import InputError, read_sequences, read_table, reverse_complement, write_table
from hybnb.design.target_files import wanted_targets
from hybnb.io import cells, gff, rows, sample_tables
from hybnb.io.annotations import read_genes
from hybnb.io.methylation_files import is_track, read_track
from hybnb.io.pair_tables import read_pairs
from hybnb.io.references import Reference
from hybnb.io.tables import write_bed

CLEAN = "probe_id\tprobe\ttarget\tintensity_1\tintensity_2\n"
CLEAN += "007\tACGT\tGGTT\t1.5\t1200\nNA\tCCGT\tGGTA\t\t0.25\n1e5\tACNT\tGGTC\t-3\t7\n"
VARIANTS = {
    "comma": CLEAN.replace("\t", ",").encode(),
    "semicolon and decimal comma": CLEAN.replace("\t", ";").replace(".", ",").encode(),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": ("Array 5, 42 °C\t\t\t\t\n\n" + CLEAN).encode("cp1252"),
    "empty rows": CLEAN.replace("\n", "\n\n\t\t\t\t\n").encode(),
    "empty column": CLEAN.replace("\n", "\t\n").encode(),
    "capitals": CLEAN.replace("probe_id", "Probe ID").replace("target", " TARGET ").encode(),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split("\t")) for line in CLEAN.splitlines()).encode(),
    "thousands and NA": CLEAN.replace("1200", "1,200").replace("\t\t", "\t#N/A\t").encode(),
    "rna": CLEAN.replace("ACGT", "ac gu").encode(),
}


def written(tmp_path, content, name="pairs.tsv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_people_save_it(tmp_path, variant):
    pairs = read_pairs(written(tmp_path, VARIANTS[variant]))
    assert pairs.fillna(99).to_numpy().tolist() == [
        ["007", "ACGT", "GGTT", 1.5, 1200],
        ["NA", "CCGT", "GGTA", 99, 0.25],
        ["1e5", "ACNT", "GGTC", -3, 7],
    ]


def test_a_workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "table.xlsx") as book:
        sheet = book.add_worksheet()
        for line, row in enumerate([["My probes"], [], ["ID", "Intensity"], ["007", 1.5], [12, 3]]):
            sheet.write_row(line, 0, row)
    assert read_table(tmp_path / "table.xlsx").to_dict("list") == {"id": ["007", "12"], "intensity": [1.5, 3]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("target", "taget"), "no column 'target'.*Is it 'taget'"),
        (CLEAN.replace("intensity", "signal"), "no column 'intensity'"),
        (CLEAN.replace("CCGT", "CC*T"), r"line 3, column 'probe': '\*' at position 3"),
        (CLEAN.replace("GGTA", ""), "line 3, column 'target': the sequence is empty"),
        (CLEAN.replace("0.25", "high"), "line 3, column 'intensity_2': 'high' is not a number"),
        (CLEAN.replace("0.25", "inf"), "line 3.*not a number"),
        (CLEAN.replace("1.5", "1,500").replace("0.25", "2"), "line 2.*decimal comma or a thousands"),
        (CLEAN.replace("1e5", "007"), "line 4.*'007' is a duplicate of line 2"),
        (CLEAN + CLEAN.splitlines()[1], "line 5.*'007' is a duplicate of line 2"),
        (CLEAN.replace("\t-3", ""), "line 4: has 4 cells"),
        (CLEAN.replace("NA", '"NA'), "line 3: a quotation mark"),
        (CLEAN.replace("intensity_2", "Intensity_1"), "two columns are named"),
        (gzip.compress(CLEAN.encode())[:-12], "cut off"),
        (bytes(range(256)), "not a text file"),
    ],
)
def test_a_bad_table_is_refused_by_name(tmp_path, content, message):
    with pytest.raises(InputError, match=f"pairs.tsv.*{message}"):
        read_pairs(written(tmp_path, content))


def test_ids_survive_a_round_trip_and_never_run_as_formulas(tmp_path):
    ids = ["007", "NA", "1-Mar", "=1+1", "'=1", "@x", "-a1", "-1", 'say "hi"', "a,b;c", "é µ", "<b>"]
    write_table(pd.DataFrame({"id": ids, "=x": 1}), path := tmp_path / "ids.tsv")
    assert read_table(path)["id"].tolist() == ids
    words = path.read_text(encoding="utf-8").split()
    assert [cell for cell in words if cell[0] in "=@+-"] == ["-1"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_fasta_as_people_save_it(tmp_path, encoding):
    text = "\r\n>007 first, probe\r\nacgu\r\n\r\nAC GT\r\n>gi|5|x.1\r\nNNRY"
    assert read_sequences(written(tmp_path, text.encode(encoding))).to_dict() == {"007": "ACGTACGT", "gi|5|x.1": "NNRY"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\nACGT\n>a\nGG\n", "line 3.*duplicate of line 1"),
        (">a\nMKVLE\n", "id a: 'L' at position 4"),
        (">a\n>b\nAC\n", "id a: the sequence is empty"),
        ("ACGTACGTACGTACGT\n>b\nAC\n", "line 1: this sequence has no header"),
    ],
)
def test_bad_fasta(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_sequences(written(tmp_path, text))


def test_a_row_of_data_is_never_taken_for_the_header(tmp_path):
    assert len(read_table(written(tmp_path, "label\tkind\na\tcontrol\nc\tprobe\nd\ttarget\n"))) == 3
    assert read_sequences(written(tmp_path, "sequence\nACG TAC\nGGG GGT\n")).tolist() == ["ACGTAC", "GGGGGT"]
    assert list(read_sequences(written(tmp_path, "My probes, May\nName,Sequence\np,AC\nq,GG\n")).index) == ["p", "q"]


@pytest.mark.parametrize("name", ["狠铂摧哺", "Rifa 👨‍💻 ✅", "Faë"])
def test_one_foreign_id_in_a_utf_8_file_comes_back_as_typed(tmp_path, name):
    assert read_pairs(written(tmp_path, CLEAN.replace("007", name)))["probe_id"].iloc[0] == name


@pytest.fixture
def small_steps(monkeypatch):
    """A small file then crosses the borders of blocks and parts, as a large one does."""
    monkeypatch.setattr(rows, "_BLOCK", 150)
    monkeypatch.setattr(cells, "_part_rows", lambda width: 70)


def rows_by_csv(text, separator):
    """The filled rows by line, and the line of the first fault, for two columns."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    found, line = {}, 1
    try:
        for row in reader:
            if any(row := [cell.strip() for cell in row]):
                if len(row) < 2 or any(row[2:]):
                    return found, line
                found[line] = row[:2]
            line = reader.line_num + 1
    except csv.Error:
        return found, line
    return found, None


@pytest.mark.parametrize("separator", "\t,;| ")
def test_rows_and_faults_are_those_of_the_csv_module(separator, small_steps):
    chance, refused = random.Random(separator), 0
    odd = ["", " x", "007", "NA", "é\xa0", '5"', '""', '"a""b"', ' "a\n\nb"', f'"{separator}"', '"\n"', 'a""', '"""a"']
    faults = ['"', '"a"b', "\n", f"{separator}x", '"a" ']
    blanks = ["", " ", separator, separator * 3, '""', "\xa0"]
    top = f"id{separator}note\n" + f"a{separator}b\n" * 120  # beyond the rows that decide the layout
    for _ in range(40):
        pool = odd * 8 + faults * chance.randint(0, 1)
        lines = [f"{chance.choice(odd)}{separator}{chance.choice(pool)}" for _ in range(chance.randint(1, 25))]
        lines = [line + separator * (chance.random() < 0.1) for line in lines] + chance.choices(blanks, k=3)
        text = top + "\n".join(chance.sample(lines, len(lines))) + chance.choice(["", "\n"])
        expected, fault = rows_by_csv(text, separator)
        content = text.replace("\n", chance.choice(["\n", "\r\n", "\r"])).encode(chance.choice(["utf-8", "utf-16"]))
        if fault:
            refused += 1
            with pytest.raises(InputError, match=f"line {fault}:"):
                cells.parse_cells(content, "file")
        else:
            table = cells.parse_cells(content, "file")
            assert {1: list(table), **dict(zip(table.index, table.to_numpy().tolist(), strict=True))} == expected
    assert 0 < refused < 40


@pytest.mark.parametrize(("separator", "decimal"), [("\t", "."), (",", "."), (";", ","), ("\t", ",")])
def test_numbers_are_those_of_float(tmp_path, rng, separator, decimal, small_steps, monkeypatch):
    values = rng.normal(size=(200, 4)) * 10.0 ** rng.integers(-30, 30, (200, 4)) ** np.array([1, 0, 0, 0])
    typed = [[repr(a), f"{b:.2f}", f"{c * 100:.0f}", f"{d:+.4E}"] for a, b, c, d in values.tolist()]
    expected = np.array([list(map(float, row)) for row in typed])
    for row, missing in zip(rng.integers(200, size=4), ["", "NA", "#N/A", "-"], strict=True):
        typed[row][1], expected[row, 1] = missing, np.nan
    lines = [separator.join([f"{k:03}", *row]).replace(".", decimal) for k, row in enumerate(typed)]
    path = written(tmp_path, "\n".join([separator.join(["id", *"abcd"]), *lines]))
    table = read_table(path).set_index("id")
    assert [dtype.kind for dtype in table.dtypes] == list("ffif") and table.index[7] == "007"
    np.testing.assert_array_equal(table, expected)
    for head in (1 << 22, 100):  # whole, and streamed
        monkeypatch.setattr(sample_tables, "_HEAD", head)
        np.testing.assert_array_equal(sample_tables.read_samples(path), expected)


@pytest.mark.parametrize(
    ("usual", "late", "expected"),
    [
        ("5", "007", ["5", "007"]),
        ("5", '"007"', ["5", "007"]),
        ("5", "True", ["5", "True"]),
        ("5", "inf", ["5", "inf"]),
        ("5", "9007199254740993", ["5", "9007199254740993"]),
        ("5", "1e3", [5, 1000]),
        ("5", "2.0", [5.0, 2.0]),
        ("5", "2,5", [5.0, 2.5]),
        ("1.234", "2,5", [1234.0, 2.5]),
        ("1,234", "0.5", [1234.0, 0.5]),
        ("0,5", "1.234,5", [0.5, 1234.5]),
        ("NA", "2.5", [np.nan, 2.5]),
    ],
)
def test_a_cell_far_down_decides_its_column(tmp_path, usual, late, expected, small_steps):
    column = read_table(written(tmp_path, "id\tx\n" + f"a\t{usual}\n" * 150 + f"b\t{late}\n"))["x"]
    assert repr(column.iloc[[0, -1]].tolist()) == repr(expected)


def test_replicates_share_one_spelling_however_far_down_it_shows(tmp_path):
    top = "probe\ttarget\tintensity_1\tintensity_2\n" + "AC\tGT\t1.234\t5\n" * 150
    assert read_pairs(written(tmp_path, top + "AC\tGT\t7\t2,5\n"))["intensity_1"].iloc[0] == 1234
    with pytest.raises(InputError, match="line 152, column 'intensity_2': 'x' is not a number"):
        read_pairs(written(tmp_path, top + "AC\tGT\t7\tx\n"))


def test_a_letter_across_the_end_of_a_streamed_files_head(tmp_path):
    text = ">é\n" + "A" * (65536 - 7) + "\n>µ\nAC\n"
    assert text.encode()[65535:65537] == "µ".encode()
    assert list(Reference(written(tmp_path, text)).records.index) == ["é", "µ"]


def test_bed_is_written_with_one_word_a_cell(tmp_path):
    write_bed(pd.DataFrame({"chrom": "1", "start": [0, 5], "name": ["my  probe", "007"]}), tmp_path / "a.bed")
    assert (tmp_path / "a.bed").read_bytes() == b"1\t0\tmy_probe\n1\t5\t007\n"


def test_reading_a_table_does_not_load_the_compiler():
    code = "import sys, hybnb.io.spike_ins, hybnb.io.probe_sets, hybnb.io.probe_tables; print('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


def test_oddities_far_below_the_top_rows(tmp_path):
    def read(text, reader=read_table):
        (tmp_path / "late.tsv").write_text(text)
        return reader(tmp_path / "late.tsv")

    body = "".join(f"p{k}\t{k}.5\n" for k in range(20_000))
    with pytest.raises(InputError, match="line 20002"):
        read(f"id\tA\n{body}q\tTRUE\n", sample_tables.read_samples)
    assert len(read(f"id\tA\n{body}!series_matrix_table_end\t\n")) == 20_000
    from_r = read("A\tB\n" + "".join(f"p{k}\t{k}.5\t{'' if k < 1500 else 2}\n" for k in range(2000)))
    assert from_r["A"].iloc[-1] == 1999.5 and from_r["B"].sum() == 1000


def test_each_feature_of_a_shuffled_gff_finds_its_gene(tmp_path, monkeypatch):
    monkeypatch.setattr(gff, "_CELLS", 7)
    choose, features = random.Random(0), []
    for gene, spelt in [("007", "007"), ("a b", "a%20b"), ("é", "é"), ("g", "g"), ("g1", "g1")]:
        features.append((gene, "", [f"ID={spelt}"]))
        for transcript in (f"{spelt}.{k}" for k in range(3)):
            features.append((gene, gene, [f"ID={transcript}", f"Parent={spelt}"]))
            features += [(gene, unquote(transcript), [f"Parent={transcript}"])] * 4
    choose.shuffle(features)
    lines = []
    for _, _, attributes in features:
        cell = choose.sample(every := [*attributes, "geneID=5", "Note=Parent=x", "IDs=3"], len(every))
        lines.append("1\t.\texon\t1\t9\t.\t+\t.\t" + choose.choice([";", "; "]).join(cell) + "\n")
    found = gff.read_gff(written(tmp_path, "".join(lines).encode()))
    assert found[["gene", "transcript"]].to_numpy().tolist() == [[gene, parent] for gene, parent, _ in features]


@pytest.mark.parametrize(("thousands", "decimal"), [(",", "."), (".", ","), ("\u202f", ","), ("’", ".")])
def test_numbers_with_thousands_separators(tmp_path, rng, thousands, decimal):
    values = (rng.normal(size=300) * 10.0 ** rng.integers(-1, 8, 300)).round(2)
    spelt = [f"{value:,.2f}".translate({ord(","): thousands, ord("."): decimal}) for value in values]
    text = "id\tintensity\n" + "".join(f"p{k}\t{cell}\n" for k, cell in enumerate([*spelt, "n.d."]))
    np.testing.assert_array_equal(read_table(written(tmp_path, text.encode()))["intensity"], [*values, np.nan])


def test_the_other_strand_of_sequences_as_people_type_them():
    assert reverse_complement("AACGttu a") == "TAAACGTT" and reverse_complement("") == ""
    assert reverse_complement(["aac", "RN"]) == ["GTT", "NY"]
    assert reverse_complement(pd.Series({"007": "aac"})).to_dict() == {"007": "GTT"}
    with pytest.raises(InputError, match="'X' at position 3"):
        reverse_complement("AAXG")


@pytest.mark.parametrize("start", ["10000", "10000.0", "1e+04", "10,000", "10 000"])
@pytest.mark.parametrize("rest", ["", "\ta\t0\t+"])
def test_bed_with_rows_of_several_widths_and_positions_as_programs_write_them(tmp_path, start, rest):
    text = f"chr1\t{start}\t20000{rest}\nchr1\t30000\t31500\tb\t0\t-\t0\t0\t0\t2\t5,10\t0,1490\tmore\n"
    first, second = wanted_targets(written(tmp_path, text.encode()), ["chr1"]).targets.values()
    assert first.blocks.tolist() == [[10000, 20000]]
    assert second.strand == "-" and second.blocks.tolist() == [[30000, 30005], [31490, 31500]]


def test_points_between_thousands_are_never_taken_for_decimals(tmp_path, rng):
    with pytest.raises(InputError, match="points between thousands"):
        wanted_targets(written(tmp_path, b"chr1\t100.000\t250.000\n"), ["chr1"])
    values = np.sort(rng.lognormal(7, 1, 600).round())[::-1]
    text = "id;intensity\n" + "".join(f"p{k};{value:,.0f}\n".replace(",", ".") for k, value in enumerate(values))
    for read in (read_table, sample_tables.read_samples):
        with pytest.raises(InputError, match=r"line 2.*thousands separator"):
            read(written(tmp_path, text.encode()))
    text = "id;intensity\n" + "".join(f"p{k};{value / 100 + 1:.3f}\n" for k, value in enumerate(values))
    np.testing.assert_allclose(read_table(written(tmp_path, text.encode()))["intensity"], values / 100 + 1)


def test_ids_with_values_are_no_regions_and_percentages_no_thousands(tmp_path):
    text = b"gene\tlogFC\tmean\nTP53\t-1.52\t7.1\nMYC\t2.134\t8.452\nEGFR\t5.0\t8.0\nKRAS\t0.5\t3.25\n"
    assert wanted_targets(written(tmp_path, text), ["TP53", "MYC"]).kind == "ids"
    for last in ("100", "250.000"):
        cells = ["98.333", "96.667", "91.667", "88.333", "93.333", last]
        text = "id\tpident\n" + "".join(f"p{k}\t{cell}\n" for k, cell in enumerate(cells))
        assert read_table(written(tmp_path, text.encode()))["pident"].tolist() == list(map(float, cells))


@pytest.mark.parametrize("missing", ["NA", ""])
def test_a_track_that_begins_with_missing_levels(tmp_path, missing):
    text = "".join(f"chr1\t{9 * k}\t{9 * k + 2}\t{missing if k < 150 else 0.5}\n" for k in range(200))
    assert is_track(path := written(tmp_path, text.encode())) and read_track(path, "auto")["beta"].count() == 50


def test_genes_with_only_a_cds_stand_beside_genes_with_exons(tmp_path):
    rows = [
        "gene 1 90 . + . ID=a",
        "CDS 1 90 . + . Parent=a",
        "exon 201 290 . + . Parent=b",
        "CDS 211 280 . + . Parent=b",
    ]
    genes = read_genes(written(tmp_path, "".join(f"1 . {row}\n" for row in rows).replace(" ", "\t").encode()))
    assert genes[["start", "end", "thick_start"]].to_numpy().tolist() == [[0, 90, 0], [200, 290, 210]]


def test_a_cell_merged_over_rows_counts_for_each(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("A1:A2", "group")
        sheet.merge_range("B1:B2", "intensity")
        sheet.merge_range("A3:A4", "x")
        sheet.write_column("B3", [1, 2, 3])
    assert read_table(tmp_path / "a.xlsx").to_dict("list") == {"group": ["x", "x", ""], "intensity": [1, 2, 3]}


def test_columns_about_the_readings_are_no_replicates_and_a_near_miss_is_refused(tmp_path):
    text = b"probe,target,Intensity 1,Intensity (SD),Intensity CV%,Intensity Std Dev,Rep1,Rep2\nACGT,ACGT,5,1,2,3,6,7\n"
    path = written(tmp_path, text)
    assert list(read_pairs(path).filter(like="intensity")) == ["intensity_1"]
    assert "intensity_2" in read_table(path, {"Rep1": "intensity_2", "Oligo": "sequence"})
    with pytest.raises(InputError, match="but has 'Rep2'"):
        read_table(path, {"Rep1": "intensity_2", "Rep 2": "intensity_3"})
