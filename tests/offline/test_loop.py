import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import longgame as lg
from longgame.offline import loop
from longgame.offline.catalogue import Sample, draw_columns, item_keys
from longgame.offline.data import Batch, ValueScale, make_space

SETTINGS = {
    "algorithm": "td3+bc",
    "steps": 1000,
    "hidden": (32, 32),
    "batch_size": 64,
    "gamma": 0.5,
    "held_out": 0,
}


def steady(**ends):
    """Every step pays about 1, and every other one ends the record."""
    random = np.random.default_rng(0)
    return lg.Transitions(
        state=random.normal(size=(4000, 2)),
        action=random.normal(size=(4000, 2)),
        reward=1 + 0.1 * random.normal(size=4000),
        next_state=random.normal(size=(4000, 2)),
        slow_dims=[1],
        **{"terminated": np.zeros(4000)} | ends,
    )


@pytest.mark.parametrize(
    ("end", "value"), [("truncated", 1 / (1 - 0.5)), ("terminated", 1 / (1 - 0.25))]
)
def test_values_match_the_geometric_series(end, value):
    policy = lg.train(steady(**{end: np.arange(4000) % 2}), **SETTINGS)
    assert policy.training_curve[-1]["q"] == pytest.approx(value, abs=0.05)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit], ids=["ctrl-c", "kill"])
def test_resuming_equals_never_stopping(stop, tmp_path, monkeypatch):
    if stop is SystemExit:  # which the loop does not catch, so only the timed checkpoints count
        monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def stop_half_way(progress):
        if progress.step == 500:
            raise stop

    data, checkpoint, steps = steady(), tmp_path / "checkpoint", []
    with pytest.raises(stop):
        lg.train(data, checkpoint=checkpoint, callback=stop_half_way, **SETTINGS)
    resumed = lg.train(
        data, checkpoint=checkpoint, callback=lambda at: steps.append(at.step), **SETTINGS
    )
    assert steps == [750, 1000]
    np.testing.assert_array_equal(
        resumed.act(data.state), lg.train(data, **SETTINGS).act(data.state)
    )
    assert not checkpoint.exists()


def test_another_runs_checkpoint_is_not_continued(tmp_path):
    def stop(progress):
        raise KeyboardInterrupt

    steps = []
    with pytest.raises(KeyboardInterrupt):
        lg.train(steady(), checkpoint=tmp_path / "c", callback=stop, **SETTINGS)
    other = steady(terminated=np.ones(4000))
    lg.train(
        other, checkpoint=tmp_path / "c", callback=lambda at: steps.append(at.step), **SETTINGS
    )
    assert steps[0] == 250


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "cause"), [(1e12, "NaN or infinite"), (30.0, "rewards only allow")]
)
def test_divergence_stops_training_with_its_cause(rate, cause):
    with pytest.raises(lg.DivergenceError, match=cause):
        lg.train(steady(), critic_learning_rate=rate, **SETTINGS)


def test_scaled_rewards_keep_values_exact():
    reward, discount = np.array([3.0, -1, 7]), np.array([0.9, 0.5, 0])
    scale = ValueScale.of(reward, discount)
    first, second, third = scale.reward(reward, discount)
    scaled = first + 0.9 * (second + 0.5 * third)
    assert scale.offset + scale.unit * scaled == pytest.approx(3 + 0.9 * (-1 + 0.5 * 7))


@pytest.mark.parametrize(("n_items", "tolerance"), [(50, 1e-5), (3000, 0.03)])
def test_the_sampled_likelihood_matches_the_full_softmax(n_items, tolerance):
    random = np.random.default_rng(0)
    vectors, popularity = random.normal(0, 0.5, (n_items, 4)), random.normal(size=(3, n_items, 2))
    items, period = random.zipf(1.3, 500) % n_items, random.integers(3, size=500)
    space = make_space(
        items, np.zeros(1), ValueScale(0, 1, 0, 1), vectors=vectors, popularity=popularity
    )
    query, batch = (
        random.normal(0, 0.4, (500, 7)),
        Batch(*[None] * 8, np.zeros((500, 0)))._replace(action=items, period=period),
    )
    keys = np.stack([item_keys(vectors, snapshot) for snapshot in popularity])
    exact = log_softmax(np.einsum("bk,bik->bi", query, keys[period]), axis=1)[np.arange(500), items]

    @jax.jit
    @jax.vmap
    def sampled(key):
        return Sample.draw(space, key).log_likelihood(query, batch, space).mean()

    assert sampled(jax.random.split(jax.random.key(0), 30)).mean() == pytest.approx(
        exact.mean(), abs=tolerance
    )


def test_draws_follow_the_softmax():
    chance = np.array([0.1, 0.6, 0.3])
    drawn = jax.jit(draw_columns, static_argnums=1)(
        np.tile(np.log(chance), (3000, 1)), 2, jax.random.key(0)
    )
    np.testing.assert_allclose(
        np.bincount(np.ravel(drawn)) / 6000, chance, atol=4 * 0.5 / 6000**0.5
    )
