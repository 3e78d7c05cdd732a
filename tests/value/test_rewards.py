import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import longgame as lg
from longgame.data.timeline import Timeline
from longgame.state.popularity import popularity_at
from longgame.value.returns import ReturnTable
from longgame.value.rewards import HOUR, RewardRule


def timeline_of(users, hours, feedback=1.0):
    time = 1_700_000_000 + (3600 * np.asarray(hours)).astype(int)
    frame = pl.DataFrame({"user": users, "item": 0, "time": time, "rating": feedback})
    return Timeline.of(lg.read_log(frame))


def rule(name, paper=False):
    return RewardRule(name, 10 * HOUR, 15 * HOUR, 2.5, churn_horizon=50 * HOUR, paper=paper)


# Sessions of 2, 1, 1 and 1 events, then gaps of 4 hours, 1 hour, 80 hours and none.
VISITS = timeline_of([1] * 5, [0, 0.25, 4.25, 5.25, 85.25])
END = int(VISITS.time[-1]) + 20 * HOUR


@pytest.mark.parametrize(
    ("name", "paper", "expected"),
    [
        ("return", False, [2.5, 5, 0]),
        ("length", False, [1, 0.5, 0.5]),
        ("both", False, [2.05, 3.65, 0.15]),
        ("feedback", False, [2, 1, 1]),
        ("return", True, [3, 5, 0]),  # the user's mean gap is above the 75th percentile, 15
        ("length", True, [2, 1, 1]),  # 0.8 × the user's mean length is 1
    ],
)
def test_rewards_by_hand(name, paper, expected):
    np.testing.assert_allclose(rule(name, paper).outcomes(VISITS, END).reward[:3], expected)


def test_a_user_who_is_not_back_yet_has_not_left():
    outcomes = rule("both").outcomes(VISITS, END)
    assert outcomes.uncensored.tolist() == [True, True, True, False]
    assert outcomes.left[outcomes.uncensored].tolist() == [False, False, True]


def test_a_quick_return_near_the_end_is_as_censored_as_a_slow_one():
    visits = timeline_of([1, 1, 2], [0, 1, 0])
    assert not rule("return").outcomes(visits, int(visits.time.max()) + HOUR).uncensored.any()


def test_the_users_own_reward():
    def own(sessions):
        return sessions["events"] + (sessions["hours_to_return"] < 2)

    assert rule("custom").outcomes(VISITS, END, own).reward.tolist() == [2, 2, 1, 1]
    for wrong, message in [
        (lambda _: [1], "one number for each"),
        (lambda s: s["hours_to_return"], "finite"),
    ]:
        with pytest.raises(lg.InputError, match=message):
            rule("custom").outcomes(VISITS, END, wrong)


@given(
    seed=st.integers(0, 10**6),
    lookahead=st.integers(0, 4),
    gamma=st.sampled_from([0.0, 0.5, 0.9]),
    discounting=st.sampled_from(["session", "request"]),
    name=st.sampled_from(["both", "feedback"]),
)
def test_returns_equal_a_walk_through_the_events(seed, lookahead, gamma, discounting, name):
    random = np.random.default_rng(seed)
    hours = random.choice([0, 0.1, 5, 40], 60).cumsum()
    timeline = timeline_of(random.integers(2, size=60), hours, random.random(60))
    outcomes = rule(name).outcomes(timeline, int(timeline.time.max()))
    options = {"gamma": gamma, "lookahead": lookahead, "discounting": discounting}
    found = ReturnTable(timeline, outcomes, paid_by_event=name == "feedback", **options).at(
        np.arange(60)
    )

    for first in np.flatnonzero(found.uncensored):
        row, total, weight, sessions = first, 0.0, 1.0, 0
        while True:
            session = timeline.session[row]
            is_last = row == timeline.sessions.last[session]
            paid = (
                timeline.feedback[row] if name == "feedback" else outcomes.reward[session] * is_last
            )
            total += weight * paid
            weight *= gamma if is_last or discounting == "request" else 1
            weight *= not (is_last and outcomes.left[session])
            row, sessions = row + 1, sessions + is_last
            if (
                not weight
                or sessions >= lookahead
                or not outcomes.uncensored[timeline.session[row]]
            ):
                break
        assert found.reward[first] == pytest.approx(total, rel=1e-5, abs=1e-6)
        assert found.discount[first] == pytest.approx(weight)
        assert not weight or found.next_row[first] == row


def test_popularity_knows_only_the_past_and_favours_the_recent():
    item = np.int32([0] * 600 + [1] * 100 + [2] * 300)
    timeline = Timeline(0 * item, item, np.arange(1000), 0 * item, np.zeros(1000))
    now = popularity_at(timeline, 3, np.array([700]), 700)[0]
    np.testing.assert_array_equal(
        now, popularity_at(timeline.select(slice(700)), 3, np.array([700]), 700)[0]
    )
    assert now[:, 0].argsort().tolist() == [2, 0, 1]
    assert now[:, -1].argsort().tolist() == [2, 1, 0]
