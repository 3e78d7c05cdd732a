"""What the service learns from its traffic, and what it must not."""

import itertools
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import longgame as lg
from longgame.live import engine
from longgame.live.clock import Strays
from longgame.live.learning.learnt import Learnt
from longgame.live.learning.rlsvi import bootstrap
from longgame.live.store import Store
from longgame.live.traffic import traffic_of
from longgame.value.choices import Choices
from longgame.value.features import RELATIONS, Pairs

START, DAY = 1_900_000_000, 86_400
_ids = (f"id{number}" for number in itertools.count())


def firsts(live, count=200, **options):
    requests = [{"id": next(_ids), "user": f"probe{n}", "k": 1, **options} for n in range(count)]
    return Counter(decision.items[0].item for decision in live.rank_many(requests))


def event(user, item, time=START, **more):
    return {"id": next(_ids), "user": user, "item": item, "time": time, **more}


def learnt(live):
    live._learn()
    return live._engine.learnt


def changed(model, **parts):
    return lg.Model(replace(model._fitted, scorer=replace(model._fitted.scorer, **parts)))


def visits(keeper, users=400):
    """Users meet "a" or "b". After the keeper they are back in a day, and otherwise in five."""
    random, events = np.random.default_rng(0), []
    for user in range(users):
        time = START + user
        while time < START + 12 * DAY:
            item = "ab"[random.integers(2)]
            events.append(event(f"v{user}", item, time))
            time += DAY * (1 if item == keeper else 5)
    return sorted(events, key=lambda each: each["time"])


@pytest.mark.parametrize(("with_events", "has_values"), [(False, True), (True, False)])
def test_late_and_repeated_rewards_lift_their_item_and_count_once(
    open_live, small_model, with_events, has_values
):
    live = open_live(model=small_model if has_values else changed(small_model, value=None))
    pair = ["i0004", "i0005"]
    loser = min(pair, key=firsts(live, candidates=pair).__getitem__)
    requests = [{"id": f"d{n}", "user": f"v{n}", "candidates": [pair[n % 2]]} for n in range(120)]
    decisions = live.rank_many(requests)
    if with_events:
        live.add_events(event(f"v{n}", pair[n % 2], decision=f"d{n}") for n in range(120))
    rewards = [(each.id, each.id, 4 * (each.items[0].item == loser)) for each in decisions[::-1]]
    assert all(live.add_reward(*reward) for reward in rewards)
    once = learnt(live)
    assert not any(live.add_reward(*reward) for reward in rewards)
    assert learnt(live) is once
    assert firsts(live, candidates=pair)[loser] > 170


def test_one_huge_reward_moves_little(open_live):
    live = open_live()
    live.rank("d", "v", candidates=["i0004"])
    live.add_reward("r", "d", 1e15)
    assert 0 < learnt(live).responses.lift.item() < 0.4


@pytest.mark.parametrize(("keeper", "strength"), [("a", None), ("b", 0.0)])
def test_returns_are_learnt_even_where_fit_chose_no_step(open_live, small_model, keeper, strength):
    live = open_live(model=small_model if strength is None else changed(small_model, strength=0.0))
    events = visits(keeper)
    live.add_events(events[:400])
    assert learnt(live).matured == 0  # nobody has had the time to come back
    live.add_events(events[400:])
    assert firsts(live, candidates=["a", "b"])[keeper] > 180
    first, second = live.rank("d", "v", candidates=["a", "b"], strength=1e4).items
    assert first.item == keeper and first.value - second.value > 3 * first.uncertainty


def test_the_posterior_depends_on_the_rows_alone_and_a_restart_reads_its_snapshot(
    open_live, store, monkeypatch
):
    live, other, events = open_live(store), open_live(), visits("a", 100)
    gone = [event("gone", "a", START + n * DAY, feedback=1) for n in range(9)]
    for batch in (gone, events[200:-1], events[:200], events[-1:] + events[:5]):
        live.add_events(batch)
    learnt(live)
    live.delete_user("gone")
    assert live._store.snapshot(live.version, -1) is None
    # The clock is read from the latest arrivals, so both end on the same ones.
    closing_events = [event(f"w{n}", "i0001", START + 13 * DAY + n) for n in range(500)]
    live.add_events(closing_events)
    other.add_events(events + closing_events)
    ours, theirs = learnt(live), learnt(other)
    assert ours.matured == theirs.matured > 300
    np.testing.assert_allclose(ours.weights, theirs.weights, atol=1e-4)

    monkeypatch.setattr(engine, "learn", None)
    restarted = open_live(store)
    np.testing.assert_array_equal(learnt(restarted).weights, ours.weights)


def test_a_damaged_snapshot_is_learnt_again(open_live, tmp_path):
    live = open_live(store := f"sqlite:///{tmp_path}/store.db")
    live.add_events(event(f"v{n}", "a", feedback=1) for n in range(20))
    contents = learnt(live).to_bytes()
    assert Learnt.from_bytes(contents).rows == 20
    for damaged in (contents[:-1] + b"!", contents[:50], b""):
        assert Learnt.from_bytes(damaged) is None
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
        connection.execute("UPDATE longgame_snapshots SET contents = x'00'")
    assert learnt(open_live(store)).rows == 20


