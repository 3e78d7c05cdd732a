"""What the training loop asks of its data: batches, and a description of the problem."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

States = Float[Array, "*batch state"]
Actions = Float[Array, "*batch action"]
Queries = Float[Array, "*batch key"]
Values = Float[Array, "*batch"]
Column = Any  # NumPy's array in a pool, and JAX's in a batch

REWARD_CLASSES = 6


class Batch(NamedTuple):
    """Steps, scaled for learning. The target for a step's value is reward + discount × Q(next)."""

    state: Column
    action: Column  # vectors, or item indices
    reward: Column
    next_state: Column
    discount: Column
    settled: Column  # 0 where the log ends before the reward is known; the action still counts
    period: Column  # which of `Space.popularity`'s snapshots was current
    response: Column  # standardised feedback less the item's usual; 0 where there is none
    barred: Column  # some items that could not have been chosen, padded with −1


@dataclass(frozen=True)
class Shape:
    """The sizes that fix the networks."""

    state: int
    action: int
    slow: tuple[int, ...]
    fast: tuple[int, ...]
    has_items: bool = False
    popularities: int = 0
    memories: tuple[int, ...] = ()  # where the state holds averages of item vectors
    has_response: bool = False

    @property
    def key(self) -> int:
        return self.action + self.popularities + 1


class Space(eqx.Module):
    """The actions on offer, in scaled units, and the scale of their values."""

    low: jax.Array
    high: jax.Array
    value_offset: jax.Array  # a scaled value plus this is proportional to the true one
    response_value: jax.Array  # what one unit of `Batch.response` adds to a step's value
    reward_edges: jax.Array  # between the classes that ResAct's expressiveness predicts
    vectors: Float[Array, "item action"]  # this and the rest are empty for vector actions
    popularity: Float[Array, "period item kind"]  # logs of counts, less the log of their mean
    frequency: jax.Array  # cumulative chance of drawing each item as a negative
    effect: jax.Array  # the part of each item's value that is known before training

    def vector(self, action: jax.Array) -> Actions:
        return self.vectors[action] if len(self.vectors) else action

    def squash(self, raw: Actions) -> Actions:
        return (self.high + self.low) / 2 + self.half_range * jnp.tanh(raw)

    def clip(self, action: Actions) -> Actions:
        return jnp.clip(action, self.low, self.high)

    @property
    def half_range(self) -> jax.Array:
        return jnp.maximum((self.high - self.low) / 2, 1e-6)


class ValueScale(NamedTuple):
    """True value = offset + unit × scaled value; the rewards allow scaled values in low…high."""

    offset: float
    unit: float
    low: float
    high: float

    @classmethod
    def of(cls, reward: np.ndarray, discount: np.ndarray) -> "ValueScale":
        reward, discount = reward.astype(np.float64), discount.astype(np.float64)
        mean_horizon = 1 / max(1 - discount.mean(), 1 / len(reward))
        # Undiscounted steps give no bound of their own, so allow episodes far above the mean.
        horizon = 1 / (1 - discount.max()) if discount.max() < 1 else 20 * mean_horizon
        offset = reward.mean() * mean_horizon
        unit = (reward - offset * (1 - discount)).std() or 1.0
        if unit < 1e-6 * abs(offset):
            unit = abs(offset)
        ends = (np.array([min(reward.min(), 0), max(reward.max(), 0)]) * horizon - offset) / unit
        return cls(float(offset), float(unit), *ends.tolist())

    def reward(self, reward: np.ndarray, discount: np.ndarray) -> np.ndarray:
        """The reward whose values are the scaled ones. Exact, terminations included."""
        centred = reward.astype(np.float64) - self.offset * (1 - discount.astype(np.float64))
        return (centred / self.unit).astype(np.float32)


def make_space(
    actions: np.ndarray,
    scaled_reward: np.ndarray,
    scale: ValueScale,
    *,
    vectors: np.ndarray | None = None,
    popularity: np.ndarray | None = None,
    effect: np.ndarray | None = None,
    response_value: float = 0.0,
) -> Space:
    """`actions` are the logged ones: scaled vectors, or indices into `vectors`."""
    extent = actions if vectors is None else vectors
    n_items = 0 if vectors is None else len(vectors)
    weight = (np.bincount(actions, minlength=n_items) + 0.5) ** 0.75 if n_items else np.empty(0)
    parts = {
        "low": extent.min(axis=0),
        "high": extent.max(axis=0),
        "value_offset": scale.offset / scale.unit,
        "response_value": response_value / scale.unit,
        "reward_edges": np.quantile(scaled_reward, np.linspace(0, 1, REWARD_CLASSES + 1)[1:-1]),
        "vectors": extent[:n_items],
        "popularity": np.empty((1, 0, 0)) if popularity is None else popularity,
        "frequency": weight.cumsum() / (weight.sum() or 1),
        "effect": np.zeros(n_items) if effect is None else effect / scale.unit,
    }
    return Space(**{name: jnp.asarray(part, jnp.float32) for name, part in parts.items()})


class Dataset(Protocol):
    shape: Shape
    space: Space
    value_scale: ValueScale
    fingerprint: str  # a checkpoint continues only on the data that it came from

    def pool(self, chunk: int) -> Batch:
        """The steps that this chunk of training draws from. Small data returns the same object."""
        ...
