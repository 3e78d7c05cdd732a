"""Impression logs: one set of lists in every layout, and sessions against brute force."""

import json
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longgame.core.errors import InputError
from longgame.data.event_log import Columns
from longgame.data.read import read_log, read_new_events
from longgame.data.summary import summarise

START = 1_700_000_000


def make_shown():
    random, rows = np.random.default_rng(0), []
    for request in range(60):
        items = random.choice(30, random.integers(2, 5), replace=False)
        for position, item in enumerate(items, 1):
            click = int(random.random() < 0.3)
            cells = f"i{item}", START + 5_000 * request, position, 1 / 2**position, click
            rows.append((f"r{request}", f"u{request % 7}", *cells, 2.5 * click or None))
    names = ["request_id", "user", "item", "time", "position", "score", "click", "revenue"]
    return pl.DataFrame(rows, names, orient="row")


SHOWN = make_shown()
CLICKS = SHOWN.filter(click=1).with_columns(pl.col("time") + 20)
LISTS = SHOWN.group_by("request_id", "user", "time", maintain_order=True)
WITHOUT = SHOWN.drop("click", "revenue")
item, click = pl.col("item"), pl.col("click")


def entries(log):
    """Each list as a set of its entries, whatever number it got."""
    events = log.events.with_columns(
        user=log.user_ids.gather(log.events["user"]), item=log.item_ids.gather(log.events["item"])
    )
    names = "user", "item", "time", "position", "passed_over"
    return {frozenset(part.select(names).rows()) for part in events.partition_by("request")}


