"""A log in shards holds what `read_log` reads, however it is written, and leaves no litter."""

import gzip
import os
import resource
import shutil
import signal
import tempfile
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from longgame import InputError, StorageError
from longgame.data.read import read_log
from longgame.data.reading.options import ReadOptions
from longgame.data.shards import in_shards, merge, scatter, split
from longgame.data.shards.shard import Shard
from longgame.data.summary import summarise
from longgame.data.timeline import Timeline

ROWS, SIZE, START = 3000, 700, 1_700_000_000
random = np.random.default_rng(0)
request = np.arange(ROWS) // 3
SHOWN = pl.DataFrame(
    {
        "request_id": request,
        "user": random.integers(1, 200, size=ROWS)[request],
        "item": [f"i{n}" for n in (random.integers(90, size=ROWS)[request] + np.arange(ROWS) % 3)],
        "time": START + 600 * random.integers(4000, size=ROWS)[request],
        "position": np.arange(ROWS) % 3,
        "click": (random.random(ROWS) < 0.3).astype(int),
    }
)
LOG = SHOWN.select("user", "item", "time", rating=random.integers(1, 6, size=ROWS))
row, moment = pl.int_range(pl.len()), pl.from_epoch("time")


def but(column, **cells):
    """The column as text, with some of its rows changed."""
    changed = {int(place[1:]): cell for place, cell in cells.items()}
    return row.replace_strict(changed, default=pl.col(column).cast(pl.String)).alias(column)


