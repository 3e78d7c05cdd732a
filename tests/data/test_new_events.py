import json
from dataclasses import asdict
from datetime import datetime
from unittest import mock

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longgame.core.errors import InputError
from longgame.data.event_log import Columns
from longgame.data.read import read_log, read_new_events

LOG = pl.DataFrame(
    {
        "Customer": ["7.0", "7.0", "7.0", "8.0"],
        "SKU": ["012", "5.0", "9", "9"],
        "Date": ["02/01/2024 10:00", "01/01/2024 10:00", "13/01/2024 10:00", "03/01/2024 10:00"],
        "Event": ["gift", "view", "view", "view"],
        "Visit": ["b", "a", "c", "d"],
    }
)
JANUARY_1, DAY = 1_704_103_200 * 10**6, 86_400 * 10**6


@pytest.fixture(scope="module")
def columns():
    """As a saved model gives them back."""
    found = read_log(LOG, session_column="visit", feedback_values={"gift": 9}).columns
    restored = Columns(**json.loads(json.dumps(asdict(found))))
    assert restored == found
    return restored


def test_rows_are_read_as_the_log_settled_them(columns, tmp_path):
    ambiguous = LOG[[0, 1, 3]]
    ambiguous.write_csv(tmp_path / "new.csv")
    for source in (
        ambiguous,
        ambiguous.to_pandas(),
        tmp_path / "new.csv",
        LOG[:2].drop("Customer"),
    ):
        assert read_new_events(source, columns, "7").rows() == [
            ("5", JANUARY_1, 1, "a"),
            ("012", JANUARY_1 + DAY, 9, "b"),
        ]


def test_canonical_names_and_no_feedback(columns):
    frame = pd.DataFrame({"user": [7, 8], "item": [5, 6], "time": JANUARY_1 // 10**6})
    assert read_new_events(frame, columns, "7").rows() == [("5", JANUARY_1, None)]


@pytest.mark.parametrize("source", [pl.DataFrame(), pd.DataFrame(), [], LOG.clear(), LOG[3:]])
def test_nothing_new(columns, source):
    events = read_new_events(source, columns, "7")
    assert events.is_empty()
    assert events.dtypes[:3] == [pl.String, pl.Int64, pl.Float32]


@pytest.mark.parametrize(
    ("logged", "new", "seconds"),
    [
        (5, 45_000, 45_000),
        (1_700_000_000, 2_010_101_010, 2_010_101_010),
        (20240101, 20240102, 1_704_153_600),
    ],
)
def test_numbers_keep_the_meaning_that_they_had_in_the_log(logged, new, seconds):
    columns = read_log({"user": [1], "item": [1], "time": [logged]}).columns
    assert read_new_events({"item": [1], "time": [new]}, columns, "1")["time"][0] == seconds * 10**6


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"SKU": 1}, "need the log's columns"),
        ({"SKU": 1, "Date": "soon"}, "'soon'"),
        ({"SKU": 1, "Date": "2024-01-01", "Event": "shrug"}, "'shrug'"),
    ],
)
def test_bad_events_are_refused(columns, record, message):
    with pytest.raises(InputError, match=message):
        read_new_events([record], columns, "7")


RECORD = st.fixed_dictionaries(
    {
        "user": st.sampled_from([7, "7.0", "8"]),
        "item": st.sampled_from([5, "5.0", " a", "NULL", ""]),
        "time": st.sampled_from(
            [
                *(1_700_000_000, 1_700_000_000.25, 1_700_000_000_123, "2024-01-02"),
                *("2024-01-02T03:04:05.5+05:30", datetime(2024, 1, 2, 3)),
            ]
        ),
        "rating": st.sampled_from([None, 0, 2.5]),
    }
)


@given(st.lists(RECORD, max_size=4))
def test_the_quick_way_for_records_agrees_with_the_general_one(records):
    columns = read_log({"user": [1], "item": [1], "time": [1_700_000_000], "rating": [1]}).columns
    each = [read_new_events(pl.DataFrame([record]), columns, "7") for record in records]
    expected = pl.concat([read_new_events(None, columns, "7"), *each]).sort(
        "time", pl.exclude("time")
    )
    with mock.patch("longgame.data.new_events.open_tables", side_effect=AssertionError):
        assert read_new_events(records, columns, "7").equals(expected)
