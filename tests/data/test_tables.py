import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from favae_jax.data.tables import read_table, read_with_ids
from favae_jax.errors import UsageError

VALUES = [[0.5, -1.25], [2.0, 0.125], [3.5, 4.0]]
CLEAN = "a,b\n0.5,-1.25\n2.0,0.125\n3.5,4.0\n"
NO_HEADER = CLEAN.removeprefix("a,b\n")


def read(folder, text, **options):
    path = folder / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        'a,b\n"0,5","-1,25"\n"2,0","0,125"\n"3,5",4\n',
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",\n"),
        ",a,b\n0,0.5,-1.25\n1,2.0,0.125\n2,3.5,4.0\n",
        "# " + CLEAN,
        CLEAN.replace("-", "\u2212"),
        "My codes\n" + CLEAN,
        "My codes,\n" + CLEAN,
        "# " + CLEAN.replace(",", " "),
    ],
)
def test_spellings_of_one_table(tmp_path, text):
    table = read(tmp_path, text)
    assert_array_equal(table.values, VALUES)
    assert table.names == ("a", "b")


@pytest.mark.parametrize(("text", "names"), [(NO_HEADER, None), ("0,1\n" + NO_HEADER, ("0", "1"))])
def test_numbers_in_the_first_row(tmp_path, text, names):
    table = read(tmp_path, text)
    assert_array_equal(table.values, VALUES)
    assert table.names == names


def test_the_expected_rows_settle_a_doubtful_header(tmp_path):
    assert read(tmp_path, "0,1\n1,1\n2,0\n", rows=3).values.tolist() == [[0, 1], [1, 1], [2, 0]]
    assert read(tmp_path, "0,1\n1,1\n2,0\n", rows=2).values.tolist() == [[1, 1], [2, 0]]


def test_text_beside_numbers_keeps_each_type(tmp_path):
    table = read(tmp_path, 'shape,id,x\n"heart, big",7,0.5\nsquare,8,1\n')
    assert table.values.tolist() == [["heart, big", 7, 0.5], ["square", 8, 1.0]]
    assert [type(value) for value in table.values[1]] == [str, int, float]


def test_one_column_of_text(tmp_path):
    assert read(tmp_path, "shade\nlight red\nblue\nlight red\n").names == ("shade",)
    assert read(tmp_path, "light red\nblue\nlight red\n").values.shape == (3, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My codes,March\n" + CLEAN, "line 2 has 'a' in column 'My codes'"),
        ("a\n0,5\n1,5\n2,5\n", "decimal commas"),
        (CLEAN + "1.0,\n", "line 5 has no value in column 'b'"),
        (CLEAN + "Total,3\n", "line 5 has 'Total' in column 'a'"),
        ("a;b\n1,234;1\n2,500;2\n", "'1,234' could mark decimals or thousands"),
        ("a;b\n0,5;1.200\n1,5;900\n", "the point in '1.200' could mark thousands"),
        ("a;b\n1.200,5;1\n2.100,5;2\n", "line 2 has '1.200,5' in column 'a'; write plain numbers"),
        ("s,n\nheart,1\nheart,2\nHeart.,3\n", "line 4 has 'Heart.' in column 's', elsewhere spelled 'heart'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,b\n", "fewer than two rows"),
        ("", "fewer than two rows"),
    ],
)
def test_faults_in_text_are_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=f"table.csv: .*{message}"):
        read(tmp_path, text)


def test_compressed_text(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_array_equal(read_table(tmp_path / "a.csv.gz").values, VALUES)
    assert_array_equal(read_with_ids({"codes": tmp_path / "a.csv.gz"})["codes"], VALUES)


def test_numpy_files(tmp_path):
    np.save(tmp_path / "one.npy", VALUES)
    np.savez(tmp_path / "one.npz", anything=VALUES)
    np.savez(tmp_path / "two.npz", codes=VALUES, factors=["x", "y", "x"])
    for name in ("one.npy", "one.npz", "two.npz"):
        assert_array_equal(read_table(tmp_path / name, "codes").values, VALUES)
    assert read_table(tmp_path / "two.npz", "factors").values.tolist() == ["x", "y", "x"]
    with pytest.raises(UsageError, match=r"two\.npz: .*named 'means', but found: codes, factors"):
        read_table(tmp_path / "two.npz", "means")


def test_a_structured_array_names_its_columns(tmp_path):
    np.save(tmp_path / "rows.npy", np.array([("x", 1), ("y", 2)], [("shape", "U1"), ("size", int)]))
    table = read_table(tmp_path / "rows.npy")
    assert (table.values.tolist(), table.names) == ([["x", 1], ["y", 2]], ("shape", "size"))


@pytest.mark.parametrize(
    "name", ["cut.npy", "cut.npz", "empty.npy", "objects.npy", "missing.npy", "codes.xlsx"]
)
def test_unreadable_files_are_named(tmp_path, name):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    (tmp_path / "empty.npy").touch()
    for save, path in ((np.save, tmp_path / "cut.npy"), (np.savez, tmp_path / "cut.npz")):
        save(path, np.ones((50, 4)))
        path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(UsageError, match=name):
        read_table(tmp_path / name)