CLICKS = SHOWN.filter(click=1).select("request_id", "user", "item", pl.col("time") + 20)
LOGS = {
    "plain": (LOG, {}),
    "faults": (
        LOG.with_columns(
            but("user", r5="", r6="NULL", r900="", r77="guest"),
            but("time", r7="soon", r2000="later", r8="4000000000", r1500="4000000001"),
            but("rating", r9="great", r1000="great"),
        ),
        {},
    ),
    "nobody has most rows": (LOG.with_columns(user=pl.when(row % 9 == 0).then("user")), {}),
    "one user has most rows": (
        LOG.with_columns(user=pl.when(row % 3 == 0).then("user").otherwise(7)),
        {},
    ),
    "a rare word": (
        LOG.with_columns(rating=pl.lit("view")).with_columns(but("rating", r3="buy", r2500="like")),
        {"feedback_column": "rating"},
    ),
    "named sessions": (
        LOG.with_columns(visit=pl.col("time") // 10**5),
        {"session_column": "visit"},
    ),
    "context and metrics": (
        LOG.with_columns(page=pl.col("rating") * 2, revenue=pl.when(row % 50 == 0).then(2.5)),
        {"context_columns": ["page"], "metric_columns": ["revenue"]},
    ),
    "a period that the scan cannot filter": (
        LOG.with_columns(time=moment.dt.strftime("%d/%m/%Y %H:%M")),
        {"since": "2023-11-20", "until": "2023-12-01"},
    ),
    "impressions": (SHOWN, {}),
    "lists": (
        SHOWN.group_by("request_id", "user", "time", maintain_order=True).agg(
            impressions=pl.format("{}-{}", "item", "click").str.join(" ")
        ),
        {},
    ),
    "clicks apart": (SHOWN.drop("click"), {"clicks": CLICKS}),
    "clicks with no users": (SHOWN.drop("click"), {"clicks": CLICKS.drop("user")}),
    "no users": (SHOWN.drop("user"), {}),
}


def decoded(log):
    """With ids for codes, and each session and request named by its first row."""
    extras = [each for table in (log.context, log.metrics) if table is not None for each in table]
    events = log.events.with_columns(
        *extras,
        user=log.user_ids.gather(log.events["user"]),
        item=log.item_ids.gather(log.events["item"]),
    )
    groups = [name for name in ("session", "request") if name in events]
    return events.with_columns(pl.min("time").over(name).alias(name) for name in groups)


def whole(log):
    parts = [log.sample, *(shard.log(30.0, log.sample) for shard in log.others)]
    return pl.concat(map(decoded, parts))


def assert_same(log, expected):
    assert_frame_equal(whole(log), decoded(expected), check_row_order=False)
    assert log.user_ids.equals(expected.user_ids) and log.item_ids.equals(expected.item_ids)
    assert log.columns == expected.columns and len(log) == len(expected)


def sharded(source, folder=None, size=SIZE, **options):
    return in_shards(source, ReadOptions.of(options), size, folder)


@pytest.fixture
def path(tmp_path):
    LOG.write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(scatter, "BATCH_ROWS", 1100)
    monkeypatch.setattr(merge, "_ROWS_AT_ONCE", 400)


@pytest.mark.parametrize("name", LOGS)
def test_the_shards_hold_the_log(name, tmp_path):
    frame, options = LOGS[name]
    frame.write_csv(path := tmp_path / "log.csv")
    expected = read_log(path, **options)
    with sharded(path, **options) as log:
        assert_same(log, expected)
        assert log.others or name == "nobody has most rows"
        found, true = log.summary.to_dict(), summarise(expected).to_dict()
    assert found.pop("gaps")["count"] == true.pop("gaps")["count"]
    for each in (found, true):  # these depend on the median gap, which is the sample's
        each["reasons"] = [reason for reason in each["reasons"] if "median gap" not in reason]
        del each["long_enough"]
    # An example in a note may be another, and a shard cannot say in which row it was.
    notes = [sorted(n.partition("such as")[0] for n in each.pop("notes")) for each in (found, true)]
    assert notes[0] == notes[1]
    shares = "repeat_share", "tie_share", "span_days"
    assert found == true | {name: pytest.approx(true[name]) for name in shares}


def test_a_small_log_is_one_shard_and_touches_no_disk(path, tmp_path):
    with sharded(path, tmp_path / "shards", size=10 * ROWS) as log:
        assert not log.shards and log.sample.events.equals(read_log(path).events)
        assert not (tmp_path / "shards").exists()


def test_a_user_stays_in_one_shard_however_files_spell_the_id(tmp_path):
    LOG[:1000].write_parquet(tmp_path / "a.parquet")
    LOG[1000:1200].with_columns(pl.col("user").cast(pl.Float64)).write_parquet(
        tmp_path / "b.parquet"
    )
    LOG[1200:1500].with_columns(user=pl.format(" {}", "user")).write_ndjson(tmp_path / "c.jsonl")
    (tmp_path / "d.csv.gz").write_bytes(
        gzip.compress(LOG[1500:].drop("rating").write_csv().encode())
    )
    with sharded(tmp_path) as log:
        assert_same(log, read_log(tmp_path))
        assert len(log.user_ids) == LOG["user"].n_unique()


def test_a_ragged_row_late_in_a_file_loses_and_doubles_nothing(path):
    with path.open("a") as file:
        file.write(f"5,i1,{START},3,,\n")
    with sharded(path) as log:
        assert len(log) == ROWS + 1
        assert_same(log, read_log(path))


def test_a_dumps_decisions_go_to_their_users_shards():
    shown = SHOWN.with_columns(
        pl.col("user").cast(pl.String), time=moment.dt.replace_time_zone("UTC")
    )
    events = shown.filter(click=1).select("user", "item", "time", feedback=1.0, propensity=0.5)
    decisions = shown.filter(pl.col("click").max().over("request_id") == 1).select(
        *("user", "item", "time", pl.col("position") + 1),
        decision="request_id",
        probability=0.5,
        served=True,
        event_time=pl.when(pl.col("click") == 1).then("time"),
        reward=None,
    )
    with sharded(events, size=300, decisions=decisions) as log:
        assert log.others
        assert_same(log, read_log(events, decisions=decisions))


def test_what_one_shard_settles_holds_for_the_others(tmp_path):
    """Only the first shard shows the order of the dates, and that places count from 0."""
    with sharded(SHOWN) as log:
        is_first = pl.col("user").cast(pl.String).is_in(log.sample.user_ids.implode())
    day = pl.when(is_first).then(13).otherwise(12)
    frame = SHOWN.with_columns(
        time=pl.format("{}/01/2024 {}", day, moment.dt.strftime("%H:%M")),
        position=pl.col("position") + (~is_first).cast(int),
        page=pl.when(is_first).then(pl.format("p{}", "position")).otherwise(pl.lit("7")),
    )
    with sharded(frame, context_columns=["page"]) as log:
        assert_same(log, read_log(frame, context_columns=["page"]))


def test_logs_with_neither_users_nor_requests_get_distinct_users():
    with sharded(SHOWN.drop("user", "request_id"), user_column="none") as log:
        assert log.others and log.user_ids.n_unique() == ROWS


def test_the_merged_timeline_is_the_whole_logs(path, monkeypatch):
    monkeypatch.setattr("longgame.core.mapped.SMALLEST_MAPPED", 0)
    expected = read_log(path)
    user_ids = pl.concat([expected.user_ids, pl.Series(["0", "150x", "z"])]).sort()
    with sharded(path) as log:
        timeline = merge.merged(log.shards, user_ids, expected.item_ids.reverse())
    true = Timeline.of(expected)
    assert user_ids.gather(timeline.user).equals(expected.user_ids.gather(true.user))
    np.testing.assert_array_equal(timeline.item, len(expected.item_ids) - 1 - true.item)
    for name in ("time", "session", "feedback"):
        np.testing.assert_array_equal(getattr(timeline, name), getattr(true, name), strict=True)


def interrupt_at_the_third_shard(path, folder, monkeypatch):
    written, write = [], Shard.write

    def stop(shard, log):
        if len(written) == 2:
            raise KeyboardInterrupt
        written.append(write(shard, log))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Shard, "write", stop)
        with sharded(path, folder):
            pass


