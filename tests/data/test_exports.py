"""One made-up log in the layouts of well-known exports. Each must give the same events."""

import zipfile
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from longgame.core.errors import InputError
from longgame.data.read import read_log, read_new_events
from longgame.io.write import write_table

START, DAY = 1_511_568_000, 86_400


def make_events():
    random, rows = np.random.default_rng(0), []
    for user in range(1, 31):
        for visit in START + random.integers(30 * DAY, size=4):
            for step in range(3):
                kind = random.choice([1, 3, 4], p=[0.8, 0.1, 0.1])
                rows.append((user, int(random.integers(1, 25)), int(visit + 60 * step), int(kind)))
    return pl.DataFrame(rows, ["user", "item", "time", "kind"], orient="row")


LOG = make_events()
user, item, time, kind = map(pl.col, LOG.columns)
moment = pl.from_epoch(time)


def words(view="view", cart="cart", buy="purchase"):
    return kind.replace_strict({1: view, 3: cart, 4: buy})


def events(log):
    table = log.events
    return sorted(
        zip(
            log.user_ids.gather(table["user"]).cast(int),
            log.item_ids.gather(table["item"]).cast(int),
            table["time"] // 10**6,
            table["feedback"],
            strict=True,
        )
    )


EXPECTED = sorted(LOG.rows())
ga4 = {"event_timestamp": time * 10**6, "event_name": words("view_item", "add_to_cart")}
parameter = pl.struct(
    key=pl.lit("item_id"), value=pl.struct(string_value=pl.lit(None, pl.String), int_value=item)
)
EXPORTS = {
    "a user id for the few who log in": LOG.select(
        **ga4, user_id=pl.when(user % 10 == 0).then(user + 99), user_pseudo_id=user, item_id=item
    ),
    "a placeholder for the others": LOG.select(
        time,
        item,
        event=words(),
        user_id=pl.when(user < 3).then(pl.lit("m")).otherwise(pl.lit("None")),
        device_id=user,
    ),
    "two equal names, one empty": LOG.select(
        time, item, event=words(), user_id=pl.lit(None, pl.String), customer_id=user
    ),
    "items in a list of records": LOG.select(
        **ga4, user_pseudo_id=user, items=pl.concat_list(pl.struct(item_id=item, price=1.5))
    ),
    "the item among keys and values": LOG.select(
        **ga4, user_pseudo_id=user, event_params=pl.concat_list(parameter)
    ),
    "a list only for orders": LOG.select(
        timestamp=time,
        userId=user,
        event=words("Product Viewed", "Product Added", "Order Completed"),
        properties=pl.struct(
            product_id=pl.when(kind < 4).then(item),
            products=pl.when(kind == 4).then(pl.concat_list(pl.struct(product_id=item))),
        ),
    ),
    "JSON in a cell": LOG.select(
        user, time, event=words(), properties=pl.struct(item_id=item).struct.json_encode()
    ),
    "a record a user": LOG.group_by(user).agg(
        events=pl.struct(aid=item, ts=time * 1000, type=words("clicks", "carts", "orders"))
    ),
    "parallel lists a user": LOG.group_by(user).agg(item_ids=item, timestamps=time, ratings=kind),
    "a value only for purchases": LOG.select(
        user, item, time, EVENT_TYPE=words(), EVENT_VALUE=pl.when(kind == 4).then(19.99)
    ),
    "kinds under an unusual name": LOG.select(
        user, item, time, event=pl.lit("interaction"), verb=words()
    ),
    "a weight": LOG.select(user, item, weight=kind, datetime=moment),
    "variants and their parent": LOG.select(
        user, time, rating=kind, asin=item + 100 * kind, parent_asin=item
    ),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_same_events(tmp_path, export):
    frame = EXPORTS[export]
    is_nested = any(kind.is_nested() for kind in frame.dtypes)
    (frame.write_ndjson if is_nested else frame.write_csv)(tmp_path / "log")
    log = read_log(tmp_path / "log")
    assert events(log) == EXPECTED
    assert "passed_over" not in log.events
    if is_nested:
        assert events(read_log(frame, item_column=log.columns.item)) == EXPECTED
        assert events(read_log(frame.to_pandas())) == EXPECTED


@pytest.mark.parametrize("ids", [["Lion King, The", "Up"], ["{AB-12}", "{CD-34}"], ["1|2", "3|4"]])
def test_ids_that_only_look_like_lists_stay_whole(ids):
    name = "movies" if "Up" in ids else "item"
    log = read_log({"user": [1, 2], name: ids, "time": [START] * 2}, item_column=name)
    assert log.item_ids.to_list() == ids


def test_where_contents_do_not_settle_a_column_both_are_named():
    frame = LOG.select(time, item, user_id=pl.when(user > 9).then(user), anonymous_id=user)
    assert any("'user_id'" in note and "'anonymous_id'" in note for note in read_log(frame).notes)


@pytest.mark.parametrize("nobody", ["NA", "None", "undefined", "-1", "0"])
def test_a_placeholder_is_not_a_user(nobody):
    frame = LOG.with_columns(user=pl.when(user > 5).then(user.cast(str)).otherwise(pl.lit(nobody)))
    frame = pl.concat([frame, frame.filter(user == nobody)])
    log = read_log(frame)
    assert (len(log.user_ids), log.dropped) == (25, {"no user": 120})


def test_stray_times_change_nothing_but_are_counted():
    log = LOG.rename({"kind": "rating"})
    strays = pl.DataFrame(
        [(7, 99, -2_100_000_000, 1), (99, 3, START + 90 * DAY, 1)], log.schema, orient="row"
    )
    read = read_log(pl.concat([log, strays]))
    assert read.events.equals(read_log(log).events)
    assert read.dropped == {"a stray time": 2}
    assert len(read_log(pl.concat([log, strays]), until="2100-01-01")) == len(log) + 1


def test_a_log_that_starts_and_ends_thinly_has_no_strays():
    times = START + np.random.default_rng(0).laplace(0, 30 * DAY, 20_000).astype(int)
    assert not read_log(pl.DataFrame({"user": 1, "item": 1, "time": times})).dropped


def test_unknown_words_are_named_and_the_rest_still_count():
    log = read_log(LOG.select(user, item, time, event=words(view="scroll")))
    assert log.events["feedback"].sum() == LOG.filter(kind > 1)["kind"].sum()
    assert "'scroll'" in " ".join(log.notes)
    later = [{"item": "1", "time": START, "event": "scroll"}]
    assert read_new_events(later, log.columns, "1")["feedback"].to_list() == [None]


def test_a_column_that_might_be_feedback_is_named():
    assert "'kind'" in " ".join(read_log(LOG).notes)


@pytest.mark.parametrize(
    ("columns", "doubt"),
    [
        ((words(), user, item, time), None),
        ((user, item, (item % 5).alias("category"), words(), time), None),
        ((item, user, kind, time), "come in visits"),
        ((user, kind, item, time), "only 3 values"),
        ((pl.format("B0000000{}", item + 10), user, kind, time), "item and then a user"),
    ],
)
def test_a_file_with_no_header_is_read_or_asked_about(tmp_path, columns, doubt):
    LOG.select(columns).write_csv(tmp_path / "log", include_header=False)
    if doubt is None:
        assert events(read_log(tmp_path / "log")) == EXPECTED
    else:
        with pytest.raises(InputError, match=f"{doubt}.*--user-column"):
            read_log(tmp_path / "log")


def test_a_zipped_day_is_read_and_a_part_that_cannot_be_is_an_error(tmp_path):
    log = LOG.rename({"kind": "rating"})
    log[:100].write_csv(tmp_path / "1.csv")
    with zipfile.ZipFile(tmp_path / "2.csv.zip", "w") as archive:
        archive.writestr("2.csv", log[100:].write_csv())
    assert events(read_log(tmp_path)) == EXPECTED
    (tmp_path / "3.csv.7z").write_bytes(b"7z\xbc\xaf")
    with pytest.raises(InputError, match=r"3\.csv\.7z"):
        read_log(tmp_path)


def test_each_file_of_a_list_is_read_however_it_is_spelt(tmp_path):
    history = LOG[:200].select(
        who=user, what=item, at=moment.dt.strftime("%d|%m|%Y %T"), event=words()
    )
    history.write_csv(tmp_path / "history.csv")
    dump = LOG[200:].select(
        user.cast(str),
        item.cast(str),
        moment.dt.replace_time_zone("UTC"),
        feedback=kind,
        propensity=0.5,
    )
    write_table(dump.with_columns(pl.lit(2).alias("metrics.revenue")), tmp_path / "dump.csv")
    names = {"user_column": "who", "item_column": "what", "time_column": "at"}
    for both in ([tmp_path / "history.csv", tmp_path / "dump.csv"], [dump, history]):
        log = read_log(both, **names, time_format="%d|%m|%Y %T")
        assert events(log) == EXPECTED
        assert (log.columns.user, log.events["propensity"].count()) == ("who", dump.height)
    assert read_log(tmp_path / "dump.csv").metrics["revenue"].sum() == 2 * dump.height
    with pytest.raises(InputError, match=r"no user column.*history\.csv"):
        read_log([tmp_path / "history.csv", tmp_path / "dump.csv"])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_every_id_of_a_dump_is_an_id(tmp_path, suffix):
    ids = ["+4915", "-1", "1.1E+18", "1.2E+18", "1.3E+18", "NA", "NULL", "[a]", "a|b"]
    dump = pl.DataFrame(
        {"user": ids, "item": ids, "time": datetime(2024, 1, 1, tzinfo=UTC)}
    ).with_columns(feedback=pl.lit(None, float), propensity=pl.lit(None, float))
    write_table(dump, tmp_path / f"dump.{suffix}")
    log = read_log(tmp_path / f"dump.{suffix}")
    assert log.user_ids.to_list() == log.item_ids.to_list() == ids


def test_parquet_with_an_offset_for_a_zone_binary_ids_and_a_map(tmp_path):
    table = {
        "user": [b"\xff\x01"],
        "time": pa.array([START * 10**6], pa.timestamp("us", "+05:30")),
        "properties": pa.array([[("item_id", "a")]], pa.map_(pa.string(), pa.string())),
    }
    pq.write_table(pa.table(table), tmp_path / "log.parquet")
    for options in ({}, {"since": "2017-01-01"}):
        log = read_log(tmp_path / "log.parquet", **options)
        assert (log.user_ids[0], log.item_ids[0]) == ("ff01", "a")
        assert log.events["time"][0] == START * 10**6
