import json

import numpy as np
import polars as pl
import pytest

from longgame.live import experiment
from longgame.live.experiment.analysis import compare_arms
from longgame.live.experiment.intervals import Ratio, margin

HOUR = 3600


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_looking_after_every_batch_rarely_raises_a_false_alarm(share):
    random, alarms, naive_alarms, runs = np.random.default_rng(0), 0, 0, 100
    for _ in range(runs):
        sessions = 1 + random.poisson(random.gamma(1, 3, 3000))
        events = sessions * random.lognormal(1, 0.7, 3000)
        is_held, errors = random.random(3000) < share, []
        for count in range(300, 3001, 100):
            top, bottom, held = events[:count], sessions[:count], is_held[:count]
            first, second = Ratio(top[~held], bottom[~held]), Ratio(top[held], bottom[held])
            plain = 1.96 * np.sqrt(first.variance / (~held).sum() + second.variance / held.sum())
            widths = np.array([margin(first, second, bottom.sum(), 0.05), plain])
            errors.append(abs(first.value - second.value) > widths)
        ours, naive = np.any(errors, axis=0)
        alarms, naive_alarms = alarms + ours, naive_alarms + naive
    assert alarms <= 0.05 * runs < naive_alarms


def test_a_planted_difference_is_measured(open_live, store, cli):
    live = open_live(store, holdout=0.5, exploration=0)
    live.add_events([{"id": "earlier", "user": "v0", "item": "a", "time": 0}])
    events = []
    for decision in live.rank_many({"id": f"v{n}", "user": f"v{n}"} for n in range(200)):
        sessions, length, gap = (3, 2, 10) if decision.arm == "holdout" else (4, 3, 8)
        times = [1e9 + s * gap * HOUR for s in range(sessions) for _ in range(length)]
        events += [{"user": decision.id, "item": "a", "time": time} for time in times]
    live.add_events(event | {"id": n} for n, event in enumerate(events))
    result = json.loads(cli("experiment", store, "--json").out)
    found = {each["metric"]: (each["longgame"], each["holdout"]) for each in result["metrics"]}
    assert found == {
        "returns_per_user": (3, 2),
        "hours_to_return": (8, 10),
        "session_length": (3, 2),
    }
    assert all(each["low"] < each["difference"] < each["high"] for each in result["metrics"])
    assert (result["verdict"], result["warnings"]) == ("better", [])
    assert experiment(store).to_frame()["difference"].to_list() == [1, -2, 1]


def test_a_store_without_a_holdout_cannot_tell(open_live, store, cli):
    open_live(store, exploration=0).rank("d", "u1")
    printed = cli("experiment", store).out
    assert "cannot tell" in printed and "--holdout" in printed


@pytest.mark.parametrize(("held", "silent", "lopsided"), [(500, 0, 0), (300, 0, 1), (500, 300, 1)])
def test_a_lopsided_split_withholds_the_verdict(held, silent, lopsided):
    users = pl.DataFrame({"user": map(str, range(1000)), "position": range(1000)})
    decisions = users.with_columns(
        arm=pl.Series(["holdout"] * held + ["longgame"] * (1000 - held)), holdout=0.5
    )
    events = users[silent:].with_columns(pl.col("position") + 1000, item=pl.lit("a"), time=0)
    result = compare_arms(decisions, events, 30)
    assert result.lopsided == lopsided == any("lopsided" in text for text in result.warnings)
    assert result.verdict == "cannot tell"
