"""The experiment's statistics, against closed forms and a simulator's truth."""

import numpy as np
import polars as pl
import pytest
from live_trials import START, simulate
from scipy import stats

import longgame as lg
from longgame.live import plan
from longgame.live.clock import DAY
from longgame.live.experiment.estimator import Design, estimate
from longgame.live.experiment.intervals import always_valid_width
from longgame.live.experiment.metrics import USUAL
from longgame.live.experiment.past import Pasts
from longgame.live.experiment.trial import trial_of
from longgame.live.experiment.window import Window


def one_phase(is_held):
    return Design(is_held, np.zeros(len(is_held), int), np.ones((len(is_held), 1), bool))


def test_one_phase_is_welchs_test_and_cuped_is_least_squares():
    random = np.random.default_rng(0)
    is_held, past = random.random(4000) < 0.5, random.normal(size=4000)
    outcome, ones = 2 * past + random.normal(size=4000), np.ones((4000, 1))
    plain = estimate(one_phase(is_held), outcome[:, None], ones)
    welch = stats.ttest_ind(outcome[~is_held], outcome[is_held], equal_var=False)
    assert plain.difference / plain.error == pytest.approx(welch.statistic, rel=1e-3)
    adjusted = estimate(one_phase(is_held), outcome[:, None], ones, past[:, None])
    slopes = np.linalg.lstsq(np.column_stack([~is_held, past, ones]), outcome)[0]
    assert adjusted.difference == pytest.approx(slopes[0])
    assert (adjusted.error / plain.error) ** 2 == pytest.approx(1 / 5, rel=0.1)


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_looking_after_every_batch_rarely_raises_a_false_alarm(share):
    random, runs, found = np.random.default_rng(0), 60, np.zeros(2)
    for _ in range(runs):
        sessions = 1.0 + random.poisson(random.gamma(1, 3, (2000, 1)))
        events, is_held = (
            sessions * random.lognormal(1, 0.7, (2000, 1)),
            random.random(2000) < share,
        )
        alarms = []
        for count in range(500, 2001, 100):
            each = estimate(one_phase(is_held[:count]), events[:count], sessions[:count])
            widths = np.array([always_valid_width(sessions[:count].sum(), 0.05), 1.96])
            alarms.append(abs(each.difference) > widths * each.error)
        found += np.any(alarms, axis=0)
    assert found[0] <= 0.05 * runs < found[1]


@pytest.mark.slow
@pytest.mark.parametrize("shares", [(0.5, 0.1), (0.2, 0.6, 0.3)])
def test_changing_the_share_leaves_the_estimate_unbiased_and_its_error_right(shares):
    scores, runs, lift = [], 40, 0.5
    for seed in range(runs):
        trial = trial_of(*simulate(1500, 12, seed, shares, lift), 0)
        each = Window(trial, until=START + 12 * DAY).compare(USUAL[0], Pasts(trial))[0]
        level = (each.longgame + each.holdout) / (2 + lift)
        scores.append((each.difference - lift * level) / each.error)
    assert abs(np.mean(scores)) < 3.5 / np.sqrt(runs) and 0.55 < np.std(scores) < 1.4


def test_a_plan_agrees_with_the_textbook_on_poisson_visits(tmp_path, cli):
    """Each user visits at the start, and then a Poisson number of times: variance = mean = 4."""
    random, users = np.random.default_rng(0), np.arange(5000)
    again = users.repeat(random.poisson(4, len(users)))
    days = np.concatenate([0 * users + 0.01, random.uniform(0.02, 7, len(again)), -9 + users / 600])
    log = pl.DataFrame(
        {"user": [*users, *again, *(users + 5000)], "item": "a", "time": 1.9e9 + 86_400 * days}
    )
    log = lg.read_log(log.with_columns(pl.col("time").cast(pl.Int64)), session_gap_minutes=0)
    result = plan(log, 0.01, holdout=0.2)
    textbook = (1.96 + 0.8416) ** 2 * 4 / (0.01 * 4) ** 2 / (0.2 * 0.8)
    assert result.fixed_horizon.users == pytest.approx(textbook, rel=0.1)
    assert result.users > result.fixed_horizon.users and result.days > 7 and result.notes
    assert (plan(log, 0.2).days, plan(log, 0.2).notes) == (7, [])
    with pytest.raises(lg.InputError, match="'revenue' is not in the log"):
        plan(log, 0.01, metric="revenue")
    with pytest.raises(lg.InputError, match=r"covers 1[56] days"):
        plan(log, 0.01, days=30)
    assert "such as 1% or 0.01" in cli("plan", tmp_path / "log.csv", "--lift", "1").err
