"""Any table: reading, finding columns, numbers, ids and writing."""

import csv
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longgame.core.errors import InputError, StorageError
from longgame.io.tables import find_column, read_table, to_ids, to_numbers
from longgame.io.write import write_table


@given(
    st.lists(st.lists(st.text('ab1 ,;|\t"\n:é'), min_size=2, max_size=2), max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, cells, separator, quoting):
    rows = [[str(number), *row] for number, row in enumerate(cells)]
    path = tmp_path_factory.getbasetemp() / "written.txt"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerows([["id", "from", "to"], *rows])
    table = read_table(path)
    assert table.columns == ["id", "from", "to"]
    assert table.rows() == [tuple(cell.strip() or None for cell in row) for row in rows]


@pytest.mark.parametrize(
    ("content", "columns", "first"),
    [
        ("from,to,time\nA,B,5\nB,C,6\n", ["from", "to", "time"], ("A", "B", "5")),
        ("A,B,5\nB,C,6\n", ["column_1", "column_2", "column_3"], ("A", "B", "5")),
        ("# A road network\n# From To\n1 2\n2 3\n", ["column_1", "column_2"], ("1", "2")),
        ("tt01::Up\ntt02::Her\n", ["column_1", "column_2"], ("tt01", "Up")),
        ("1,,3\n4,5,6\n7,8,9\n", ["column_1", "column_2", "column_3"], ("1", None, "3")),
        (",title\n5,Up\n6,Her\n", ["column_1", "title"], ("5", "Up")),
        ("item_id,0,1\na,0.5,0.2\nb,0.1,0.3\n", ["item_id", "0", "1"], ("a", "0.5", "0.2")),
        ("item id\n007\n8\n", ["item id"], ("007",)),
    ],
)
def test_headers_are_told_from_data(tmp_path, content, columns, first):
    (tmp_path / "table").write_text(content)
    table = read_table(tmp_path / "table")
    assert (table.columns, table.row(0)) == (columns, first)


def test_find_column():
    names = ["From Node", "to", "target", "Time (s)"]
    assert find_column(names, "source", ["source", "from_node"]) == "From Node"
    assert find_column(names, "time", ["time"]) == "Time (s)"
    assert find_column(names, "target", ["target", "to"]) == "target"
    assert find_column(names, "target", [], given="2") == "to"
    assert find_column(names, "cost", ["cost"], required=False) is None
    with pytest.raises(InputError, match=r"ambiguous.*'to', 'target'.*--to-column"):
        find_column(names, "target", [("target", "to")], flag="--to-column")
    with pytest.raises(InputError, match="no cost column"):
        find_column(names, "cost", ["cost"])


@given(
    st.lists(st.decimals(-(10**9), 10**9, places=2), min_size=1),
    st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\u00a0", ","), ("'", ".")]),
)
def test_numbers_in_any_locale(values, marks):
    cells = [f"{value:,.2f}".translate(dict(zip(b",.", marks, strict=True))) for value in values]
    assert to_numbers(pl.Series([*cells, "NA"])).to_list() == [*map(float, values), None]


def test_numbers_as_spreadsheets_show_them():
    cells = pl.Series([" 1e3", "−2", "(3.5)", "4-", "$5", "TRUE", "#DIV/0!"])
    assert to_numbers(cells).to_list() == [1000, -2, -3.5, -4, 5, 1, None]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["1,234", "5"], "decimals or thousands"), (["1,5", "2.5"], "mixes"), (["1", "x"], "row 2")],
)
def test_unclear_numbers_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        to_numbers(pl.Series(cells))


@pytest.mark.parametrize("cell", [17850, 17850.0, Decimal("17850.00"), " 17850.0", "1.785e+04"])
def test_an_id_is_the_same_in_any_container(cell):
    assert to_ids(pl.Series([cell, None])).to_list() == ["17850", None]


def test_ids_that_only_look_like_numbers_are_kept():
    cells = ["007", "NA", "1.10", "1.000", "12e4", "18446744073709551616", "None"]
    assert to_ids(pl.Series(cells)).to_list() == cells
    with pytest.raises(InputError, match="lost their last digits"):
        to_ids(pl.Series([1234567890123456789.0]))


def test_written_csv_runs_no_formula(tmp_path):
    cells = ["=1+1", " @SUM(A1)", "+x", "-x", "\tx", "-12", "a=b"]
    write_table(pl.DataFrame({"=name": cells, "score": -1.5}), tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert list(written["'=name"]) == [*(f"'{cell}" for cell in cells[:5]), *cells[5:]]
    assert set(written["score"]) == {"-1.5"}


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_other_formats_keep_text_as_it_is(tmp_path, suffix):
    frame = pl.DataFrame({"item": ["=1+1", "007"]})
    write_table(frame, tmp_path / f"out{suffix}")
    assert read_table(tmp_path / f"out{suffix}").equals(frame)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(StorageError):
        write_table(pl.DataFrame({"lists": [[1]]}), path)
    with pytest.raises(InputError, match=r"\.parquet"):
        write_table(pl.DataFrame({"a": [1]}), tmp_path / "out.doc")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
