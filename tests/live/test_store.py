"""The store under settings, neighbours and failures that it cannot choose."""

import os
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

import longgame as lg
from longgame.live import dump, experiment
from longgame.live.messages import Event
from longgame.live.store import DecisionRow, Store
from longgame.live.store import store as store_module
from longgame.serve import health
from longgame.serve.app import create_app

START = 1_900_000_000
PATIENCE = 120  # seconds


def event(id, user="u", **more):
    return Event(**{"id": id, "user": user, "item": "a", "time": START} | more)


def decide(store, *ids, user="u", before_commit=lambda: None):
    rows = [
        DecisionRow(id, user, 0, "", "m", None, "longgame", 0, "a", '[["a",1]]', None, None)
        for id in ids
    ]
    return store.add_decisions(ids, rows, lambda standing: before_commit() or standing)


@contextmanager
def other_program(store):
    if store.startswith("sqlite"):
        connection = sqlite3.connect(store.removeprefix("sqlite:///"), isolation_level=None)
    else:
        import psycopg

        connection = psycopg.connect(store, autocommit=True)
    with closing(connection):
        yield connection


@pytest.mark.parametrize(
    ("encoding", "defaults"),
    [
        ("UTF8", {"extra_float_digits": 0, "default_transaction_isolation": "repeatable read"}),
        ("UTF8", {"default_transaction_isolation": "serializable", "client_encoding": "LATIN1"}),
        ("LATIN1", {}),
        ("SQL_ASCII", {}),
    ],
)
def test_postgres_defaults_change_nothing(postgres, encoding, defaults):
    url = postgres.new_database(f"ENCODING '{encoding}' TEMPLATE template0", **defaults)
    users = ["é", "日本", "😀", "\x1b65e5;", "plain"]
    events = [event(f"{user}{n}", user, feedback=0.1 + 0.2) for user in users for n in range(4)]

    def work(_):
        with closing(Store(url)) as store:
            return sum(store.add_events([each]) for each in events)

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(work, range(3))) == len(events)
    assert set(dump(url).events["user", "feedback"].rows()) == {(u, 0.1 + 0.2) for u in users}
    with closing(Store(url)) as store:
        assert store.active_users(0, 2**62) == sorted(users)
        store.erase("日本")
    assert set(dump(url).events["user"]) == set(users) - {"日本"}


def test_on_postgres_a_decision_waits_for_no_other_writer(postgres):
    url, inside, leave = postgres.new_database(), threading.Event(), threading.Event()
    with closing(Store(url)) as store, other_program(url) as other, ThreadPoolExecutor() as pool:
        pause = lambda: inside.set() or not leave.wait(PATIENCE)  # noqa: E731
        slow = pool.submit(decide, store, "slow", before_commit=pause)
        try:
            assert inside.wait(PATIENCE)
            other.execute("SELECT pg_advisory_lock(hashtext('longgame'))")  # as events do
            assert list(decide(store, "quick")) == ["quick"]
            other.execute("SELECT pg_advisory_unlock_all()")
            store.add_events([event("first")])
            seen = store.records(["u"], position := store.marks().activity, decisions="seen")
        finally:
            leave.set()
        slow.result()
        store.add_events([event("second")])
        # What a follower has read up to a position stays so, however late a decision commits.
        assert store.records(["u"], position, decisions="seen") == seen
        everything = store.records(["u"], store.marks().activity, decisions="seen")
        positions = {each.id: each.position for each in everything.decisions}
        assert positions["quick"] <= position < positions["slow"]


def test_an_old_sqlite_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(lg.StorageError, match=r"3\.35 or later.*3\.31\.1"):
        Store(f"sqlite:///{tmp_path}/store.db")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("journal", ["delete", "wal", None])
def test_reading_leaves_a_file_that_is_no_store_as_it_was(journal, tmp_path):
    (path := tmp_path / "theirs?#%41.db").touch()
    if journal:
        with closing(sqlite3.connect(path)) as theirs:
            theirs.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE orders (id)")
    before = path.read_bytes()
    for read in (dump, experiment):
        with pytest.raises(lg.StorageError, match="not a Longgame store"):
            read(f"sqlite:///{path}")
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_reading_creates_nothing_in_postgres(postgres):
    with pytest.raises(lg.StorageError, match="not a Longgame store"):
        dump(url := postgres.new_database())
    with other_program(url) as other:
        assert not other.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").fetchall()


def test_a_deletion_is_not_confirmed_while_a_reader_keeps_the_rows(
    open_live, tmp_path, monkeypatch
):
    def is_on_disk():
        return any(b"private" in path.read_bytes() for path in tmp_path.glob("store.db*"))

    monkeypatch.setattr(store_module, "WIPE_SECONDS", 0)
    live = open_live(store := f"sqlite:///{tmp_path}/store.db", exploration=0)
    live.add_events([{"id": "e", "user": "private", "item": "a", "time": START}])
    with other_program(store) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM longgame_events").fetchall()
        with pytest.raises(lg.StorageError, match="is deleted, but another program is reading"):
            live.delete_user("private")
        assert dump(store).events.is_empty() and is_on_disk()
    deadline = time.monotonic() + PATIENCE
    while is_on_disk():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    live.delete_user("private")