EXPECTED = {
    frozenset(part.select("user", item, pl.col("time") * 10**6, "position", click == 0).rows())
    for part in SHOWN.partition_by("request_id")
}
STREAM = pl.concat(
    [
        WITHOUT.with_columns(event=pl.lit("impression")),
        CLICKS.select("request_id", "user", "item", "time", event=pl.lit("click")),
    ],
    how="diagonal",
)
LAYOUTS = {
    "a row an item": SHOWN,
    "shuffled": SHOWN.sample(fraction=1, shuffle=True, seed=0),
    "positions from 0": SHOWN.with_columns(pl.col("position") - 1),
    "no request": SHOWN.drop("request_id"),
    "requests numbered by user": SHOWN.with_columns(
        request_id=pl.col("time").rank("dense").over("user")
    ),
    "logged as they scroll": SHOWN.with_columns(pl.col("time") + pl.col("position") - 1),
    "empty for no click": SHOWN.with_columns(click.replace(0, None)),
    "true and false": SHOWN.with_columns(click == 1),
    "words": SHOWN.with_columns(click.replace_strict({0: "impression", 1: "click"})),
    "words, no request": SHOWN.drop("request_id").with_columns(
        click.replace_strict({0: "impression", 1: "click"})
    ),
    "a stream": STREAM,
    "a stream, no request": STREAM.drop("request_id"),
    "parallel lists": LISTS.agg(items=item, scores="score", clicks=click),
    "lists with bars": LISTS.agg(items=item.str.join("|"), clicks=click.str.join("|")),
    "lists as Python prints them": LISTS.agg(
        items="['" + item.str.join("', '") + "']", clicks="[" + click.str.join(", ") + "]"
    ),
    "clicked ids": LISTS.agg(article_ids_inview=item, article_ids_clicked=item.filter(click == 1)),
    "clicked ids as text": LISTS.agg(
        slate=item.str.join(" "), clicked=item.filter(click == 1).str.join(" ")
    ),
    "clicked places": LISTS.agg(shown=item, click_positions=pl.col("position").filter(click == 1)),
    "labels": LISTS.agg(impressions=pl.format("{}-{}", item, click).str.join(" ")),
    "rankings and interactions": pl.concat(
        [
            LISTS.agg(items=pl.struct(id=item), event=pl.lit("ranking")).rename(
                {"request_id": "id"}
            ),
            CLICKS.select("user", "item", "time", ranking="request_id", type=pl.lit("click")),
        ],
        how="diagonal",
    ).sort("time"),
    "an item column that is mostly empty": LISTS.agg(
        article_id=pl.lit(None, pl.String), shown=item, clicked=item.filter(click == 1)
    ),
    "records": LISTS.agg(items=pl.struct(id=item, score="score", clicked=click == 1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_lists(tmp_path, layout):
    frame = LAYOUTS[layout]
    is_nested = any(kind.is_nested() for kind in frame.dtypes)
    (frame.write_ndjson if is_nested else frame.write_csv)(tmp_path / "log")
    for source in (frame, tmp_path / "log"):
        log = read_log(source)
        assert entries(log) == EXPECTED
        assert log.events["request"].is_sorted() and log.events["request"][0] == 0
    roles = "user", "item", "time", "feedback", "request", "position", "score"
    as_a_model_names_them = {f"{role}_column": getattr(log.columns, role) for role in roles}
    assert entries(read_log(frame, **as_a_model_names_them)) == EXPECTED


def test_the_contract():
    log = read_log(SHOWN.rename({"score": "p"}), score_column="p", metric_columns=["revenue"])
    assert log.events.schema == {
        **{"user": pl.Int32, "item": pl.Int32, "time": pl.Int64, "session": pl.Int32},
        **{"feedback": pl.Float32, "request": pl.Int32, "position": pl.Int16},
        **{"score": pl.Float32, "passed_over": pl.Boolean},
    }
    assert (log.events["score"] == 0.5 ** log.events["position"]).all()
    assert log.metrics.schema == {"revenue": pl.Float32}
    assert (log.metrics["revenue"].fill_null(0) == 2.5 * log.events["feedback"]).all()
    assert Columns(**json.loads(json.dumps(asdict(log.columns)))) == log.columns
    summary = summarise(log)
    assert (summary.events, summary.requests) == (CLICKS.height, 60)
    assert summary.passed_over == SHOWN.height - CLICKS.height
    assert summary.sessions == CLICKS["request_id"].n_unique()


@pytest.mark.parametrize(
    "kept",
    [
        ["request_id", "item"],
        ["request_id", "position"],
        ["user", "item", "time"],
        ["request_id", "user", "item", "time"],
    ],
)
def test_clicks_in_a_file_of_their_own(tmp_path, kept):
    CLICKS.select(*kept, "revenue").write_csv(tmp_path / "clicks.csv")
    log = read_log(WITHOUT, clicks=tmp_path / "clicks.csv", metric_columns=["revenue"])
    assert entries(log) == EXPECTED
    assert (log.metrics["revenue"].fill_null(0) == 2.5 * log.events["feedback"]).all()


def test_a_click_with_no_impression_is_an_event_and_a_double_click_counts_once():
    clicks = pl.concat([CLICKS, CLICKS[:1], CLICKS[:1].with_columns(item=pl.lit("new"))])
    log = read_log(WITHOUT, clicks=clicks.select("user", "item", "time"))
    assert len(log) == SHOWN.height + 1
    alone = log.events.filter(pl.col("request").is_null())
    assert (log.item_ids[alone["item"].item()], alone["passed_over"].item()) == ("new", False)


@pytest.mark.parametrize(
    "frame",
    [
        SHOWN.drop("request_id", "position"),
        SHOWN.drop("request_id").with_columns(pl.col("position") * 60),
        SHOWN.drop("position").with_columns(request_id=pl.int_range(pl.len())),
        SHOWN.with_columns(click + 3),
    ],
    ids=["no lists", "a place in a video", "a web server's ids", "ratings"],
)
def test_other_logs_stay_plain(frame):
    log = read_log(frame)
    assert log.events.columns == ["user", "item", "time", "session", "feedback"]
    assert log.metrics is None and not (log.columns.request or log.columns.position)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (SHOWN, {"position_column": "score"}, "whole number"),
        (SHOWN, {"score_column": "request_id"}, "should hold numbers"),
        (SHOWN, {"metric_columns": ["profit"]}, "no column 'profit'.*metric_columns="),
        (WITHOUT, {"clicks": CLICKS, "metric_columns": ["profit"]}, "no column 'profit'"),
        (WITHOUT, {"clicks": CLICKS.select("item")}, "request and the item"),
        (WITHOUT, {"clicks": CLICKS.with_columns(item + "x")}, "No click matches"),
        (LISTS.agg(items=item, p=pl.col("score").head(1)), {"score_column": "p"}, "not as long"),
        (SHOWN.rename({"user": "who"}), {}, "no user column.*give none"),
    ],
)
def test_bad_input_names_the_cause(frame, options, message):
    with pytest.raises(InputError, match=message):
        read_log(frame, **options)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.booleans()), min_size=1))
