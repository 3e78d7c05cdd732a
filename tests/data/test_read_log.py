"""`read_log` against pandas, and the same log in every form that people save it in."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from fsspec.compression import zstd
from hypothesis import given
from hypothesis import strategies as st

from longgame.core.errors import InputError
from longgame.data.read import read_log

HEADER = ["user_id", "item_id", "rating", "timestamp"]
ROWS = [
    ["007", "A1", "4.5", "1700000000"],
    ["007", "0042", "1", "1700001800"],
    ["007", "A1", "2", "1700003601"],
    ["7", "42", "3", "1700090000"],
    ["9223372036854775807", "NA", "0.5", "1700000100"],
    ["NA", "é", "5", "1700000200"],
]
EXPECTED = [
    (user, item, int(time) * 10**6, session, float(rating))
    for (user, item, rating, time), session in zip(ROWS, [0, 0, 1, 2, 3, 4], strict=True)
]


def events(log):
    table = log.events
    users, items = log.user_ids.gather(table["user"]), log.item_ids.gather(table["item"])
    return table.with_columns(user=users, item=items).rows()


def text(rows=(HEADER, *ROWS), separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def saved(folder, content, name="log.csv"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def with_column(name, cell):
    return text([[*HEADER, name], *([*row, cell] for row in ROWS)])


def archive(kind):
    """The log beside other files, as a download has it."""
    files = {"d/log.csv": text(), "d/README": "Ratings\n", "__MACOSX/d/._log.csv": "\0\0"}
    packed = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(packed, "w") as out:
            for name, content in files.items():
                out.writestr(name, content)
    else:
        with tarfile.open(fileobj=packed, mode="w:gz") as out:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content.encode())
                out.addfile(member, io.BytesIO(content.encode()))
    return packed.getvalue()


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
JSON_LINES = "\n".join(map(json.dumps, RECORDS))
FORMS = {
    "clean": text(),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "spaces": text(separator=" "),
    "runs of spaces": text(separator="   "),
    "double colons": text(ROWS, "::"),
    "decimal commas": text(separator=";").replace(".", ","),
    "decimal commas, no header": text(ROWS, ";").replace(".", ","),
    "byte-order mark": "\ufeff" + text(),
    "byte-order mark, no header": "\ufeff" + text(ROWS),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "quoted": text([[f'"{cell}"' for cell in row] for row in (HEADER, *ROWS, [""] * 4)]),
    "padded quotes": text([[f'"{cell}"' for cell in row] for row in (HEADER, *ROWS)], ", "),
    "quoted line breaks": with_column("review", '"good,\n\nreally"'),
    "stray quotes": with_column("name", '12" single'),
    "tabs, quotes as text": text(
        [[*HEADER, "name"], *([*row, '"Heroes" live'] for row in ROWS)], "\t"
    ),
    "header in words": text([[" User ID", "ITEM-ID ", "Rating", "Timestamp (UTC)"], *ROWS]),
    "RecBole header": text([[f"{name}:token" for name in HEADER], *ROWS], "\t"),
    "title": "Ratings, by day\n\n" + text(),
    "padded title": "Ratings,,,\nExported,2024-01-01,,\n,,,\n" + text(),
    "title as wide as the table": "Ratings,by user,by item,by time\n" + text(),
    "comments": "# one, two, three, four, five\n" + text(),
    "empty rows": text([HEADER, [], *ROWS[:2], [""] * 4, [" "], *ROWS[2:], []]),
    "index": text([["", *HEADER], *([str(n), *row] for n, row in enumerate(ROWS))]),
    "R's row names": text([HEADER, *([str(n), *row] for n, row in enumerate(ROWS))]),
    "trailing separators": text([HEADER]) + text(ROWS, end=",\n"),
    "trailing separators, no header": text(ROWS, end=",\n"),
    "reversed": text([row[::-1] for row in (HEADER, *ROWS[::-1])]),
    "gzip": gzip.compress(text().encode()),
    "bzip2": bz2.compress(text().encode()),
    "zstd": zstd.compress(text().encode()),
    "zip": archive("zip"),
    "tar.gz": archive("tar"),
    "xz": lzma.compress(text().encode()),
    "JSON Lines": JSON_LINES,
    "JSON Lines, marked": "\ufeff" + JSON_LINES,
    "JSON Lines with NaN": JSON_LINES.replace("}", ', "x": NaN}'),
    "JSON Lines, mixed types": JSON_LINES.replace('"7"', "7").replace(
        '"9223372036854775807"', "9223372036854775807"
    ),
    "nested JSON": "\n".join(json.dumps({"properties": record}) for record in RECORDS),
    "JSON array": json.dumps(RECORDS, indent=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_events(tmp_path, form):
    log = read_log(saved(tmp_path, FORMS[form], "export [1].txt"))
    assert events(log) == EXPECTED
    assert log.rows == len(ROWS)


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, list])
def test_frames(make):
    log = read_log(make(RECORDS))
    assert events(log) == EXPECTED
    assert read_log(log) is log
    assert log.events.schema == {
        **{"user": pl.Int32, "item": pl.Int32, "time": pl.Int64},
        **{"session": pl.Int32, "feedback": pl.Float32},
    }


def test_pandas_index_categories_zones_and_mixed_types():
    frame = pd.DataFrame(
        {
            "user": pd.Categorical([17850.0, None, 17850.0]),
            "item": [71053, "x", "85123A"],
            "time": pd.date_range("2024-01-01 01:00", periods=3, freq="h", tz="Europe/Berlin"),
        }
    ).set_index("time")
    assert events(read_log(frame)) == [
        ("17850", "71053", 1_704_067_200 * 10**6, 0),
        ("17850", "85123A", 1_704_074_400 * 10**6, 1),
    ]


def test_a_workbook_with_a_title_notes_and_two_sheets_of_events(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Exported for the growth team"])
        dates = book.add_format({"num_format": "dd/mm/yyyy hh:mm"})
        for part in (ROWS[:3], ROWS[3:]):
            sheet = book.add_worksheet()
            sheet.write(0, 1, "Ratings")
            sheet.write_row(2, 1, HEADER)
            for n, (user, item, rating, time) in enumerate(part, start=4):
                sheet.write_row(n, 1, [7 if user == "7" else user, item, float(rating)])
                sheet.write_datetime(n, 4, pd.Timestamp(int(time), unit="s"), dates)
    assert events(read_log(tmp_path / "log.xlsx")) == EXPECTED


def test_long_ids_that_a_workbook_rounded_are_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["user", "item", "time"])
        sheet.write_row(1, 0, [1234567890123456789, "a", 1_700_000_000])
    with pytest.raises(InputError, match="lost their last digits"):
        read_log(tmp_path / "log.xlsx")


def test_other_encodings_are_named_not_guessed(tmp_path):
    for encoding in ("cp1252", "utf-16"):
        path = saved(tmp_path, text().encode(encoding))
        assert events(read_log(path, encoding=encoding)) == EXPECTED
        with pytest.raises(InputError, match="--encoding"):
            read_log(path)


def test_folders_globs_and_lists_mix_formats_and_leave_out_other_tables(tmp_path):
    first = saved(tmp_path, text([HEADER, *ROWS[:3]]), "day=1/part.csv")
    second = tmp_path / "part.parquet"
    pl.DataFrame(RECORDS[3:]).cast({"timestamp": pl.Int64, "rating": pl.Float64}).rename(
        str.upper
    ).write_parquet(second)
    saved(tmp_path, "", "_SUCCESS")
    saved(tmp_path, text([HEADER]), "quiet-day.csv")
    saved(tmp_path, "item_id,title\n1,One\n", "items.csv")
    for source in (tmp_path, f"{tmp_path}/**/part.*", [second, first, first]):
        assert events(read_log(source)) == EXPECTED
    assert "items.csv" in " ".join(read_log(tmp_path).notes)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("user_id,item_id,tag,timestamp\n1,2,fun,1700000000\n", "different logs"),
        ("user_id,rating,timestamp\n1,2,1700000000\n", "no item column"),
        (gzip.compress(text().encode())[:-20], "Cannot read"),
    ],
)
def test_no_part_of_a_log_is_left_out_silently(tmp_path, other, message):
    saved(tmp_path, text(), "a.csv")
    saved(tmp_path, other, "b.csv")
    with pytest.raises(InputError, match=message):
        read_log(tmp_path)


LONG = text([HEADER, *ROWS * 2_000])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (text([HEADER]), {}, "no events"),
        ("item,time\n1,1700000000\n", {}, "no user column.*--user-column.*user_column="),
        (with_column("customer_id", "1"), {}, "user column is ambiguous"),
        (with_column("user_id", "1"), {"item_column": "item_id"}, "user column is ambiguous"),
        (text(), {"item_column": "sku"}, "no column 'sku'"),
        (text(), {"item_column": "user_id", "user_column": "1"}, "three different columns"),
        (text([[*row[:2], "1", *row[2:]] for row in ROWS]), {}, "no header.*column numbers"),
        ("user,item,time\n1,2,soon\n", {}, "'soon'.*--time-format"),
        ("user,item,time\n,2,1700000000\n", {}, "1 with no user"),
        ("user,item,time\n1.23457E+18,2,1700000000\n", {}, "lost their last digits"),
        ('user,item,time,rating\n1,2,1700000000,"1,234"\n', {}, "--decimal-mark"),
        (with_column("mood", "glad"), {"feedback_column": "mood"}, "'glad'.*--feedback-value"),
        (with_column("propensity", "1.5"), {}, "above 0 and at most 1"),
        (text(), {"session_gap_minutes": float("nan")}, "--session-gap"),
        (text(), {"encoding": "klingon"}, "no text encoding"),
        (LONG + "1,Hello, world,5,1700000000\n", {}, "Line 12,002 .* 5 fields"),
        (LONG + '1,"2,5,1700000000\n' + text(ROWS), {}, "Line 12,002 .* quote"),
        (LONG.encode() + b"\xe9,1,1,1700000000\n", {}, "--encoding"),
        (gzip.compress(LONG.encode())[:-30], {}, "Cannot read"),
        (zstd.compress(LONG.encode())[:-30], {}, "Cannot read"),
        (FORMS["zip"][:-30], {}, "zip archive"),
        (FORMS["tar.gz"][:-60], {}, "Cannot read"),
        (JSON_LINES + '\n{"user_id": 1', {}, "Line 7 .* JSON"),
        (b"PAR1 and no more", {}, "Cannot read"),
        (b"PK\x03\x04 and no more", {}, "workbook"),
        ("," * 20_000 + "x\n", {}, "limit is 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_input_names_the_cause(tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        read_log(saved(tmp_path, content), **options)


@pytest.mark.parametrize("late", ["5", "07", "+7", "7a", "-0", "9223372036854775808"])
def test_an_odd_id_after_many_whole_numbers_is_kept(tmp_path, late):
    rows = [["7", "0", "1", "1700000000"]] * 12_000 + [
        [late, "", "1", "1"],
        [late, "0", "", "1700000000"],
    ]
    log = read_log(saved(tmp_path, text([HEADER, *rows])))
    assert log.user_ids.to_list() == sorted(["7", late])
    assert (log.item_ids.to_list(), log.dropped) == (["0"], {"no item": 1})


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no file or folder.*absent\.csv"):
        read_log(tmp_path / "absent.csv")


def test_a_log_too_large_for_memory_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 100_000}))
    with pytest.raises(InputError, match=r"about 1[12],\d{3} rows needs at least .* of memory"):
        read_log(saved(tmp_path, LONG))


def test_dropped_rows_are_counted_and_leave_no_ids_behind(tmp_path):
    faulty = [["", "x", "1", "1700000000"], ["y", "NULL", "1", "1700000000"], ["z", "z", "1", ""]]
    log = read_log(saved(tmp_path, text([HEADER, *faulty, *ROWS, HEADER])))
    assert log.dropped == {"no user": 1, "no item": 1, "no time": 1, "unreadable time": 1}
    assert (events(log), log.rows, len(log.user_ids), len(log.item_ids)) == (EXPECTED, 10, 4, 5)


@pytest.mark.parametrize(
    ("header", "roles"),
    [
        ("reviewerID,asin,overall,unixReviewTime,reviewTime", "reviewerID asin unixReviewTime"),
        ("t_dat,customer_id,article_id,price", "customer_id article_id t_dat"),
        ("review_id,user_id,business_id,date", "user_id business_id date"),
        (
            "event_date,event_timestamp,user_pseudo_id,item_id",
            "user_pseudo_id item_id event_timestamp",
        ),
        ("anonymous_id,user_id,product_name,product_id,ts", "user_id product_id ts"),
        (
            "hashed_user_id,clickedArticleId,created_at",
            "hashed_user_id clickedArticleId created_at",
        ),
    ],
)
def test_usual_names(header, roles):
    columns = read_log(pl.DataFrame({name: [1_700_000_000] for name in header.split(",")})).columns
    assert [columns.user, columns.item, columns.time] == roles.split()


def test_a_date_and_a_time_of_day_in_two_columns(tmp_path):
    log = read_log(saved(tmp_path, "user,item,Date,Time\n1,2,14/11/2023,22:13:20\n"))
    assert log.events["time"].to_list() == [1_700_000_000 * 10**6]


def test_feedback_words_propensities_and_context_stay_with_their_rows():
    frame = pl.DataFrame(
        {
            **{"user": [1, 1, 1], "item": ["c", "b", "a"], "time": [30, 20, 10]},
            "event": ["Add to cart", "view", "gift"],
            "propensity_score": ["0,5", None, "0,125"],
            "slot": ["3", "2", "1"],
            "device": ["tv", None, "phone"],
        }
    )
    log = read_log(frame, feedback_values={"gift": 9}, context_columns=["Slot", "device"])
    assert log.events.select("feedback", "propensity").rows() == [(9, 0.125), (1, None), (3, 0.5)]
    assert log.context.rows() == [(1.0, "phone"), (2.0, None), (3.0, "tv")]
    bare = read_log(frame, feedback_column="none", propensity_column="none")
    assert bare.events.columns == ["user", "item", "time", "session"]


def test_named_sessions_stay_whole_and_overlapping_ones_merge():
    frame = pl.DataFrame(
        [
            *[(1, "b", 0, "x"), (1, "z", 9_000, "x"), (1, "a", 9_000, "y")],
            *[(2, "a", 0, "x"), (2, "a", 5, "y"), (2, "a", 9, "x")],
            *[(3, "a", 0, None), (3, "a", 60, None), (3, "a", 9_000, None)],
        ],
        schema=["user", "item", "time", "visit"],
        orient="row",
    )
    log = read_log(frame, session_column="visit")
    assert log.events["session"].to_list() == [0, 0, 1, 2, 2, 2, 3, 3, 4]
    assert "1 sessions overlap" in log.notes[0]


small = st.integers(0, 3)


@given(
    st.lists(st.tuples(small, small, st.integers(0, 12), small, small, small), min_size=1),
    st.sampled_from([None, "visit"]),
    st.randoms(),
)
def test_order_and_sessions_match_pandas_whatever_the_row_order(rows, session_column, random):
    def read(rows):
        frame = pd.DataFrame(rows, columns=["user", "item", "time", "rating", "visit", "slot"])
        frame["time"] = 1_700_000_000 + 600 * frame["time"]
        return frame, read_log(frame, session_column=session_column, context_columns=["slot"])

    frame, log = read(rows)
    _, shuffled = read(random.sample(rows, len(rows)))
    assert log.events.equals(shuffled.events) and log.context.equals(shuffled.context)

    frame = frame.sort_values(["user", "time", "item", "rating"])
    assert np.array_equal(log.events["time"], frame["time"] * 10**6)
    assert set(log.events["session"].diff().drop_nulls()) <= {0, 1}
    assert log.events.n_unique(["user", "session"]) == log.events["session"][-1] + 1
    if session_column is None:
        starts = ~(frame.groupby("user")["time"].diff() <= 1800)
        assert np.array_equal(log.events["session"], starts.cumsum() - 1)
        assert np.array_equal(log.events["feedback"], frame["rating"])


def test_microseconds_keep_their_order_among_many_users_over_decades():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "user": random.integers(10_000, 60_000, size=60_000),
            "item": random.integers(10, size=60_000),
            "time": random.choice([8 * 10**14, 17 * 10**14], 60_000)
            + random.integers(9, size=60_000),
        }
    )
    assert np.array_equal(
        read_log(frame).events["time"], frame.sort_values(["user", "time"])["time"]
    )


PIECES = [*',;\t"\n\r :{}[]#^$*\0', "::", "1", "1.5", "user", "item", "time", "é", "1700000000"]


@given(
    st.sampled_from(sorted(name for name, form in FORMS.items() if isinstance(form, str))),
    st.lists(
        st.tuples(st.integers(0, 300), st.integers(0, 30), st.sampled_from(PIECES)), max_size=6
    ),
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, form, edits):
    content = FORMS[form]
    for start, length, piece in edits:
        content = content[:start] + piece + content[start + length :]
    try:
        log = read_log(saved(tmp_path_factory.getbasetemp(), content, "damaged"))
    except InputError as error:
        assert str(error).isprintable()
    else:
        assert len(log) + sum(log.dropped.values()) == log.rows
        assert not any(log.events[name].has_nulls() for name in ("user", "item", "time"))
