"""From a log to a verdict, where the right answer is known."""

import json

import numpy as np
import polars as pl
import pytest
from planted import GOOD, planted_log

import longgame as lg
from longgame.model.verdict.logged_period import later_period

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def log():
    return planted_log(0)


@pytest.fixture(scope="module")
def model(log):
    return lg.fit(log)


@pytest.fixture(scope="module")
def second():
    """The same user ids and dates, and other events."""
    return planted_log(1)


def test_the_first_recommendation_brings_users_back(model):
    assert model.recommend_all(1)["item"].is_in(GOOD).mean() >= 0.8


def test_effects_have_the_planted_signs_and_the_verdict_is_better(model):
    effects = model.effects()
    assert ((effects["effect"] > 0) == effects["item"].is_in(GOOD)).mean() > 0.95
    assert model.report["verdict"] == "better" and model.report["effects"]["agreement"] > 0.5
    assert not model.report["step"]["confounding"]["is_fragile"]


def test_where_items_change_nothing_the_strength_is_0():
    model = lg.fit(planted_log(3, strength=0), steps=250)
    assert (model.report["verdict"], model.report["step"]["strength"]) == ("cannot tell", 0)
    assert model.recommend("1") == model.recommend("1", strength=0)
    effects = model.effects()
    assert ((effects["low"] <= 0) & (effects["high"] >= 0)).mean() > 0.9


def test_a_second_log_says_better_and_shows_the_price(model, second):
    found = lg.evaluate(model, second)
    assert found.verdict == "better"
    found = lg.evaluate(model, second, shown=10)
    assert found.verdict == "better"
    returns, clicks = found.guardrails["return_hours"], found.guardrails["feedback"]
    assert returns["high"] < returns["logged"]
    assert clicks["logged"] == pytest.approx(0.375, abs=0.01)
    assert clicks["policy"] == pytest.approx(0.25, abs=0.04)
    json.dumps(found.to_dict(), allow_nan=False)


def test_where_items_change_nothing_it_cannot_tell(model):
    found = lg.evaluate(model, planted_log(2, strength=0))
    assert (found.verdict, found.reason) == ("cannot tell", "too few users")
    assert "users, against" in found.remedy


def test_a_policy_of_ones_own_that_chases_clicks_is_worse(model, second):
    def clickbait(requests, items):
        assert requests.columns == ["user", "time"]
        return np.tile([(item not in GOOD) / 100 for item in items], (len(requests), 1))

    assert lg.evaluate(model, second, policy=clickbait).verdict == "worse"


def test_only_decisions_are_weighed(model, second):
    some = second.head(30_000).with_columns(
        propensity=pl.when(pl.col("time") % 2 == 0).then(1 / 200)
    )
    found, every = (lg.evaluate(model, frame) for frame in (some, some.fill_null(1 / 200)))
    assert found.propensities == "logged"
    assert found.decisions == pytest.approx(every.decisions / 2, rel=0.05)
    assert found.guardrails["mean_ratio"] == pytest.approx(1, abs=0.2)
    assert (
        found.guardrails["session_length"]["logged"] == every.guardrails["session_length"]["logged"]
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda log: log.filter(pl.col("user") < 5), "too few users"),
        (lambda log: log.head(1), "log too short"),
        (lambda log: log.filter(pl.col("time") < 1_700_200_000), "log too short"),
        (lambda log: log.head(9000).with_columns(pl.col("item") + 150), "unknown items"),
        (lambda log: log.head(9000).with_columns(pl.col("item") + 1000), "unknown items"),
        (lambda log: log.head(9000).with_columns(propensity=1.0), "poor overlap"),
        (lambda log: log.head(9000).with_columns(propensity=1e-6), "poor overlap"),
        (
            lambda log: log.head(9000).with_columns(propensity=pl.lit(None, pl.Float64)),
            "too few users",
        ),
    ],
)
def test_weak_logs_get_a_reason_and_no_number(model, second, change, reason):
    found = lg.evaluate(model, change(second))
    assert (found.verdict, found.reason, found.difference) == ("cannot tell", reason, None)
    assert found.remedy
    json.dumps(found.to_dict(), allow_nan=False)


@pytest.mark.parametrize("propensity", [0.0, 1.5, float("inf"), -0.1])
def test_impossible_propensities_are_refused(model, second, propensity):
    with pytest.raises(lg.InputError, match=r"propensit"):
        lg.evaluate(model, second.head(100).with_columns(propensity=propensity))


def test_the_training_log_is_refused(model, log):
    with pytest.raises(lg.InputError, match=r"repeats .* fitted on"):
        lg.evaluate(model, log)


def test_a_later_log_continues_the_histories(model, log, second):
    later = second.head(3000).with_columns(pl.col("time") + 51 * 86_400)
    states = []
    for frame in (later, pl.concat([log, later]).with_columns(pl.col("time") + 1)):
        period = later_period(lg.read_log(frame), model._fitted)
        rows = np.flatnonzero(period.log.timeline.time >= later["time"].min() * 10**6)
        batch = period.log.before(rows, model._fitted.scorer.catalogue.vectors)
        states.append(model._fitted.encoder.vectors(batch))
    np.testing.assert_allclose(*states, atol=1e-4)
