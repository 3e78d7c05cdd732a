"""The regression from sums, against the textbook formulas on the whole table."""

import numpy as np
import pytest

from longgame.value.posterior import Posterior
from longgame.value.regression import PROBES, Evidence, Regression

GROUPS = np.repeat([0, 1, 2], [8, 8, 1])
ITEMS = 30


def table(seed, sds, rows=3000):
    """`sds` are those of the three shared groups' weights and of the items'."""
    random = np.random.default_rng(seed)
    x = np.hstack(
        [random.normal(size=(rows, 17)), np.eye(ITEMS)[random.integers(ITEMS, size=rows)]]
    )
    x[:, 1] += x[:, 20]  # so that the blocks are not orthogonal
    weights = random.normal(size=17 + ITEMS) * np.repeat(sds, [8, 8, 1, ITEMS])
    return x, x @ weights + random.normal(size=rows), weights


def evidence(x, y):
    scatter = ((x[:, :17][:, PROBES] * y[:, None]) ** 2).sum(axis=0)
    return Evidence(x.T @ x, (x.T @ y)[:, None], scatter[:, None])


def test_the_mean_is_the_ridge_solution_and_empty_groups_switch_off():
    x, y, _ = table(0, [0.1, 0, 0, 0.3])
    found = Regression(evidence(x, y), GROUPS).solve(0)
    assert np.isinf(found.penalty[1:]).all() and np.isfinite(found.penalty[0])
    penalty = np.append(found.penalty[GROUPS], [found.item_penalty] * ITEMS).clip(max=1e14)
    by_hand = np.linalg.solve(x.T @ x + np.diag(penalty), x.T @ y)
    np.testing.assert_allclose(found.mean, by_hand, atol=1e-8)
    assert np.sqrt(found.noise / found.item_penalty) == pytest.approx(0.3, rel=0.4)


def test_shards_add_up_and_can_be_taken_back():
    x, y, _ = table(1, [0.1, 0.1, 0, 0.3])
    whole, first, rest = (evidence(x[rows], y[rows]) for rows in np.s_[:, :1000, 1000:])
    for name in ("gram", "moments", "scatter"):
        np.testing.assert_allclose(getattr(first.plus(rest), name), getattr(whole, name))
        np.testing.assert_allclose(
            getattr(whole.plus(rest, -1), name), getattr(first, name), atol=1e-8
        )


@pytest.mark.parametrize("sds", [[0.1, 0.02, 0.05, 0.2], [0.01, 0, 0, 0.05]])
def test_intervals_cover_the_true_weights(sds):
    covered = []
    for seed in range(30):
        x, y, weights = table(seed, sds)
        belief = Posterior.of(evidence(x, y), GROUPS).belief(np.ones(1))
        covered.append(
            np.abs(belief.mean - weights) <= 1.96 * np.linalg.norm(belief.errors, axis=1)
        )
    assert 0.91 < np.mean(covered) < 0.998


def test_an_outcome_that_never_varies_has_no_effects():
    x, y, _ = table(2, [0, 0, 0, 0])
    found = Posterior.of(evidence(x, 0 * y), GROUPS)
    assert not found.mean.any() and not found.errors.any()


def test_many_items_with_no_effects_seldom_get_any():
    found = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        events = random.integers(20, 400, size=300).astype(float)
        gram = np.diag(np.append(1e4, events))
        moments = np.sqrt(np.diag(gram)) * random.normal(size=301)
        sums = Evidence(gram, moments[:, None], np.array([[1e4]]))
        found += Regression(sums, np.zeros(1, int)).solve(0).mean[1:].any()
    assert found <= 4  # 1 is expected
