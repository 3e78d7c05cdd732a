import json
from dataclasses import asdict

import pandas as pd
import polars as pl
import pytest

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
