import numpy as np
import pytest

from longgame.explore.beliefs.regression import BayesianRegression
from longgame.live.assignment import falls_within
from longgame.live.draws import NO_DRAW, noise
from longgame.live.regression import ItemRegression

SHARED, OWN, ITEMS, NOISE_SD = 3, 2, 4, 0.7


def dense(x, u, item):
    own = np.zeros((len(x), ITEMS, OWN))
    own[np.arange(len(x)), item] = u
    return np.hstack([x, own.reshape(len(x), -1)])


@pytest.mark.parametrize("seed", range(3))
def test_posterior_and_draws_equal_those_of_one_dense_regression(seed):
    random = np.random.default_rng(seed)
    shared_sd, own_sd = random.uniform(0.5, 2, SHARED), random.uniform(0.5, 2, (ITEMS, OWN))
    x, u, y = (random.normal(size=(30, size)) for size in (SHARED, OWN, 2))
    item, ones, mix = random.integers(ITEMS - 1, size=30), np.ones(30), np.array([1, 0.5])
    ours = ItemRegression(shared_sd, OWN, NOISE_SD, columns=2)
    ours.add_items(own_sd)
    ours.observe(x, u, item, ones, y + 3)
    ours.observe(x, u, item, 0 * ones, np.full_like(y, -3))  # revised
    ours.observe(x[20:], u[20:], item[20:], -ones[20:], -y[20:])  # taken back
    ours.solve(mix)
    truth = BayesianRegression(SHARED + ITEMS * OWN, prior_sd=np.append(shared_sd, own_sd))
    truth.update(dense(x, u, item)[:20], y[:20] @ mix, NOISE_SD)

    # A draw is linear in its noise, so unit noises give its covariance exactly.
    units = np.vstack([np.zeros(SHARED + ITEMS * OWN), np.eye(SHARED + ITEMS * OWN)])
    n, items = len(units), np.arange(ITEMS)
    asked = np.tile(x[:ITEMS], (n, 1, 1)), np.tile(u[0], (n, 1)), np.tile(items, (n, 1))
    values = ours.predict(*asked, units[:, :SHARED], units[:, SHARED:].reshape(n, ITEMS, OWN))
    design, shifts = dense(x[:ITEMS], u[0], items), values[1:] - values[0]
    np.testing.assert_allclose(values[0], design @ truth.mean(), atol=1e-9)
    np.testing.assert_allclose(shifts.T @ shifts, design @ truth.covariance() @ design.T, atol=1e-5)


def test_it_is_sound_after_a_million_collinear_observations():
    random, ours = np.random.default_rng(0), ItemRegression(np.ones(3), 2, 1.0)
    ours.add_items(np.ones((2, 2)))
    for _ in range(100):
        x = random.normal(size=(10_000, 1)).repeat(3, axis=1)
        ours.observe(x, x[:, :2], random.integers(2, size=len(x)), np.ones(len(x)), 2 * x[:, :1])
    ours.solve(np.ones(1))
    noises = random.normal(size=(1, 3)), random.normal(size=(1, 2, 2))
    drawn = ours.predict(np.ones((1, 2, 3)), np.ones((1, 2)), np.array([[0, 1]]), *noises)
    np.testing.assert_allclose(drawn, 2, atol=0.01)


def test_a_draws_noise_is_normal_and_follows_the_name_not_the_place():
    names = np.arange(20_000)[None]
    first, reverse = (
        noise(np.array([7]), each, 1).ravel() for each in (names, names[:, ::-1].copy())
    )
    np.testing.assert_array_equal(first, reverse[::-1])
    error = 4 / np.sqrt(len(first))
    assert abs(first.mean()) < error and abs(first.std() - 1) < error
    assert abs(np.corrcoef(first, noise(np.array([8]), names, 1).ravel())[0, 1]) < error
    assert not noise(np.array([NO_DRAW]), names, 1).any()


def test_a_larger_share_keeps_the_members_of_a_smaller():
    small, large = ({n for n in range(5000) if falls_within(share, n)} for share in (0.1, 0.3))
    assert small < large
    assert abs(len(large) - 1500) < 4 * np.sqrt(5000 * 0.3 * 0.7)