def test_a_draw_is_the_same_hypothesis_after_a_refresh(open_live):
    live, events = open_live(), visits("a", 100)
    errors = []
    for batch in (events[:-60], events[-60:]):
        live.add_events(batch)
        weights = learnt(live).weights
        errors.append((weights[1:] - weights[0])[:, -40:].ravel())
    assert np.corrcoef(errors)[0, 1] > 0.8


def test_each_draws_target_bootstraps_from_that_draw(small_model):
    features, random = small_model._fitted.scorer.value.features, np.random.default_rng(0)
    factors = random.normal(size=(4, features.user_axes.shape[1] + 2)).astype("f4")
    relations = random.normal(size=(4, 8, RELATIONS)).astype("f4")
    pairs = Pairs(random.integers(61, size=(4, 8)), relations, factors)
    user, ones = np.array([0, 0, 0, 1]), np.ones(4)
    choices = Choices(np.arange(4), user, np.arange(4), ones, ones, pairs, None, None)
    weights = random.normal(size=(3, features.size)).astype("f4")
    targets = bootstrap(features, choices, weights, 0.5, 2)
    for member, own in enumerate(weights):
        others = features.values(pairs, own)[:, 1:]
        gain = others.max(axis=1) - others.mean(axis=1)
        expected = [0.25 * (gain[2] - gain[0]), 0.5 * (gain[2] - gain[1]), 0, 0]
        np.testing.assert_allclose(targets[:, member], expected, atol=1e-3)


def test_events_that_the_model_was_fitted_on_count_once(open_live, small_log, small_model):
    live, fitted = open_live(), small_model._fitted
    live.add_events(small_log.rename({"click": "feedback"}).with_row_index("id").tail(9000))
    assert not len(learnt(live).responses.names)
    # Only the returns of its last days were not in when it was fitted.
    unsettled = len(fitted.histories.timeline) - fitted.scorer.value.events.sum()
    assert 0 < learnt(live).rows <= unsettled


def test_closing_leaves_a_snapshot_for_the_next_start(open_live, url, monkeypatch):
    with open_live(url) as live:
        live.add_events(event(f"v{n}", "a", feedback=1) for n in range(20))
    monkeypatch.setattr(engine, "learn", None)
    assert learnt(open_live(url)).rows == 20


def test_one_huge_feedback_moves_the_values_little(open_live):
    weights = []
    for feedback in (1, 1e15):
        live = open_live()
        events = [each | {"feedback": n % 2} for n, each in enumerate(visits("a", 100))]
        live.add_events([events[0] | {"feedback": feedback}, *events[1:]])
        weights.append(learnt(live).weights)
    assert (abs(weights[0][0] - weights[1][0]) <= 0.5 * weights[0][1:].std(axis=0) + 1e-6).all()


def test_a_new_item_that_is_passed_over_is_given_up(open_live):
    live = open_live(exploration=1)
    assert "new" not in firsts(live)
    live.change_items(add=["new"])
    tried = firsts(live, 600)["new"]
    assert 0 < tried < 400
    offers = ["new", "i0001"] * 150
    live.rank_many({"id": n, "user": n, "candidates": [offer]} for n, offer in enumerate(offers))
    live.add_events(event(n, "i0001", decision=n) for n in range(300))
    assert firsts(live, 600)["new"] < tried / 3


def test_an_event_of_2199_settles_nobodys_absence(open_live):
    live = open_live()
    live.add_events(event(f"v{n}", f"i{n % 9:04d}", START + n) for n in range(400))
    live.add_events([event("wrong clock", "i0050", "2199-01-01")])
    assert learnt(live).matured == 0


def test_a_list_that_was_passed_over_joins_an_impression_models_history(open_live, small_model):
    fitted = small_model._fitted
    model = lg.Model(replace(fitted, columns=replace(fitted.columns, zero_is_passed_over=True)))
    live = open_live(model=model)
    scores = {"a": 3.0, "b": 2.0, "c": 1.0}
    for id in ("ignored", "taken"):
        shown = live.rank(id, "v", 3, candidates=scores, time=START + len(id)).items
    live.add_events([event("v", shown[1].item, START + 60, feedback=1)])
    store: Store = live._store
    records = store.records(["v"], 2**62, decisions="all")
    rows = traffic_of(records, Strays(2**60, list), passed_over=True)
    taken = [(r.place, r.feedback, r.score, r.time) for r in rows if r.decision.id == "taken"]
    assert sorted(taken) == [
        (at, float(at == 2), scores[each.item], (START + 60) * 10**6)
        for at, each in enumerate(shown, 1)
    ]
    live.rank("next", "v")
    assert live._engine.histories._cache["v"].events == 6
