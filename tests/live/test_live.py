"""The exploring recommender, from Python."""

import itertools
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import longgame as lg
from longgame.live import ConflictError, Live, catalogue, dump, history_cache
from longgame.live.clock import event_clock

START, DAY = 1_900_000_000, 86_400
_ids = (f"id{number}" for number in itertools.count())


def listed(live, user, k=10, **options):
    return [shown.item for shown in live.rank(next(_ids), user, k, **options).items]


def firsts(live, count=200, **options):
    requests = [{"id": next(_ids), "user": f"probe{n}", "k": 1, **options} for n in range(count)]
    return Counter(decision.items[0].item for decision in live.rank_many(requests))


def event(user, item, time=START, **more):
    return {"id": next(_ids), "user": user, "item": item, "time": time, **more}


def test_a_draw_is_held_for_several_sessions_by_the_stated_share_of_users(open_live):
    live, draws = open_live(exploration=1, hold_sessions=3), []
    for day, minute in itertools.product(range(6), range(2)):
        time = START + day * DAY + 60 * minute
        draws.append(live.rank(next(_ids), "someone", time=time).draw)
        live.add_events([event("someone", "i0001", time)])
    assert draws == [draws[0]] * 6 + [draws[6]] * 6 and draws[0] != draws[6]
    decisions = open_live(exploration=0.3).rank_many({"id": n, "user": n} for n in range(1000))
    assert abs(sum(each.draw is not None for each in decisions) - 300) < 4 * np.sqrt(210)


def test_a_batch_gives_what_its_requests_would_alone(open_live):
    live, alone = open_live(), open_live()
    for each in (live, alone):
        each.change_items(add=[f"new{n}" for n in range(30)])
    wanted = [None, ["new1", "i0002", "i0009", "x"], [f"new{n}" for n in range(5, 25)]]
    requests = [{"user": f"u{n}", "k": 3 + n % 2, "candidates": wanted[n % 3]} for n in range(24)]
    together = live.rank_many({"id": next(_ids), **request} for request in requests)
    for request, decision in zip(requests, together, strict=True):
        items = [shown.item for shown in decision.items]
        assert items == [shown.item for shown in alone.rank(decision.id, **request).items]
        assert len(set(items)) == request["k"]
        assert set(items) <= set(request["candidates"] or items)


def test_an_event_changes_its_users_next_list_in_every_process(open_live, store):
    first, second = open_live(store, exploration=0), open_live(store, exploration=0)
    before = listed(second, "u1")
    first.add_events([event("u1", before[0], feedback=1)])
    assert listed(second, "u1") != before
    assert listed(first, "u1") == listed(second, "u1")


@pytest.mark.parametrize("settings", [{}, {"exploration": 0}, {"holdout": 1}])
def test_retired_items_and_mere_candidates_are_never_offered(open_live, settings):
    live = open_live(**settings)
    top = listed(live, "u1")[0]
    live.change_items(retire=[top])
    assert listed(live, "u1", candidates=[top, "stranger"]) == ["stranger"]
    everything = listed(live, "nobody", 1000)
    assert len(everything) == len(set(everything) - {top, "stranger"}) == 59
    with pytest.raises(lg.InputError, match="candidates: All of them are retired"):
        listed(live, "u1", candidates=[top])
    live.change_items(add=[top])
    assert top in listed(live, "nobody", 1000)


def test_unknown_candidates_do_not_use_up_the_limit_on_new_items(open_live, store, monkeypatch):
    monkeypatch.setattr(catalogue, "MOST_NEW_ITEMS", 5)
    live = open_live(store)
    listed(live, "u1", candidates=[f"unknown {n}" for n in range(20)])
    live.change_items(add=[f"new{n}" for n in range(5)])
    assert "new4" in listed(live, "nobody", 1000)
    with pytest.raises(lg.InputError, match="5 new items at most"):
        live.change_items(add=["one too many"])


def test_the_holdouts_probabilities_match_its_frequencies(open_live):
    live = open_live(holdout=1, exploration=0)
    live.change_items(retire=[f"i{n:04d}" for n in range(4, 60)])
    decisions = live.rank_many({"id": n, "user": "u1", "k": 2} for n in range(4000))
    counts = Counter(tuple(decision.items) for decision in decisions)
    pairs, chances = Counter(), {}
    for (first, second), count in counts.items():
        pairs[first.item, second.item] += count
        chances[first.item, second.item] = first.probability * second.probability
    assert len(pairs) > 6
    for pair, chance in chances.items():
        assert abs(pairs[pair] - 4000 * chance) < 4 * np.sqrt(4000 * chance) + 1


def test_holdout_and_shadow_serve_the_callers_order(open_live, store):
    order = [f"i{n:04d}" for n in range(20)]
    requests = [{"user": f"v{n}", "k": 3, "candidates": order} for n in range(200)]
    held, again, shadow, plain = (
        open_live(store, **settings).rank_many({"id": next(_ids), **each} for each in requests)
        for settings in (
            {"holdout": 0.5},
            {"exploration": 0},
            {"shadow": True, "exploration": 0},
            {"holdout": 0, "exploration": 0},
        )
    )
    assert [each.arm for each in held] == [each.arm for each in again]
    controls = [each for each in held if each.arm == "holdout"]
    assert abs(len(controls) - 100) < 4 * np.sqrt(50)
    assert all(each.items == [(item, 1) for item in order[:3]] for each in controls + shadow)
    recorded = dump(store).decisions.filter(served=False)
    assert recorded["item"].to_list() == [shown.item for each in plain for shown in each.items]


