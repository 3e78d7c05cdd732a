"""The residual's certainty, and the check at the end of `train`, where the truth is known."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import longgame as lg
from longgame.offline import certainty
from longgame.offline.data import Batch
from longgame.offline.dynamics import Dynamics
from longgame.offline.held_out import Episodes, hold_out

SETTINGS = {"steps": 4000, "hidden": (32, 32), "batch_size": 64, "gamma": 0.5}
POLICIES = Path(__file__).parents[1] / "fixtures" / "policies"


def one_shot(reward, rows=4000, noise=0.3):
    """The log plays s/2 plus noise of 0.5, and what it plays does not change the next state."""
    random = np.random.default_rng(0)
    state = random.uniform(-1, 1, (rows, 2))
    shift = 0.5 * random.normal(size=(rows, 2))
    return lg.Transitions(
        state=state,
        action=state / 2 + shift,
        reward=reward(shift) + noise * random.normal(size=rows),
        next_state=random.uniform(-1, 1, (rows, 2)),
        terminated=np.zeros(rows),
        slow_dims=[1],
    )


def shifts(policy, data):
    return policy.act(data.state[:1000]) - data.state[:1000] / 2


def hill(shift):
    return -((shift[:, 0] - 0.4) ** 2)


def test_the_estimated_gain_is_the_true_one_and_is_saved(tmp_path):
    data = one_shot(hill)
    with warnings.catch_warnings(action="error", category=UserWarning):
        policy = lg.train(data, **SETTINGS)
    check, true_gain = policy.check, hill(shifts(policy, data)).mean() + 0.4**2 + 0.5**2
    assert true_gain > 0.3 and check.low > 0 and check.held_out == 400
    assert policy.settings["latent_spread"] == 1
    assert check.gain == pytest.approx(true_gain, abs=check.high - check.low)
    policy.save(tmp_path / "policy")
    assert lg.load(tmp_path / "policy").check == check


def test_rewards_of_pure_noise_leave_the_policy_at_the_log():
    data = one_shot(lambda shift: 0)
    unchecked = lg.train(data, held_out=0, **SETTINGS)
    assert unchecked.check is None
    assert unchecked.training_curve[-1]["residual_size"] < 0.35
    assert unchecked.settings["latent_spread"] == 0.5


@pytest.mark.slow
def test_without_certainty_noise_drives_the_residual_and_the_check_reins_it_in():
    data = one_shot(lambda shift: 0)
    with warnings.catch_warnings(action="ignore"):
        policy = lg.train(data, certainty=False, **SETTINGS)
    assert policy.training_curve[-1]["residual_size"] > 0.7
    assert policy.check.outside <= 0.25


@pytest.mark.slow
def test_a_policy_that_leaves_the_log_is_warned_of():
    with pytest.warns(UserWarning, match="left what the log covers"):
        policy = lg.train(one_shot(lambda shift: shift.sum(1)), "td3", **SETTINGS)
    assert policy.check.step == 1 and policy.check.distance > 2


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 300])
def test_data_too_small_to_check_still_trains(rows):
    with pytest.warns(UserWarning, match="not checked"):
        policy = lg.train(one_shot(hill, rows), **SETTINGS | {"steps": 20})
    assert policy.check is None and np.isfinite(policy.act([0.0, 0.0])).all()


def test_the_share_kept_back_is_checked():
    with pytest.raises(lg.InputError, match=r"held_out cannot be 0\.9"):
        lg.train(one_shot(hill), held_out=0.9)


def test_the_price_is_the_critics_noise_over_their_signal():
    random = np.random.default_rng(0)
    signal, errors = random.normal(size=100_000), random.normal(size=(2, 100_000))
    # Two thirds of the noise in the critics' mean is shared. In all it has a variance of 1.5.
    critics = signal + random.normal(size=100_000) + errors
    noisy, exact = certainty.measure(critics), certainty.measure(signal + 0 * errors)
    assert float(noisy.price - exact.price) == pytest.approx(1.5, abs=0.1)
    assert float(noisy.agreement) == pytest.approx(np.corrcoef(critics)[0, 1], abs=0.01)


def test_with_no_residual_in_their_target_the_critics_value_the_log():
    """The log earns −0.41 a step, and the best action 0."""
    policy = lg.train(one_shot(hill), held_out=0, target_step=0, target_noise=0.3, **SETTINGS)
    assert policy.training_curve[-1]["q"] == pytest.approx(-0.41 / (1 - 0.5), abs=0.12)


@pytest.mark.slow
def test_a_log_of_two_policies_gives_the_better_one_and_not_their_average():
    """Each episode plays −1 or +1 throughout. More pays more, but anything between is a cliff."""
    random, rows = np.random.default_rng(0), 6000
    state = random.uniform(-1, 1, (rows + 1, 2))
    action = random.choice([-1, 1], rows // 20).repeat(20) + 0.05 * random.normal(size=rows)
    data = lg.Transitions(
        state=state[:-1],
        action=action,
        reward=action - 5 * (abs(action) < 0.7) + 0.3 * random.normal(size=rows),
        next_state=state[1:],
        terminated=np.zeros(rows),
        truncated=np.arange(rows) % 20 == 19,
    )
    actions = lg.train(data, **SETTINGS).act(state[:500])
    # A few of the VAE's samples fall between the two, where the critics know nothing.
    assert np.median(actions) == pytest.approx(1, abs=0.1) and actions.min() > 0.25


@pytest.mark.parametrize(("length", "users"), [(20, 100), (20, 2), (20, 0), (10_000, 0), (1, 0)])
def test_whole_users_or_else_episodes_or_else_pieces_are_kept_back(length, users):
    step = np.arange(10_000)
    data = lg.Transitions(
        state=step % length,
        action=0.0 * step,
        reward=step,
        next_state=step % length + 1,
        terminated=0 * step,
        user=step // length % users if users else None,
    )
    assert Episodes.of(data).start.sum() == 10_000 // length
    held = hold_out(data, 0.1, np.random.default_rng(0))
    assert 1000 <= len(set(held.rows)) <= 1200 and held.group.max() >= 4
    whole = step // length % users if users == 100 else step // min(length, 100)
    assert set(step[np.isin(whole, whole[held.rows])]) == set(held.rows)
    assert not held.continues[-1] and (np.diff(held.rows)[held.continues[:-1]] == 1).all()


def balancing(chance):
    """The log holds a position near 0. Pushing pays at once, and moves it."""
    random = np.random.default_rng(0)
    state = random.normal(size=(3000, 1))
    action = -state + 3 * random.normal(size=(3000, 1))
    after = state + 0.1 * action + chance * random.normal(size=(3000, 1))
    reward = action[:, 0] - state[:, 0]
    steps = Batch(state, action, reward, after, np.full(3000, 0.9), *[np.zeros(3000)] * 4)
    parts = (Batch(*(column[rows] for column in steps)) for rows in (np.s_[300:], np.s_[:300]))
    return Dynamics(*parts, np.ones(300, bool), lambda states: -states)


def test_small_pushes_that_add_up_are_found_where_the_next_state_is_predictable():
    exact = balancing(chance=0)
    assert exact.outlook(lambda states: np.ones_like(states)).strays == 1  # to 10 in 100 steps
    assert exact.outlook(lambda states: 1 - states) == (0, True)  # settles at 1, and earns −1
    assert exact.outlook(lambda states: -1 - states) == (0, False)
    assert balancing(chance=1).outlook(lambda states: np.ones_like(states)) == (0, False)


@pytest.mark.slow
def test_the_paper_preset_selects_by_the_first_critic_among_normal_draws():
    data = one_shot(hill)
    policy = lg.train(data, preset="paper", held_out=0, steps=2, hidden=8, batch_size=8)
    (cvae, residual, *_), critics = policy._trained.nets
    states = policy._states.scale(data.state[:500])[:, None]
    latents = np.asarray(cvae.random_latents(states[:, 0], 20))
    assert len(np.unique(latents[:, 0, 0])) > 300
    assert abs(latents.mean()) < 0.06 and abs(latents.std() - 1) < 0.06
    candidates = cvae.decode(states, latents)
    candidates += residual(states, candidates)
    best = np.asarray(candidates)[np.arange(500), critics.first(states, candidates).argmax(1)]
    assert np.isclose(policy.act(data.state[:500]), best, atol=1e-5).mean() > 0.98


def test_a_paper_policy_of_format_1_keeps_its_own_selection(tmp_path):
    """What it does is held to the record by test_stored_formats.py."""
    lg.load(POLICIES / "paper-vectors-v1.policy").save(tmp_path / "again")
    policy = lg.load(tmp_path / "again")
    assert (policy.settings["selection"], policy.settings["latent_spread"]) == ("mean", 1)
    assert policy.check is None
