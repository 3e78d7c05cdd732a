"""The frozen critic's values and features, from one pass."""

from typing import Any

import jax
import numpy as np

from longgame.ranking.ranker import Ranker

_PAIRS_AT_ONCE = 1024


def values_and_features(
    ranker: Ranker, states: np.ndarray, items: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For a row of items a state. Other methods than ResAct have only the items' effects."""
    policy, effect = ranker.policy, ranker.catalogue.effect[items]
    if policy.name != "resact":
        return effect, np.empty((*items.shape, 0), np.float32)
    # Batches are padded to a few sizes, which wastes most on wide rows.
    size = _PAIRS_AT_ONCE if items.shape[1] == 1 else 32
    parts = [
        policy._run(_both, states[at : at + size], ranker.catalogue.vectors[items[at : at + size]])
        for at in range(0, len(states), size)
    ]
    values, features = map(np.concatenate, zip(*parts, strict=True))
    return values * policy.value_scale.unit + effect, features


def _both(
    algorithm: Any, nets: Any, space: Any, states: jax.Array, actions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    pairs = states[:, None], actions
    return algorithm.value(nets, *pairs, space), nets.critic.first.features(*pairs)
