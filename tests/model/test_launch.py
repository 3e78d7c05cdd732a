"""The seam between a log and the traffic that a refit adds to it."""

import numpy as np
import polars as pl
import pytest

import longgame as lg
from longgame.data.timeline import Timeline
from longgame.live import Live, refit
from longgame.model.fit import read_tables
from longgame.model.fitting.launch import Launch
from longgame.model.fitting.prepare import prepare
from longgame.model.settings import FitSettings

DAY, START = 86_400, 1_700_000_000
LAUNCH = Launch((START + 60 * DAY) * 10**6)


def visits(users, first_day, last_day):
    """Nobody ever leaves: each user comes every one to three days."""
    random = np.random.default_rng([users[0], first_day])
    days = first_day + random.uniform(1, 3, (len(users), 70)).cumsum(axis=1) - 1
    rows = {"user": np.repeat(users, 70), "time": (START + days.ravel() * DAY).astype(int)}
    table = pl.DataFrame(rows | {"item": random.integers(20, size=days.size)})
    return table.filter(pl.col("time") <= START + last_day * DAY)


def prepared(traffic, launch=LAUNCH):
    log = lg.read_log(pl.concat([visits(range(100), 0, 60), traffic]))
    settings = FitSettings.of("resact", None, {"churn_days": 5}).log
    return prepare(log, settings, read_tables(log, None, None, None), launch=launch)


def churned(found):
    return int((found.outcomes.left & found.outcomes.uncensored).sum())


@pytest.mark.parametrize(
    ("users", "first_day", "unseen"),
    [(range(100), 80, 100), (range(80, 200), 60, 80)],
    ids=["three weeks later", "for a fifth of the users"],
)
def test_users_who_are_out_of_sight_have_not_left(users, first_day, unseen):
    traffic = visits(users, first_day, 110)
    assert churned(prepared(traffic, None)) == unseen
    assert churned(prepared(traffic)) == 0


def test_users_who_leave_in_plain_sight_have():
    assert churned(prepared(visits(range(20, 100), 60, 110))) == 20


def test_with_no_traffic_nothing_changes():
    timeline = Timeline.of(lg.read_log(visits(range(100), 0, 60)))
    end = int(timeline.time.max())
    assert Launch(end).watched_until(timeline, end, 5e6 * DAY) == end


def test_a_shift_in_everyones_outcomes_at_the_launch_is_taken_out():
    random, time = np.random.default_rng(0), LAUNCH.time + np.arange(-499, 501)
    known = random.choice([0, 0.5, 1], (1000, 2))
    residuals = known * random.normal(size=(1000, 2))
    shifted = residuals + known * np.where(time > LAUNCH.time, 3, -1)[:, None]
    levelled = LAUNCH.levelled(shifted, known, time)
    np.testing.assert_allclose(levelled, LAUNCH.levelled(residuals, known, time), atol=1e-12)
    assert np.corrcoef(levelled.ravel(), residuals.ravel())[0, 1] > 0.99


@pytest.mark.slow
def test_sampled_traffic_settles_what_a_deterministic_log_could_not(tmp_path):
    """Items 0 to 2 of 12 halve the time to the next visit. The ranker showed each user one item."""
    random, gap = np.random.default_rng(0), lambda item: 2 * DAY * np.where(item < 3, 0.5, 1)

    def play(users, start, days, choose):
        clock, found = start + random.uniform(0, 2 * DAY, len(users)), []
        while len(due := np.flatnonzero(clock < start + days * DAY)):
            asked = [
                {"id": f"{users[at]}/{len(found)}", "user": str(users[at]), "time": int(clock[at])}
                for at in due
            ]
            found.append(events := choose(asked))
            items = np.array([int(each["item"]) for each in events])
            clock[due] += gap(items) * np.exp(random.normal(0, 0.3, len(due)))
        return pl.DataFrame([each for events in found for each in events])

    def own_item(asked):
        return [each | {"item": str(int(each["user"]) % 12)} for each in asked]

    def served(asked):
        lists = live.rank_many(each | {"k": 1} for each in asked)
        shown = ({"item": one.items[0].item, "decision": one.id} for one in lists)
        live.add_events(events := [a | b for a, b in zip(asked, shown, strict=True)])
        return events

    log = play(range(120), START, 40, own_item).drop("id").with_columns(propensity=1.0)
    first = lg.fit(log, steps=40, propensity_column="propensity")
    assert (first.report["verdict"], first.report["reason"]) == ("cannot tell", "poor overlap")
    with Live(first, store := f"sqlite:///{tmp_path}/store.db") as live:
        play(range(200, 210), START + 40 * DAY, 20, served)
        assert refit(store, model=first, whole=True).model.report["verdict"] == "cannot tell"
        play(range(300, 500), START + 40 * DAY, 30, served)
    second = refit(store, model=first).model
    assert second.report["verdict"] == "better" and second.report["users"] == 210
    assert set(second.effects().top_k(3, by="effect")["item"]) == {"0", "1", "2"}