def test_an_interrupted_run_does_not_read_the_log_again(path, tmp_path, monkeypatch):
    interrupt_at_the_third_shard(path, folder := tmp_path / "shards", monkeypatch)
    monkeypatch.setattr(split, "scatter", lambda *_: pytest.fail("it read the log"))
    with pytest.raises(KeyboardInterrupt), sharded(path, folder) as log:
        assert_same(log, read_log(path))
        raise KeyboardInterrupt
    monkeypatch.setattr(split, "_parse", lambda *_: pytest.fail("it made a shard again"))
    with sharded(path, folder) as log:
        assert_same(log, read_log(path))
    assert not folder.exists()


@pytest.mark.parametrize("change", ["file", "option"])
def test_shards_of_another_log_are_not_used(path, tmp_path, monkeypatch, change):
    interrupt_at_the_third_shard(path, folder := tmp_path / "shards", monkeypatch)
    options = {"feedback_column": "none"} if change == "option" else {}
    if change == "file":
        LOG.with_columns(rating=6 - pl.col("rating")).write_csv(path)
        os.utime(path, (1, 1))
    with sharded(path, folder, **options) as log:
        assert_same(log, read_log(path, **options))


def test_a_damaged_scratch_file_is_named_and_then_made_anew(path, tmp_path, monkeypatch):
    interrupt_at_the_third_shard(path, folder := tmp_path / "shards", monkeypatch)
    os.truncate(folder / "0-0.cells", 5000)
    with pytest.raises(StorageError, match=r"0-0\.cells"), sharded(path, folder):
        pass
    with sharded(path, folder) as log:
        assert len(log) == ROWS


def test_an_unreadable_part_is_named_and_nothing_is_left(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    for name in "ab":
        LOG.write_parquet(parts / f"{name}.parquet")
    contents = (parts / "b.parquet").read_bytes()
    (parts / "b.parquet").write_bytes(contents[:4] + bytes(2000) + contents[2004:])
    with pytest.raises(InputError, match=r"b\.parquet"), sharded(parts, tmp_path / "shards"):
        pass
    assert not (tmp_path / "shards").exists()


def test_a_write_that_fails_names_its_file_and_nothing_is_left(path, tmp_path):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with (
            pytest.raises(StorageError, match=r"Cannot write .*0-0\.cells"),
            sharded(path, tmp_path / "shards"),
        ):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not (tmp_path / "shards").exists()


def test_too_little_disk_is_refused_before_the_log_is_read(path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
    monkeypatch.setattr(split, "scatter", lambda *_: pytest.fail("it read the log"))
    with (
        pytest.raises(StorageError, match=r"rows needs at least 0\.1 MiB of disk"),
        in_shards(path, ReadOptions(), SIZE, disk_a_row=30),
    ):
        pass


def test_temporary_shards_go_and_so_do_a_killed_runs(path, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path / "tmp"))
    temporary.mkdir()
    with sharded(path) as running:
        (own,) = temporary.iterdir()
        shutil.copytree(own, temporary / f"{own.name}-killed")
        with sharded(path):
            assert own.exists() and len(list(temporary.iterdir())) == 2
        assert len(running) == ROWS
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (
            LOG.with_columns(item=pl.when(row < 0).then("item")),
            {"item_column": "item"},
            "3,000 with",
        ),
        (LOGS["a period that the scan cannot filter"][0], {"since": "2030-01-01"}, "no events"),
        (LOG, {"since": "2030-01-01"}, "no events"),
    ],
)
def test_a_log_with_nothing_usable_is_refused(frame, options, message):
    with pytest.raises(InputError, match=message), sharded(frame, **options):
        pass
