"""What followed each event, worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest

from longgame.data.timeline import Timeline
from longgame.state.feature_context import FeatureContext
from longgame.value.baseline import earlier_sum
from longgame.value.outcomes import OutcomeRule
from longgame.value.positions import Positions
from longgame.value.rewards import HOUR, RewardRule

DAY = 24 * HOUR
RULE = RewardRule("feedback", DAY, 2 * DAY, 2.5, churn_horizon=3 * DAY)


def timeline(rows):
    user, day, session, feedback = np.array(rows, float).T
    time = (day * DAY).astype(np.int64)
    return Timeline(user.astype("i4"), 0 * time, time, session.astype("i4"), feedback.astype("f4"))


def test_sums_are_of_what_is_in_and_an_absence_counts_by_how_likely_it_is_final():
    events = timeline(
        [
            *[(0, 0, 0, 1), (0, 0.01, 0, 2), (0, 1, 1, 4), (0, 2, 2, 8)],
            *[(1, 0, 3, 1), (1, 6, 4, 2), (1, 8, 5, 4)],
        ]
    )
    rule = OutcomeRule.of(RULE, events, 10 * DAY, 4, None, {})
    rule = replace(rule, waits=[0, 4 * DAY], gone=[0.2, 1])
    usual, parts = rule.usual["feedback"], rule.by_session(events, None, {})
    uncensored = RULE.outcomes(events, 10 * DAY).uncensored
    found = rule.observe(events, np.array([0, 4, 3, 6]), parts, uncensored, {}, 10 * DAY)
    paid, staying = (
        [n for n, outcome in enumerate(rule.outcomes) if outcome.kind == kind]
        for kind in ("feedback", "staying")
    )
    # The event's own, the rest of its session, the next two sessions, and the one after. The
    # second user's six days away were longer than the churn horizon, and they did come back.
    by_hand = [[1, 2, 12 - 2 * usual, 0], [1, 0, 2 - usual, 0]]
    np.testing.assert_allclose(found.sums[:2, paid], by_hand, rtol=1e-5)
    assert found.known[:2, paid].tolist() == [[1, 1, 1, 0], [1, 1, 0.5, 0]]
    assert found.sums[:, staying[0]].tolist() == [1, 1, 0, 0]
    assert found.known[:, staying[0]] == pytest.approx([1, 1, 1, 0.6])
    weights = rule.weights({"feedback": 1}, 0.5)
    assert weights[paid].tolist() == [1, 1, 0.375, 0.125]
    assert weights[staying[0]] == pytest.approx(usual * 0.5 / (1 - 0.5 * 0.8), rel=0.01)


def test_the_share_who_leave_is_recovered_though_many_are_merely_away():
    random, rows = np.random.default_rng(0), []
    for user in range(3000):
        day = random.uniform(0, 40)
        while day < 60:
            rows.append((user, day, len(rows), 1))
            day += random.exponential(3) if random.random() > 0.1 else np.inf
    rule = OutcomeRule.of(RULE, timeline(rows), 60 * DAY, 4, None, {})
    assert rule.staying == pytest.approx(0.9, abs=0.01)
    # By Bayes' rule, after six days away.
    assert np.interp(6 * DAY, rule.waits, rule.gone) == pytest.approx(
        0.1 / (0.1 + 0.9 / np.e**2), abs=0.05
    )


def test_an_item_passed_over_is_no_visit_and_does_not_lengthen_a_session():
    events = timeline([(0, 0, 0, 1), (0, 0, 0, 0), (0, 0.5, 0, 0), (0, 2, 1, 0), (0, 2.01, 1, 1)])
    sessions = replace(events, passed_over=events.feedback == 0).sessions
    assert sessions.length.tolist() == [1, 1]
    assert sessions.gap[0] / DAY == pytest.approx(2.01)


def test_one_huge_value_counts_for_little():
    events = timeline([(n, 0, n, 1e9 if n == 0 else 1 + n % 3) for n in range(1000)])
    assert OutcomeRule.of(RULE, events, 10 * DAY, 1, None, {}).usual["feedback"] < 2.1


def test_a_mix_counts_each_metric_against_its_usual_sum():
    events = timeline([(0, 0, 0, 1), (0, 1, 1, 1), (1, 0, 2, 1), (1, 1, 3, 1)])
    metrics = {"revenue": np.float32([0, 10, np.nan, 30])}
    rule = RewardRule.of(events, {"return": 0.5, "revenue": 0.5}, 2, False, metrics)
    assert rule.outcomes(events, 9 * DAY, None, metrics).reward.tolist() == [0.5, 0.5, 0.5, 1.5]


def test_earlier_sums_start_again_with_each_user():
    values, start = np.array([1.0, 2, 4, 8, 16]), np.array([0, 0, 0, 3, 3])
    np.testing.assert_allclose(earlier_sum(values, start, 0.5), [0, 1, 2.5, 0, 8], atol=1e-12)
    np.testing.assert_allclose(earlier_sum(values, start, 0.0), [0, 1, 2, 0, 8], atol=1e-12)


def test_position_bias_is_told_from_the_better_items_that_are_on_top():
    random, attention = np.random.default_rng(0), np.array([1, 0.6, 0.3])
    appeal, item = random.uniform(0.1, 0.7, 50), random.integers(50, size=(20_000, 3))
    score = appeal[item] + random.normal(0, 0.15, item.shape)
    order = np.argsort(-score, axis=1)
    item, score = (np.take_along_axis(each, order, 1) for each in (item, score))
    taken = random.random(item.shape) < attention * appeal[item]
    assert (taken.mean(axis=0) / taken[:, 0].mean())[1] < 0.52  # the plain rates mislead
    none = np.zeros(item.size, int)
    events = Timeline(none, item.ravel(), none, none, none, ~taken.ravel())
    log = FeatureContext(events, None, None, None, {}, np.tile([1, 2, 3], 20_000), score.ravel())
    found = Positions.of(log)
    assert (np.abs(np.log(found.attention / attention)) <= 3 * found.log_sd).all()
    assert found.log_sd.max() < 0.04
