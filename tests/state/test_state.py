from dataclasses import replace

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

import longgame as lg
from longgame.data.timeline import Timeline
from longgame.state.histories import Histories
from longgame.state.pooled import PooledEncoder, Requests

VECTORS = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
ENCODER = PooledEncoder(3, 0, 0, True, np.float32([2, 1]), np.float32([[0] * 13, [9] * 13]))


@st.composite
def timelines(draw):
    """Up to three users, with baskets, short and long gaps, and histories beyond the windows."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    size = draw(st.sampled_from([1, 2, 8, 40, 900]))
    gaps = random.choice(
        [0, 60, 1800, 1801, 90_000], size, p=random.dirichlet([2, 2, 0.2, 0.2, 0.2])
    )
    frame = pl.DataFrame(
        {
            "user": random.integers(3, size=size),
            "item": random.integers(6, size=size),
            "time": 1_700_000_000 + gaps.cumsum(),
            "rating": random.integers(5, size=size),
        }
    )
    return Timeline.of(lg.read_log(frame))


def encode(timeline, requests):
    nothing = np.zeros((len(requests.now), 0))
    return np.hstack(ENCODER.flat(*ENCODER.encode(timeline, requests, VECTORS), nothing, nothing))


def before(timeline, row):
    return encode(timeline, Requests.before(timeline, np.array([row])))[0]


@given(timelines(), st.integers(0, 10**6))
def test_no_state_sees_its_own_time_the_future_or_other_users(timeline, pick):
    row = pick % len(timeline)
    hidden = (timeline.time >= timeline.time[row]) | (timeline.user != timeline.user[row])
    changed = replace(
        timeline,
        item=np.where(hidden, (timeline.item + 1) % 6, timeline.item),
        feedback=timeline.feedback + hidden,
        time=timeline.time + 10**9 * (timeline.time > timeline.time[row]),
    )
    np.testing.assert_array_equal(before(changed, row), before(timeline, row))


@given(timelines(), st.integers(0, 10**6), st.floats(0, 1))
def test_serving_computes_the_state_that_training_did(timeline, pick, logged_share):
    row = pick % len(timeline)
    user, now = timeline.user[row], timeline.time[row]
    log_end = int(timeline.time.min() + logged_share * (now - timeline.time.min()))
    stored = timeline.select(timeline.time < log_end)
    histories = Histories(
        pl.Series(["a", "b", "c"]), np.zeros((3, 0)), stored, 1800 * 10**6, 1, log_end
    )
    since = timeline.select(
        (timeline.user == user) & (timeline.time >= log_end) & (timeline.time < now)
    )
    since = replace(since, user=0 * since.user, session=np.full(len(since), -1))
    past = histories.joined(histories.of_users(np.array([user])), since).timeline
    served = encode(past, histories.requests(past, *np.array([[0], [len(past)], [now]])))[0]
    np.testing.assert_array_equal(served, before(timeline, row))


@given(timelines())
def test_states_made_together_are_those_made_alone(timeline):
    rows = np.arange(len(timeline))[-30:]
    together = encode(timeline, Requests.before(timeline, rows))
    np.testing.assert_array_equal(together, [before(timeline, row) for row in rows])


def test_the_two_levels_by_hand():
    minute = 60 * 10**6
    timeline = Timeline(
        user=np.zeros(5, np.int32),
        item=np.int32([0, 1, 2, 3, 4]),
        time=np.array([0, 1, 100, 101, 102]) * minute,
        session=np.int32([0, 0, 1, 1, 1]),
        feedback=np.float32([2, 2, 2, 2, 2]),
    )
    state = before(timeline, 4)
    slow, _, latest, mean, _ = (state[start : start + 3] for start in ENCODER.memories)
    np.testing.assert_allclose(slow, (0.97 * VECTORS[0] + VECTORS[1]) / 1.97, rtol=1e-5)
    np.testing.assert_allclose(latest, (0.7 * VECTORS[2] + VECTORS[3]) / 1.7, rtol=1e-5)
    np.testing.assert_allclose(mean, (VECTORS[2] + VECTORS[3]) / 4, rtol=1e-5)
    np.testing.assert_allclose(9 * state[6:8], np.log([1 + 99, 1 + 2]), rtol=1e-5)  # gap, length
