"""The one rule for ids: the scalar and the column agree, and a written file changes nothing."""

import uuid

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longgame.core.errors import InputError
from longgame.io.ids import to_id, to_ids
from longgame.io.write import write_table

PIECES = [*"'+-=@ \t\n\x1c\xa0.,017aé٣", ".0", ".000", "e+05", "E+18", "1.23457", "NULL", "17850"]
cells = st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), min_size=30)


@settings(max_examples=60)
@given(cells)
def test_the_scalar_and_the_column_agree_and_twice_is_once(texts):
    ids = list(map(to_id, texts))
    assert to_ids(pl.Series(texts), literal=True).fill_null("").to_list() == ids
    assert list(map(to_id, ids)) == ids


@given(cells)
def test_ids_come_back_from_a_csv_that_is_safe_in_a_spreadsheet(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "ids.csv"
    ids = [text for text in texts if to_id(text)]
    write_table(pl.DataFrame({"id": ids}, {"id": pl.String}), path)
    read = to_ids(pl.read_csv(path, infer_schema=False)["id"], literal=True)
    assert read.to_list() == list(map(to_id, ids))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(17850, "17850"), ("17850.0", "17850"), (" u1 ", "u1"), ("1e+05", "100000")],
        *[("+4915", "+4915"), ("'+4915", "+4915"), ("'tis", "'tis"), ("007", "007")],
        *[("NULL", "NULL"), ("1.23457E+18", "1.23457E+18"), (" ", "")],
    ],
)
def test_spellings(value, expected):
    assert to_id(value) == expected


def test_one_rounded_id_is_kept_and_a_rounded_column_is_refused():
    assert to_ids(pl.Series(["1.23457E+18", "7", "NULL"])).to_list() == ["1.23457E+18", "7", None]
    with pytest.raises(InputError, match="lost their last digits"):
        to_ids(pl.Series(["7", "1.1E+18", "1.2E+18", "1.3E+18"]))


def test_binary_ids():
    key = uuid.UUID(int=2**127 + 5)
    assert to_ids(pl.Series([key.bytes, None])).to_list() == [str(key), None]
    assert to_ids(pl.Series([b"\xff\x01", b"ab"])).to_list() == ["ff01", "6162"]
    assert to_ids(pl.Series([b"sixteen letters!"])).to_list() == ["sixteen letters!"]
