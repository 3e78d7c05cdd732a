import polars as pl
import pytest

from longgame.core.errors import InputError
from longgame.data.side_tables import read_side_table


def test_columns_are_typed_and_the_index_is_left_out(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text(";Price;Product Name;Item ID;Zone\n0;1,5;Tea;8.0;01\n1;NA;Jam;007;12\n")
    table = read_side_table(path, "item")
    assert table.schema == {
        "id": pl.String,
        "title": pl.String,
        "Price": pl.Float32,
        "Zone": pl.String,
    }
    assert table.rows() == [("007", "Jam", None, "12"), ("8", "Tea", 1.5, "01")]


def test_a_log_gives_each_items_commonest_title_and_what_is_constant():
    log = pl.DataFrame(
        {
            "StockCode": ["a", "a", "a", "b", "b"],
            "Description": ["damaged", "Mug", "Mug", None, "Jug"],
            "Quantity": [1, 2, 3, 4, 5],
            "Size": [1, 1, 1, 2, 2],
        }
    )
    assert read_side_table(log, "item").rows() == [("a", "Mug", 1), ("b", "Jug", 2)]


def test_vectors_get_a_column_for_each_place():
    frame = pl.DataFrame(
        {"id": [1, 2], "v": [[0.5, 1], [2.0, 3]], "tags": [["a", "b"], ["c", "d"]]}
    )
    assert read_side_table(frame, "item").rows() == [("1", 0.5, 1, "a|b"), ("2", 2, 3, "c|d")]


def test_an_unusual_id_is_named_by_the_log_or_the_user():
    frame = pl.DataFrame({"age": [30], "who": ["x"]})
    for naming in ({"id_column": "who"}, {"log_column": "who"}):
        assert read_side_table(frame, "user", **naming).rows() == [("x", 30)]
    with pytest.raises(InputError, match="no user id column"):
        read_side_table(frame, "user")


@pytest.mark.parametrize(
    ("name", "height", "columns", "first"),
    [
        ("movielens-small/movies.csv", 9_742, ["id", "title", "genres"], "1"),
        ("movietweetings/movies.dat", 10_506, ["id", "title", "genres"], "0002844"),
        ("open-bandit/items-men.csv", 34, ["id", *(f"item_feature_{n}" for n in range(4))], "0"),
    ],
)
def test_real_tables(real_data, name, height, columns, first):
    table = read_side_table(real_data / name, "item")
    assert (table.height, table.columns, table["id"][0]) == (height, columns, first)