def test_an_id_counts_once_and_cannot_be_reused(open_live, store):
    live = open_live(store)
    decision, one = live.rank("d", "u1"), event("u1", "i0001", decision="d")
    assert (live.add_events([one, one]), live.add_events([one])) == (1, 0)
    live.add_reward("r", "d", 1)
    live.change_items(retire=[decision.items[0].item])
    assert live.rank("d", "u1") == decision
    before = dump(store)
    for attempt in (
        lambda: live.rank_many([{"id": "fine", "user": "u2"}, {"id": "d", "user": "u1", "k": 2}]),
        lambda: live.add_events([event("u2", "i0002"), one | {"time": START + 1}]),
        lambda: live.add_reward("r", "d", 2),
    ):
        with pytest.raises(ConflictError, match="id"):
            attempt()
    assert all(map(pl.DataFrame.equals, dump(store), before))


def test_racing_processes_agree_on_one_answer(open_live, other_model, store):
    lives = [open_live(store, exploration=0), open_live(store, exploration=0, model=other_model)]
    events = [event("u1", "i0001", START + n) for n in range(30)]

    def work(live):
        return [(live.rank(f"d{n}", "u1"), live.add_events([events[n]])) for n in range(30)]

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(work, lives)
    assert all(a[0] == b[0] and a[1] + b[1] == 1 for a, b in zip(first, second, strict=True))


def test_a_deleted_user_stays_deleted(open_live, small_model, other_model, store):
    live, stranger = open_live(store, exploration=0), small_model.recommend("nobody", 60)
    stranger, sent = [each.item for each in stranger], event("u1", "private", decision="d")
    assert [shown.item for shown in live.rank("d", "u1", 60).items] != stranger
    live.add_events([sent])
    live.add_reward("r", "d", 1)
    live.delete_user("u1")
    assert live.add_events([sent]) == 0
    assert all(frame.is_empty() for frame in dump(store))
    if store.startswith("sqlite"):
        files = Path(store.removeprefix("sqlite:///")).parent.iterdir()
        assert not any(b"private" in file.read_bytes() for file in files)
    assert listed(live, "u1", 60) == stranger
    live.swap(other_model)
    live.roll_back()
    assert listed(live, "u1", 60) == stranger


def test_a_past_that_is_kept_up_equals_one_that_is_read_afresh(open_live, small_model):
    live, random = open_live(exploration=0), np.random.default_rng(0)
    users, cache = ["u1", "u2", "new", "paid"], live._engine.histories
    time = small_model._fitted.histories.end // 10**6 - 100
    for turn in range(40):
        live.rank_many({"id": f"{user}/{turn}", "user": user, "k": 1} for user in users)
        kept = {user: cache._cache[user] for user in users}
        cache.drop(None)
        cache._load(users)
        assert kept == dict(cache._cache)
        if turn % 7 == 6:
            live.add_reward(turn, f"paid/{turn}", 2)
        time += int(random.choice([0, 60, 60, DAY, -500]))
        items, feedback = random.choice(["i0001", "i0002", "x"], 4).tolist(), [None, 1][turn % 2]
        live.add_events(
            event(user, item, time, feedback=feedback, decision=f"{user}/{turn}")
            for user, item in zip(users, items, strict=True)
        )


def test_memory_for_users_is_bounded(open_live, monkeypatch):
    monkeypatch.setattr(history_cache, "MOST_CACHED_BYTES", 50_000)
    live = open_live(exploration=0)
    live.add_events([event("u1", "i0001")])
    before = listed(live, "u1")
    firsts(live, 1000)
    assert len(live._engine.histories._cache) < 100 and "u1" not in live._engine.histories._cache
    assert listed(live, "u1") == before


@pytest.mark.parametrize("place", [0, 100, 470, 500])
@pytest.mark.parametrize(("stray", "count"), [(10**15, 1), (10**15, 20), (-(10**15), 1)])
def test_no_one_users_events_move_the_clock(place, stray, count):
    events = [(time, f"u{time % 50}") for time in range(500)]
    events[place:place] = [(stray, "wrong clock")] * count
    assert event_clock(events) <= 499
    assert event_clock(events) >= (495 if stray < 0 or place > 450 else 0)


def test_stores_that_cannot_be_used_are_named(small_model, tmp_path):
    newer, garbage = tmp_path / "newer.db", tmp_path / "garbage.db"
    Live(small_model, f"sqlite:///{newer}", exploration=0).close()
    with closing(sqlite3.connect(newer)) as connection, connection:
        connection.execute("UPDATE longgame_store SET version = 99")
    garbage.write_text("not a database" * 100)
    for url, message in (
        (f"sqlite:///{newer}", "format 99.*Upgrade"),
        (f"sqlite:///{garbage}", "not a database"),
        (f"sqlite:///{tmp_path}/missing.db", "no store at"),
        ("store.db", "sqlite:///PATH"),
        (f"postgresql://me:secret@/name?host={tmp_path}", "Cannot use the store"),
    ):
        with pytest.raises(lg.LonggameError, match=message) as caught:
            dump(url)
        assert "secret" not in str(caught.value)