def test_what_comes_late_for_a_deleted_user_is_passed_over(open_live, store):
    live = open_live(store, exploration=0)
    live.rank_many({"id": user, "user": user} for user in ("gone", "here"))
    live.delete_user("gone")
    late = [
        {"id": u, "user": u, "item": "a", "time": START, "decision": u} for u in ("gone", "here")
    ]
    assert live.add_events(late) == 1 and not live.add_reward("r", "gone", 1)
    assert dump(store).events["user"].to_list() == ["here"]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_user_is_one_user_in_the_service_and_in_its_dump(open_live, store, cli, tmp_path, suffix):
    sent = {"+4915": "+4915", "17850.0": "17850", "17850": "17850", " u1 ": "u1", "u1": "u1"}
    sent |= {id: id for id in ("NULL", "NA", "1.23457E+18", "007", "=x", "-3")}
    live = open_live(store, exploration=0)
    for n, id in enumerate(sent):
        assert live.rank(n, id, candidates=[id]).items == [(id, 1)]
        live.add_events([{"id": n, "user": id, "item": id, "time": START + n, "decision": n}])
    assert dump(store).events["user", "item", "propensity"].rows() == [
        (id, id, 1) for id in sent.values()
    ]
    log, shown = tmp_path / f"log.{suffix}", tmp_path / f"shown.{suffix}"
    assert cli("dump", store, "--out", log, "--decisions", shown).status == 0
    for read in (lg.read_log(log), lg.read_log(log, decisions=shown)):
        assert set(read.user_ids) == set(read.item_ids) == set(sent.values())
        assert len(read) == len(sent)
    live.delete_user("17850.00")
    assert "17850" not in dump(store).events["user"]
    with pytest.raises(lg.InputError, match="user: An id cannot be blank"):
        live.rank("blank", "  ")


def test_times_and_metrics_come_back_as_they_were_meant(store):
    with closing(Store(store)) as opened:
        events = [
            event("a", time="20250302", metrics={"revenue": 2, "time": 0.1}),
            event("b", time="20250302123000"),
            event("c", time="1900000000", metrics={"skips": -1e15, "lacking": None}),
        ]
        assert (opened.add_events(events), opened.add_events(events)) == (3, 0)
        with pytest.raises(lg.InputError, match="another event's id"):
            opened.add_events([event("a", time="20250302", metrics={"revenue": 3})])
    log = dump(store).events.drop("user", "item", "feedback", "propensity")
    assert log.columns == ["time", "metrics.revenue", "metrics.skips", "metrics.time"]
    assert log.rows() == [
        (datetime(2025, 3, 2, tzinfo=UTC), 2, None, 0.1),
        (datetime(2025, 3, 2, 12, 30, tzinfo=UTC), None, None, None),
        (datetime.fromtimestamp(START, UTC), None, -1e15, None),
    ]


def test_a_dump_has_all_that_a_decision_recorded(store):
    shown = '[["a",0.5],["b",0.25]]'
    plain = DecisionRow("plain", "u", 0, "", "m", "draw", "longgame", 0, "a", shown, None, None)
    full = plain._replace(
        id="full", marginals="[0.4,0.2]", scores="[3,null]", strength=2, user_features='{"age": 3}'
    )
    with closing(Store(store)) as opened:
        opened.add_decisions(["plain", "full"], [plain, full], dict)
    columns = "probability", "marginal_probability", "score", "strength", "user_features"
    assert dump(store).decisions[columns].rows() == [
        (0.5, None, None, None, None),
        (0.25, None, None, None, None),
        (0.5, 0.4, 3, 2, '{"age": 3}'),
        (0.25, 0.2, None, 2, '{"age": 3}'),
    ]


def test_health_fails_while_writes_do(open_live, small_run, store, monkeypatch):
    monkeypatch.setattr(health, "ANSWER_SECONDS", PATIENCE)
    app = create_app(open_live(store, exploration=0), small_run)
    with TestClient(app) as http, other_program(store) as other:
        if store.startswith("sqlite"):
            refuse = (
                "CREATE TRIGGER no INSERT ON longgame_events BEGIN SELECT RAISE(FAIL, 'no'); END"
            )
            allow = "DROP TRIGGER no"
        else:
            refuse = "ALTER TABLE longgame_events ADD CONSTRAINT no CHECK (false) NOT VALID"
            allow = "ALTER TABLE longgame_events DROP CONSTRAINT no"
        for statement, status in ((refuse, 503), (allow, 200)):
            other.execute(statement)
            assert http.get("/health").status_code == status
            body = {"id": "e", "user": "u", "item": "a", "time": START}
            assert http.post("/events", json=body).status_code == status
    events, decisions = dump(store)
    assert (events.height, decisions.height) == (1, 0)


def test_nothing_hangs_with_postgres(open_live, small_run, postgres, monkeypatch):
    from longgame.live.store import postgres as driver

    live = open_live(url := postgres.new_database(), exploration=0)
    with TestClient(create_app(live, small_run)) as http:
        ask = {"id": "d", "user": "u"}
        for route, limit in (("/health", health), ("/rank", driver)):
            live._store.database.close()  # so that the one connection that follows is the one used
            pid = live._store.database.read(
                lambda c: c.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            )
            with monkeypatch.context() as patch:
                patch.setattr(limit, "ANSWER_SECONDS", 0.2)
                os.kill(pid, signal.SIGSTOP)  # a process of this test's own server
                try:
                    answer = http.get(route) if limit is health else http.post(route, json=ask)
                finally:
                    os.kill(pid, signal.SIGCONT)
            assert answer.status_code == 503 and "answer" in answer.text
            monkeypatch.setattr(health, "ANSWER_SECONDS", PATIENCE)
            assert http.get("/health").status_code == 200
        assert http.post("/rank", json=ask).status_code == 200
    assert dump(url).decisions["decision"].n_unique() == 1
