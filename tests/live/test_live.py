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
from longgame.live import ConflictError, Live, catalogue, dump, history_cache, recommender
from longgame.live.clock import event_clock
from longgame.live.critic import values_and_features

START, DAY = 1_900_000_000, 86_400
_ids = (f"id{number}" for number in itertools.count())


def listed(live, user, k=10, **options):
    return [shown.item for shown in live.rank(next(_ids), user, k, **options).items]


def firsts(live, count=200, **options):
    requests = [{"id": next(_ids), "user": f"probe{n}", "k": 1, **options} for n in range(count)]
    return Counter(decision.items[0].item for decision in live.rank_many(requests))


def event(user, item, time=START, **more):
    return {"id": next(_ids), "user": user, "item": item, "time": time, **more}


def beliefs(live):
    """Drawn values of some items in some states, once everything has been learnt."""
    live._engine.follow()
    live._engine.learn(paced=False)
    head = live._engine.explorer.head
    states = np.random.default_rng(0).normal(size=(3, head.shelf.fitted.encoders.state.size))
    items = np.tile(head.shelf.meet([f"i{n:04d}" for n in range(22)] + ["new", "x"]), (3, 1))
    head.grow()
    return head.values(states.astype("f4"), items, np.arange(3), 10)


def test_no_exploration_is_the_frozen_model(open_live, small_model):
    live, some = open_live(exploration=0), ["i0007", "i0003", "unheard of", "i0030"]
    events = [event("u3", f"i000{n}", START + n, feedback=n % 2) for n in range(4)]
    live.add_events(events)
    frame = pl.DataFrame(events).drop("id")
    for user, options in itertools.product(["u1", "u3", "nobody"], [{}, {"candidates": some}]):
        frozen = small_model.recommend(user, new_events=frame, **options)
        assert listed(live, user, **options) == [each.item for each in frozen]
    later = small_model.recommend("u3", new_events=frame, at=START + 9 * DAY)
    assert listed(live, "u3", time=START + 9 * DAY) == [each.item for each in later]


def test_before_any_evidence_the_later_value_is_the_frozen_critics(open_live, small_model):
    head, ranker = open_live()._engine.explorer.head, small_model._fitted.ranker
    histories = small_model._fitted.histories
    states = head.states(histories.timeline, np.arange(40), histories.user_features)
    items = np.tile(np.arange(24), (40, 1))
    values, features = values_and_features(ranker, states, items)
    np.testing.assert_allclose(values, ranker.values(states, items), atol=1e-4)
    expected = ranker.policy.features(states, ranker.catalogue.vectors[items])
    np.testing.assert_allclose(features, expected, atol=1e-4)
    drawn = head.values(states, items, np.zeros(40, np.int64), 24) - head.suits(states, items[0])
    np.testing.assert_allclose(drawn, values, atol=1e-4)


def test_a_draw_is_held_for_several_sessions_by_the_stated_share_of_users(open_live):
    live, draws = open_live(exploration=1, hold_sessions=3), []
    for day, minute in itertools.product(range(6), range(2)):
        time = START + day * DAY + 60 * minute
        draws.append(live.rank(next(_ids), "someone", time=time).draw)
        live.add_events([event("someone", "i0001", time)])
    assert draws == [draws[0]] * 6 + [draws[6]] * 6 and draws[0] != draws[6]
    assert len({tuple(listed(live, "someone")) for _ in range(5)}) == 1  # so 1 is the true chance
    decisions = open_live(exploration=0.3).rank_many({"id": n, "user": n} for n in range(1000))
    assert abs(sum(each.draw is not None for each in decisions) - 300) < 4 * np.sqrt(210)


def test_a_batch_gives_what_its_requests_would_alone(open_live):
    live = open_live()
    live.change_items(add=[f"new{n}" for n in range(30)])
    wanted = [None, ["new1", "i0002", "i0009", "x"], [f"new{n}" for n in range(5, 25)]]
    requests = [{"user": f"u{n}", "k": 3 + n % 2, "candidates": wanted[n % 3]} for n in range(24)]
    together = live.rank_many({"id": next(_ids), **request} for request in requests)
    for request, decision in zip(requests, together, strict=True):
        items = [shown.item for shown in decision.items]
        assert items == listed(live, **request) and len(set(items)) == request["k"]
        assert set(items) <= set(request["candidates"] or items)


def test_an_event_changes_its_users_next_list_in_every_process(open_live, store):
    first, second = open_live(store), open_live(store)
    before = listed(second, "u1")
    first.add_events([event("u1", before[0], feedback=1)])
    assert before[0] not in listed(second, "u1")
    assert listed(first, "u1") == listed(second, "u1")


@pytest.mark.parametrize("with_events", [False, True])
def test_late_and_repeated_rewards_lift_their_item_and_count_once(open_live, with_events):
    live, pair = open_live("sqlite:///:memory:"), ["i0004", "i0005"]
    loser = min(pair, key=firsts(live, candidates=pair).__getitem__)
    requests = [{"id": f"d{n}", "user": f"v{n}", "candidates": [pair[n % 2]]} for n in range(120)]
    decisions = live.rank_many(requests)
    if with_events:
        live.add_events(event(f"v{n}", pair[n % 2], decision=f"d{n}") for n in range(120))
    rewards = [(each.id, each.id, 4 * (each.items[0].item == loser)) for each in decisions[::-1]]
    assert all(live.add_reward(*reward) for reward in rewards)
    once = beliefs(live)
    assert not any(live.add_reward(*reward) for reward in rewards)
    np.testing.assert_array_equal(beliefs(live), once)
    assert firsts(live, candidates=pair)[loser] > 180


