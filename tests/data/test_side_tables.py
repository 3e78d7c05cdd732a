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


def read_text(folder, text, **options):
    (folder / "items").write_text(text)
    return read_side_table(folder / "items", "item", **options)


PRICES = "item_id,price\n{}a1,1\na2,2\na3,3\na4,4\na5,{}\n{}"


@pytest.mark.parametrize(
    ("top", "last", "bottom"),
    [("", "free", ""), ("code,EUR\n", "", ""), ("", "", "Total,10\n"), ("", "", "item_id,price\n")],
)
def test_a_word_or_a_row_of_units_or_totals_leaves_numbers_as_numbers(tmp_path, top, last, bottom):
    table = read_text(tmp_path, PRICES.format(top, last, bottom))
    assert table.rows() == [("a1", 1), ("a2", 2), ("a3", 3), ("a4", 4), ("a5", None)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "timestamp,itemid,property,value\n"
            "1433041200000,1,price,9\n1431226800000,1,price,5\n1431226800000,1,brand,x\n"
            "1431226800000,2,price,7\n",
            {"id": "1", "brand": "x", "price": 9},
        ),
        (
            "N1\tnews\tworld\tAn owl flies\nN2\tnews\teurope\tA cat sits\nN3\tsport\tgolf\tA win\n",
            {"id": "N1", "title": "An owl flies", "column_2": "news", "column_3": "world"},
        ),
        (
            "item_id:token\tmovie_title:token_seq\tyear:token\tclass:token_seq\n"
            "1\tToy Story\t1995\tAnimation Comedy\n2\tHeat\t1995\tCrime\n",
            {"id": "1", "title": "Toy Story", "year": 1995, "class": "Animation|Comedy"},
        ),
        (
            'id,title,name,genres,tags,v\n1,,Up,"Fun, Kids","[\'a b\', \'c\']","[1, 2]"\n',
            {"id": "1", "title": "Up", "title_": None, "genres": "Fun|Kids", "tags": "a b|c"}
            | {"v_0": 1, "v_1": 2},
        ),
        ("item,genre\n1,b\n1,a\n2,a\n2,c\n", {"id": "1", "genre": "a|b"}),
    ],
    ids=["a row a property", "no header", "RecBole", "lists as text", "a row a genre"],
)
def test_layouts(tmp_path, text, expected):
    assert read_text(tmp_path, text).row(0, named=True) == expected


def test_the_logs_ids_choose_the_column_and_the_matches_are_counted(caplog):
    frame = pl.DataFrame({"item_id": [1, 2], "sku": ["a", "b"]})
    with caplog.at_level("INFO", "longgame"):
        table = read_side_table(frame, "item", logged_ids=pl.Series(list("abcde")))
    assert table["id"].to_list() == ["a", "b"]
    assert "2 of the log's 5 items" in caplog.text and caplog.records[-1].levelname == "WARNING"
    with pytest.raises(InputError, match="No id in the item table"):
        read_side_table(frame, "item", logged_ids=pl.Series(["z"]))


def test_a_table_that_gives_nothing_says_so(caplog):
    read_side_table(pl.DataFrame({"item": [1, 1], "sold": [2, 3]}), "item")
    assert "no features" in caplog.text and "'sold'" in caplog.text