def test_sessions_come_from_the_taken_rows(rows):
    frame = pl.DataFrame(rows, ["user", "time", "click"], orient="row").with_columns(
        item=pl.int_range(pl.len()), time=START + 600 * pl.col("time"), request="time"
    )
    events = read_log(frame, request_column="request").events
    assert set(events["session"].diff().fill_null(events["session"][0])) <= {0, 1}
    for own in events.with_columns(pl.col("time") // 10**6).partition_by("user"):
        visits = own.filter(~pl.col("passed_over"))["time"].to_list()
        session_of = dict(zip(visits, np.cumsum(np.diff([0, *visits]) > 1800) - 1, strict=True))
        for time, session in own.select("time", pl.col("session") - pl.min("session")).rows():
            before, after = [t for t in visits if t <= time], [t for t in visits if t > time]
            sides = before[-1:] + after[:1]
            nearest = [t for t in sides if abs(t - time) <= 1800] + sides
            assert session == (session_of[nearest[0]] if nearest else 0)


def test_one_bad_score_is_named_and_the_rest_are_kept():
    log = read_log(SHOWN.with_columns(SHOWN["score"].cast(str).scatter(0, "about 1")))
    assert log.events["score"].null_count() == 1 and "'about 1'" in " ".join(log.notes)


def test_a_log_with_no_users_makes_each_request_one():
    for frame, options in [(SHOWN.drop("user"), {}), (SHOWN, {"user_column": "none"})]:
        log = read_log(frame, **options)
        assert (log.columns.user, len(log.user_ids)) == (None, 60)
        assert "no users" in " ".join(log.notes)


def test_a_log_with_neither_users_nor_times_keeps_its_order():
    log = read_log(SHOWN.drop("user", "time"), user_column="none", time_column="none")
    by_time = log.events.sort("time", "position")
    assert log.item_ids.gather(by_time["item"]).to_list() == SHOWN["item"].to_list()


def test_a_dumps_decisions_give_the_same_lists_with_their_context_and_metrics():
    moment = pl.from_epoch("time").dt.replace_time_zone("UTC")
    events = SHOWN.filter(click=1).select(
        "user", "item", moment, feedback=1.0, propensity=0.5, **{"metrics.revenue": "revenue"}
    )
    decisions = SHOWN.select(
        *("user", "item", "position", "score", moment),
        decision="request_id",
        probability=0.5,
        served=True,
        event_time=pl.when(click == 1).then(moment),
        reward=None,
        context=pl.format('{{"page": "{}", "hour": 3}}', "user"),
    )
    period = pl.col("time").is_between(events["time"].min(), events["time"].max())
    inside = {
        lists for lists in EXPECTED if min(lists)[2] in decisions.filter(period)["time"].dt.epoch()
    }
    for source in (events, read_log(events)):
        log = read_log(source, decisions=decisions)
        assert entries(log) == inside
        assert (log.events["score"] == 0.5 ** log.events["position"]).all()
        assert (log.context["page"] == log.user_ids.gather(log.events["user"])).all()
        assert (log.metrics["revenue"].fill_null(0) == 2.5 * log.events["feedback"]).all()
    assert read_log(events, decisions=decisions, context_columns=["hour"]).context.columns == [
        "hour"
    ]


def test_open_bandit(real_data):
    log = read_log(real_data / "open-bandit" / "bts-men.csv.gz")
    assert (log.columns.user, len(log.user_ids), len(log.item_ids)) == (None, 10_000, 34)
    assert (~log.events["passed_over"]).sum() == 69
    assert set(log.events["position"]) == {1, 2, 3}


def test_new_events_need_no_request_and_keep_what_was_passed_over():
    columns = read_log(SHOWN).columns
    records = [{"item": "a", "time": START, "click": 1}, {"item": "b", "time": START, "click": 0}]
    for source in (records, pl.DataFrame(records)):
        assert read_new_events(source, columns, "u1").rows() == [
            ("a", START * 10**6, 1),
            ("b", START * 10**6, 0),
        ]


def test_inspect_counts_what_was_passed_over(cli, tmp_path):
    WITHOUT.write_csv(tmp_path / "shown.csv")
    CLICKS.write_csv(tmp_path / "clicks.csv")
    flags = "--request-column 1 --position-column position --score-column 6 --metric-column revenue"
    out = cli(
        "inspect", tmp_path / "shown.csv", "--clicks", tmp_path / "clicks.csv", *flags.split()
    )
    assert f"{SHOWN.height - CLICKS.height} items were shown and not taken" in out.out
    assert "revenue" in out.out
