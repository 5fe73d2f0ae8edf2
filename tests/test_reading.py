import gzip

import pandas as pd
import pytest
import xlsxwriter

from hybnb import InputError, read_sequences, read_table, write_table
from hybnb.io.pair_tables import read_pairs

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
    cells = path.read_text(encoding="utf-8").split()
    assert [cell for cell in cells if cell[0] in "=@+-"] == ["-1"]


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
