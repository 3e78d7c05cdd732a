"""Stores of every format open whole, however their migration is interrupted."""

import gzip
import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from longgame.live import dump, experiment
from longgame.live.store import Store
from longgame.live.store.frames import reading
from longgame.live.store.migrations import VERSION_TABLE
from longgame.live.store.schema import STORE_VERSION, metadata

FIXTURES = Path(__file__).parents[1] / "fixtures"
RESPELT = {" 17850.0": "17850", "22.0": "22"}
ASKED = {"k": 2, "time": 1_900_000_000, "context": {"device": "phone"}}

# Waits for a line, then migrates, and kills itself at the first statement with some text in it.
MIGRATING = """
import os, signal, sys
import alembic.command, sqlalchemy
from longgame.live.store import Store

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def watch(connection, cursor, statement, *_):
    if sys.argv[2] in statement:
        os.kill(os.getpid(), signal.SIGKILL)

print(flush=True)
input()
Store(sys.argv[1]).close()
"""


def stored(name, suffix):
    return gzip.decompress((FIXTURES / "stores" / f"{name}.{suffix}.gz").read_bytes())


def restore(name, store):
    if store.startswith("sqlite"):
        Path(store.removeprefix("sqlite:///")).write_bytes(stored(name, "db"))
    else:
        import psycopg

        with psycopg.connect(store) as connection:
            connection.execute(stored(name, "sql"))


def format_of(store):
    with reading(store) as tables:
        return tables.version


def assert_whole(name, store):
    then = json.loads(stored(name, "json"))
    for frame, rows in zip(dump(store), (then["events"], then["decisions"]), strict=True):
        now = json.loads(frame.select(list(rows[0])).write_json())
        assert now == [{key: RESPELT.get(cell, cell) for key, cell in row.items()} for row in rows]
    result = experiment(store)
    assert result.users == then["experiment"]["users"]
    figures = {each.metric: (each.longgame, each.holdout) for each in result.metrics}
    for each in then["experiment"]["metrics"]:
        assert figures[each["metric"]] == pytest.approx((each["longgame"], each["holdout"]))


@pytest.mark.parametrize(("name", "version"), [("69a41dd", 1), ("format-2", 2)])
def test_a_stored_store_is_read_as_it_is_and_then_served(name, version, store, open_live):
    restore(name, store)
    assert_whole(name, store)
    assert format_of(store) == version
    live = open_live(store, model=FIXTURES / "models" / "resact-v1", seed=7, exploration=0)
    assert format_of(store) == STORE_VERSION
    assert_whole(name, store)

    answer = json.loads(stored(name, "json"))["d0"]
    assert json.loads(json.dumps(live.rank("d0", "v0", **ASKED))) == answer
    assert live.add_events([{"id": "e2/0", "user": "v2", "item": "a", "time": 0}]) == 0
    assert live._store.erased_users(["u1", "u2"]) == {"u1"}
    arms = dict(dump(store).decisions.filter(pl.col("arm") != "shadow")["user", "arm"].rows())
    again = live.rank_many({"id": n, "user": f"v{n}", "k": 99} for n in range(3, 90))
    assert [each.arm for each in again] == [arms[f"v{n}"] for n in range(3, 90)]
    offered = {entry.item for each in again for entry in each.items}
    assert "=né" in offered and "i0009" not in offered
    live.delete_user("17850")
    assert "17850" not in dump(store).events["user"]


@pytest.mark.parametrize("start", ["new", "69a41dd"])
def test_the_migrations_end_at_the_declared_schema(start, store):
    if start != "new":
        restore(start, store)
    # SQLite reports the DOUBLE PRECISION that it was given as REAL.
    options = {"version_table": VERSION_TABLE, "compare_type": store.startswith("postgres")}
    with closing(Store(store)) as opened, opened.database.transaction(None) as connection:
        context = MigrationContext.configure(connection, opts=options)
        differences = compare_metadata(context, metadata)
    # SQLite reports a key as nullable unless it was declared otherwise.
    assert [each for each in differences if each[0][0] != "modify_nullable"] == []


def test_a_process_of_the_old_release_fails_rather_than_write(tmp_path):
    restore("69a41dd", store := f"sqlite:///{tmp_path}/store.db")
    Store(store).close()
    with closing(sqlite3.connect(tmp_path / "store.db")) as old, pytest.raises(sqlite3.Error):
        old.execute("UPDATE longgame_store SET position = position + 1")


@pytest.mark.slow
def test_a_migration_outlasts_a_kill_and_a_race(store):
    def migrate(*fatal):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes = [
            subprocess.Popen([sys.executable, "-c", MIGRATING, store, x], **pipes) for x in fatal
        ]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.write(b"\n")
            process.stdin.flush()
        for process in processes:
            process.communicate(timeout=300)
        return [process.returncode for process in processes]

    restore("69a41dd", store)
    assert migrate("SET position = serial", "SET version=") == [-signal.SIGKILL] * 2
    assert format_of(store) == 1
    assert_whole("69a41dd", store)
    assert migrate("never", "never") == [0, 0]
    assert format_of(store) == STORE_VERSION
    assert_whole("69a41dd", store)
