"""Tables and Series as a script has them give the same results as clean files."""

import numpy as np
import pandas as pd
import pytest
from Bio.Seq import Seq

import hybnb
from hybnb import InputError, example, read_table
from hybnb.io.probe_sets import as_probe_set
from hybnb.io.sample_tables import read_samples
from hybnb.learning.estimator import in_step
from hybnb.learning.folds import group_numbers

GENES = hybnb.read_sequences(example("transcripts.fa"))
PROBES, SIGNALS = (read_table(example(name)) for name in ("transcript_probes.tsv", "signals.tsv"))


def test_probes_under_other_column_names():
    renamed = PROBES.rename(columns={"id": "Probe ID", "target": "Target", "sequence": "SEQUENCE"})
    pd.testing.assert_frame_equal(as_probe_set(renamed), as_probe_set(PROBES))


@pytest.mark.parametrize(
    "table",
    [
        SIGNALS.rename(columns={"id": "ProbeName"}),
        SIGNALS.rename(columns={"id": "Probe ID"}).iloc[:, [1, 0, *range(2, SIGNALS.shape[1])]],
        SIGNALS.set_index("id").rename_axis(None),
        SIGNALS.reset_index(),
        SIGNALS.reset_index(names="Unnamed: 0"),
    ],
)
def test_samples_find_their_ids_and_take_no_row_numbers(table):
    pd.testing.assert_frame_equal(read_samples(table), read_samples(example("signals.tsv")), check_column_type=False)


def test_saved_row_numbers_are_no_sample(tmp_path):
    SIGNALS.to_csv(tmp_path / "signals.csv")
    pd.testing.assert_frame_equal(read_samples(tmp_path / "signals.csv"), read_samples(example("signals.tsv")))


def test_a_response_follows_its_ids():
    table = read_table(example("probe_intensities.tsv.gz")).dropna().drop_duplicates("id")[:100]
    y = np.log(table.set_index("id")["intensity_1"])
    expected = hybnb.PPBE().fit(table["sequence"].tolist(), y.to_numpy()).weights_
    for X in (table, table.rename(columns={"id": "Probe ID"}), table.set_index("id")["sequence"]):
        for given in (y.sort_values(), y[::-1].to_dict()):
            np.testing.assert_array_equal((model := hybnb.PPBE().fit(X, given)).weights_, expected)
            assert model.score(X, given) == model.score(X, y.to_numpy())


def test_ids_that_are_numbers_or_stand_in_a_file(tmp_path):
    y = pd.Series([1.0, 2.0], pd.Index([20, 10], name="id"))
    (tmp_path / "probes.fa").write_text(">10\nACGT\n>20\nGGCC\n")
    for X in (tmp_path / "probes.fa", pd.DataFrame({"ID": [10, 20]}), {"10": "ACGT", "20": "GGCC"}):
        assert in_step(y, X).tolist() == [2, 1]
    table = pd.DataFrame({"Annotation": ["kinase", "ligase"], "liver": [1.0, 2.0]}, [7157, 4609])
    assert read_samples(table).index.tolist() == ["7157", "4609"]


def test_labels_that_could_mean_either_are_refused():
    X = pd.DataFrame({"x": [1, 2, 3]})
    for table, y in ((X, X["x"][::-1]), (X.set_axis([*"abc"]), pd.Series([3, 2, 1], [*"cbA"]))):
        with pytest.raises(InputError, match="another order"):
            in_step(y, table)
    assert (
        in_step(X["x"], X.set_axis([2, 5, 7])).tolist() == in_step(X["x"].set_axis([*"abc"]), X).tolist() == [1, 2, 3]
    )


def test_blank_groups_are_no_group():
    assert group_numbers(["a", "", "a", "", None], 5).tolist() == [0, 1, 0, 2, 3]


def test_regions_with_blank_names_and_strands():
    regions = pd.DataFrame({"chrom": GENES.index[:3], "start": 0, "end": 400})
    regions = regions.assign(name=["a", None, None], strand=[-1, np.nan, 1])
    assert hybnb.design_probes(regions, GENES, count=1)["target"].nunique() == 3


def test_a_biopython_sequence_is_not_taken_for_single_bases():
    for use in (hybnb.fold_energy, hybnb.reverse_complement, lambda target: hybnb.design_probes(target, GENES)):
        with pytest.raises(InputError, match="not as a Seq"):
            use(Seq("ACGT" * 30))


def test_a_background_follows_its_arrays():
    values = SIGNALS.set_index("id").select_dtypes("number")
    cleaned = hybnb.normalize_arrays(values.convert_dtypes(), "none", "local", (values / 4).iloc[::-1, ::-1])
    np.testing.assert_allclose(cleaned, 0.75 * values, rtol=1e-5)
    with pytest.raises(InputError, match="set_index"):
        hybnb.normalize_arrays(SIGNALS)


def test_ids_in_the_index_are_written_and_a_tilde_is_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    hybnb.write_table(GENES, "~/genes.tsv")
    assert hybnb.read_sequences(tmp_path / "genes.tsv").to_dict() == GENES.to_dict()
    hybnb.write_table(PROBES[::2], "~/probes.tsv")
    assert list(read_table(tmp_path / "probes.tsv")) == list(PROBES)
    hybnb.write_table(PROBES.set_index("id").rename_axis(None).assign(ID="a"), "~/probes.tsv")
    assert sorted(read_table(tmp_path / "probes.tsv")) == sorted(PROBES)
    with pytest.raises(InputError, match="two columns"):
        hybnb.write_table(PROBES[["id", "id"]], "~/probes.tsv")


def test_files_may_come_from_a_glob_but_a_table_is_no_file():
    assert hybnb.read_arrays(example("").glob("*.gpr"), example("agilent_design.txt")).samples
    with pytest.raises(InputError, match="not a DataFrame"):
        hybnb.read_arrays(example("genepix.gpr"), PROBES)
    with pytest.raises(InputError, match="not a DataFrame"):
        hybnb.run_report("audit", probes=PROBES, reference=example("transcripts.fa"))


def test_replacing_probes_that_match_nothing():
    with pytest.raises(InputError, match="No probe matches"):
        hybnb.replace_probes(["ACGTTGCA" * 6], GENES)
