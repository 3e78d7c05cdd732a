"""Times against Python's own `datetime`."""

from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longgame.core.errors import InputError
from longgame.io.times import TimeStyle, to_times


def read(cells, **style):
    return to_times(pl.Series("when", cells), TimeStyle(**style))[0].to_list()


def micros(moment):
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


MOMENT = micros(datetime(2024, 3, 25, 14, 5, tzinfo=UTC))
SPELLINGS = [
    "2024-03-25T14:05:00Z",
    "2024-03-25T14:05Z",
    "2024-03-25 14:05",
    " 2024-03-25 14:05:00.000000 UTC ",
    "2024-03-25 14:05:00,000",
    "2024-03-25 14:05:00.0000000 +00:00",
    "2024-03-25 16:05:00+02",
    "2024-03-25T19:35:00+0530",
    "2024-03-25 07:05:00.000 -0700",
    "2024-03-25 14:05:00 +0000 UTC",
    "2024-03-25 15:05:00 Europe/Berlin",
    "2024-03-25T15:05:00+01:00[Europe/Berlin]",
    "2024-03-25 07:05:00 PDT",
    "2024-03-25-14.05.00.000000",
    "2024/3/25 14:05:00",
    "20240325T140500Z",
    "25.03.2024 14:05",
    "25/03/2024, 14:05:00",
    "25/03/24 14:05",
    "25-MAR-24 02.05.00.000000 PM",
    "25 March 2024 14:05",
    "25/Mar/2024:14:05:00 +0000",
    "Mar 25, 2024 2:05 PM",
    "Mar 25 2024  2:05PM",
    "March 25, 2024, 2:05\u202fpm",
    "Mon, 25 Mar 2024 14:05:00 GMT",
    "Mon Mar 25 14:05:00 +0000 2024",
    "Mon Mar 25 2024 15:05:00 GMT+0100 (Central European Standard Time)",
    "1711375500",
    "1711375500.0",
    "1711375500,000",
    "1.7113755e9",
    "1711375500000",
    "1711375500000000",
    "1711375500000000000",
]


@pytest.mark.parametrize("cell", [*SPELLINGS, "3/25/2024 2:05:00 PM", 202403251405, 1711375500.0])
def test_spellings_of_one_moment(cell):
    assert read([cell, None]) == [MOMENT, None]


def test_a_column_may_mix_spellings():
    assert read(["soon", *SPELLINGS, "9999-12-31"]) == [None, *[MOMENT] * len(SPELLINGS), None]


def test_one_date_settles_the_order_for_all():
    second_of_january = micros(datetime(2024, 1, 2, tzinfo=UTC))
    assert read(["02/01/2024", "13/01/2024"])[0] == second_of_january
    assert read(["01/02/2024", "01/13/2024"])[0] == second_of_january
    assert read(["01/02/2024"], date_order="month-first") == [second_of_january]


@pytest.mark.parametrize(
    ("cells", "flag", "style", "first"),
    [
        (["01/02/2024"], "--date-order", {"date_order": "day-first"}, "2024-02-01"),
        (["13/01/2024", "01/13/2024"], "mixes", {"date_order": "day-first"}, "2024-01-13"),
        (
            ["24/01/05", "24/01/06", "24/01/07"],
            "--time-format",
            {"format": "%y/%m/%d"},
            "2024-01-05",
        ),
        ([45376.5, 45377.0], "--time-unit", {"unit": "excel"}, "2024-03-25 12:00"),
        ([0, 10**6, 10**12], "--time-unit", {"unit": "us"}, "1970-01-01"),
    ],
)
def test_what_the_cells_cannot_tell_takes_a_flag(cells, flag, style, first):
    with pytest.raises(InputError, match=flag):
        read(cells)
    assert read(cells, **style)[0] == micros(datetime.fromisoformat(first).replace(tzinfo=UTC))


def test_times_that_a_spreadsheet_rounded_are_refused():
    with pytest.raises(InputError, match="rounded"):
        read(["1.71138E+12", "1.71139E+12"])


moments = st.datetimes(datetime(1975, 1, 1), datetime(2060, 1, 1), timezones=st.just(UTC))


@given(st.lists(st.tuples(moments, st.integers(-720, 840)), min_size=1, max_size=6))
def test_iso_with_any_offsets(pairs):
    cells = [at.astimezone(timezone(timedelta(minutes=ahead))).isoformat() for at, ahead in pairs]
    assert read(cells) == [micros(at) for at, _ in pairs]


@given(
    st.lists(moments, min_size=1, max_size=6),
    st.sampled_from(["%d/%m/%Y", "%Y.%m.%d", "%d %b %Y", "%A, %B %d, %Y", "%d-%m-%Y"]),
    st.sampled_from([" %H:%M:%S.%f", " %I:%M:%S.%f %p", "T%H:%M:%S.%f%z"]),
)
def test_written_dates_and_clocks(times, date, clock):
    cells = [at.strftime(date + clock) for at in times]
    assert read(cells, date_order="day-first") == list(map(micros, times))


@given(st.lists(st.lists(st.sampled_from([*"0123-/.:, TZ+%e", "2024", "Jan", "PM", "inf"]))))
def test_noise_is_read_or_refused_and_never_crashes(pieces):
    try:
        times = read(["2024-01-01", *map("".join, pieces)])
    except InputError as error:
        assert "'when'" in str(error)
    else:
        assert len(times) == len(pieces) + 1
        assert times[0] == micros(datetime(2024, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("cell", "pattern", "later"),
    [
        ("25|03|2024 07:05 PDT", "%d|%m|%Y %H:%M %Z", 0),
        ("Europe/Berlin 2024-085 15:05", "%Z %Y-%j %H:%M", 0),
        ("2024-03-25 14:05:00.5", "%Y-%m-%d %H:%M:%S.%f", 500_000),
        ("2024-03-25 14:05:00,25", "%Y-%m-%d %H:%M:%S,%f", 250_000),
        ("20240325140500125", "%Y%m%d%H%M%S%f", 125_000),
    ],
)
def test_a_format_means_what_it_does_in_python(cell, pattern, later):
    assert read([cell], format=pattern) == [MOMENT + later]


def test_a_zone_with_several_meanings_is_not_taken_for_utc():
    assert read(["2024-03-25 19:35 IST"], format="%Y-%m-%d %H:%M %Z") == [None]


def test_one_stray_number_does_not_change_how_the_rest_are_read():
    assert read([202403251405] * 200 + [0])[0] == MOMENT