@pytest.mark.parametrize("keeper", ["a", "b"])
def test_absence_counts_against_an_item_once_enough_time_has_passed(open_live, keeper):
    live = open_live()
    live.add_events(event(f"v{n}", "ab"[n % 2], START + n) for n in range(600))
    beliefs(live)
    assert live._engine.explorer.head.matured == 0
    stayers = range("ab".index(keeper), 600, 2)
    live.add_events(event(f"v{n}", "i0001", START + d * DAY) for d in range(1, 12) for n in stayers)
    assert firsts(live, candidates=["a", "b"])[keeper] > 190


def test_new_items_are_tried_and_those_passed_over_are_given_up(open_live):
    live = open_live(exploration=1)
    assert "new" not in firsts(live)
    live.change_items(add=["new"])
    tried = firsts(live)["new"]
    assert 0 < tried < 200
    offers = [["new", "i0001"], ["i0001"]] * 150
    live.rank_many({"id": n, "user": n, "candidates": offer[:1]} for n, offer in enumerate(offers))
    live.add_events(event(n, "i0001", decision=n) for n in range(300))
    assert firsts(live)["new"] < tried / 3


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
        for settings in ({"holdout": 0.5}, {"exploration": 0}, {"shadow": True}, {"holdout": 0})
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


def muddled_traffic(live, seed):
    """Events and rewards for known and new users, some late, with learning in between."""
    random, time = np.random.default_rng(seed), START
    for _ in range(25):
        users = [f"{random.choice(['u', 'v'])}{n}" for n in random.integers(8, size=6)]
        decisions = live.rank_many({"id": next(_ids), "user": user, "k": 2} for user in users)
        for user, decision in zip(users, decisions, strict=True):
            time += int(random.choice([30, DAY]))
            when = time - (9 * DAY if random.random() < 0.08 else 0)
            item = random.choice([decision.items[0].item, "new", "i0003"])
            if random.random() < 0.5:
                live.add_reward(next(_ids), decision.id, random.normal())
                beliefs(live)
            if random.random() < 0.8:
                more = {"feedback": random.integers(2), "decision": decision.id}
                live.add_events([event(user, str(item), when, **more)])


def test_a_restart_rebuilds_the_same_posterior(open_live, store):
    live = open_live(store)
    prior = beliefs(live)
    muddled_traffic(live, 0)
    live.delete_user("u2")
    restarted = open_live(store)
    assert np.abs(beliefs(live) - prior).max() > 0.05 and live._engine.explorer.head.matured > 50
    np.testing.assert_allclose(beliefs(restarted), beliefs(live), atol=1e-4)
    assert all(listed(live, f"u{n}") == listed(restarted, f"u{n}") for n in range(8))


def test_events_that_the_model_was_fitted_on_count_once(open_live, small_log):
    live = open_live()
    prior, before = beliefs(live), listed(live, "u1", time=START)
    live.add_events(small_log.head(3000).rename({"click": "feedback"}).with_row_index("id"))
    np.testing.assert_allclose(beliefs(live), prior, atol=1e-9)
    assert listed(live, "u1", time=START) == before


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


def test_memory_for_users_is_bounded(open_live, monkeypatch):
    monkeypatch.setattr(history_cache, "MOST_CACHED_BYTES", 50_000)
    live = open_live()
    live.add_events([event("u1", "i0001")])
    before = listed(live, "u1")
    firsts(live, 1000)
    assert len(live._engine.pasts._cache) < 100 and "u1" not in live._engine.pasts._cache
    assert listed(live, "u1") == before


@pytest.mark.parametrize("place", [0, 100, 470, 500])
@pytest.mark.parametrize(("stray", "count"), [(10**15, 1), (10**15, 20), (-(10**15), 1)])
def test_no_one_users_events_move_the_clock(place, stray, count):
    events = [(time, f"u{time % 50}") for time in range(500)]
    events[place:place] = [(stray, "wrong clock")] * count
    assert event_clock(events) <= 499
    assert event_clock(events) >= (495 if stray < 0 or place > 450 else 0)


def test_an_event_of_2199_changes_nobody_elses_list(open_live):
    live = open_live()
    live.add_events(event(f"v{n}", f"i{n % 9:04d}", START + n) for n in range(400))
    before = firsts(live, time=START + 400)
    live.add_events([event("wrong clock", "i0050", "2199-01-01")])
    after = firsts(live, time=START + 400)
    assert live._engine.explorer.head.matured == 0 and (before - after).total() <= 4


def test_unknown_candidates_leave_room_for_real_items(open_live, store, monkeypatch):
    for module in (catalogue, recommender):
        monkeypatch.setattr(module, "MOST_NEW_ITEMS", 50)
    monkeypatch.setattr(catalogue, "_STRANGERS_KEPT", 10)
    live, fresh = open_live(store), open_live()
    for batch in range(6):
        junk = [f"junk{batch}/{n}" for n in range(30)]
        assert set(listed(live, "u1", 30, candidates=junk)) == set(junk)
    assert listed(live, "u1", candidates=junk) == listed(fresh, "u1", candidates=junk)
    live.add_events(event("v", f"typo{n}") for n in range(80))
    listed(live, "v")
    live.change_items(add=(real := [f"real{n}" for n in range(50)]))
    assert set(real) <= set(listed(live, "nobody", 1000))
    with pytest.raises(lg.InputError, match="50 new items at most"):
        live.change_items(add=["one more"])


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
