"""The step's estimator and the checks for hidden causes, where the truth has a closed form."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import softmax

from longgame.evaluation.confounding import confounding
from longgame.evaluation.intervals import Interval
from longgame.evaluation.tilt import Tilt
from longgame.model.verdict.step import best_strength
from longgame.value.choices import Choices

STRENGTHS = np.array([0.1, 0.3, 1.0, 3.0])


def choices(sessions, length=1):
    session = np.arange(sessions).repeat(length)
    ones = np.ones(len(session), "f4")
    return Choices(np.arange(len(session)), session // 10, session, ones, ones, None, None, None)


def test_the_gain_is_that_of_drawing_by_the_softmax():
    random = np.random.default_rng(0)
    values = random.normal(size=(40_000, 8))
    outcome = 0.2 * values[:, :1] + random.normal(size=(40_000, 1))
    found = Tilt.of(choices(40_000), values, outcome, STRENGTHS).intervals(np.ones(1))
    for strength, gain in zip(STRENGTHS, found, strict=True):
        true = 0.2 * (softmax(strength * values, axis=1) * values).sum(axis=1).mean()
        assert gain.estimate == pytest.approx(true, abs=gain.high - gain.low) and gain.low > 0
    assert found[0].estimate == pytest.approx(0.2 * 0.1 * 7 / 8, rel=0.1)  # to first order


def test_parts_of_a_log_pool_to_the_whole():
    random = np.random.default_rng(1)
    values = random.normal(size=(30_000, 8))
    outcome = 0.2 * values[:, :1] + random.normal(size=(30_000, 1))
    parts = [
        Tilt.of(choices(stop - start), values[start:stop], outcome[start:stop], STRENGTHS)
        for start, stop in ((0, 2000), (2000, 9000), (9000, 30_000))
    ]
    whole = Tilt.of(choices(30_000), values, outcome, STRENGTHS).intervals(np.ones(1))
    for ours, theirs in zip(Tilt.pooled(parts).intervals(np.ones(1)), whole, strict=True):
        assert ours.estimate == pytest.approx(theirs.estimate, rel=0.01)
        assert ours.high - ours.low == pytest.approx(theirs.high - theirs.low, rel=0.1)


def test_choosing_the_strength_by_the_band_seldom_finds_a_gain_in_noise():
    chosen = 0
    for seed in range(200):
        random = np.random.default_rng(seed)
        values, outcome = random.normal(size=(1000, 8)), random.normal(size=(1000, 1))
        gains = Tilt.of(choices(1000), values, outcome, STRENGTHS).intervals(np.ones(1))
        chosen += best_strength(gains, [True] * 4) is not None
    assert chosen <= 12  # 5 are expected


def test_the_weakest_strength_that_is_nearly_the_best_and_allowed_is_chosen():
    gains = [Interval(0, low, 9) for low in (0.5, 0.98, 1.0, 2.0)]
    assert best_strength(gains, [True, True, True, False]) == 1
    assert best_strength(gains, [False] * 4) is None


@pytest.mark.parametrize(
    ("sway", "persistence", "is_fragile", "fails_placebo"),
    [
        (0, 0, False, False),
        (0.5, 0, True, False),
        (0.5, 0.8, True, False),
        (0.5, 0.95, True, False),
        (0.15, 0.8, True, True),
    ],
)
def test_a_hidden_mood_is_noticed_and_a_true_effect_is_not(
    sway, persistence, is_fragile, fails_placebo
):
    random, some = np.random.default_rng(0), choices(10_000, 4)
    mood = lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], random.normal(size=10_000))
    values = random.normal(size=(40_000, 8))
    values[:, 0] += sway * mood[some.session]
    effect = 0.1 * values[:, 0].reshape(-1, 4).sum(axis=1) * (sway == 0)
    outcome = effect + 0.5 * mood + random.normal(size=10_000)
    found = confounding(some, some.rows, values, values[:, 0], outcome[some.session], outcome)
    assert (found.is_fragile, found.fails_placebo) == (is_fragile, fails_placebo)
