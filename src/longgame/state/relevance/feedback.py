"""A head that predicts the feedback that an item would get, and that of the events after it.

It keeps fading averages of the latest items, plain and weighted by their feedback. From those and
the user's features it works out a present taste, and sets each candidate against the taste and
against every average. So it can learn both that a taste drifts and that a topic has worn out.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from longgame.state.relevance.sequence import Array, dense, normal
from longgame.state.relevance.windows import Windows

HEAD_DIMS = 24
_DECAYS = np.array([0.4, 0.75, 0.9, 0.98], np.float32)  # for each distinct time since
_POOLS = 2 * len(_DECAYS)
_ITEM_HIDDEN, _USER_HIDDEN, _PAIR_HIDDEN = 32, 64, 32
# An item's first coordinate is its bias. It is learnt quickly, and the rest, which overfit, slowly.
_OWN_GAIN = np.array([8] + [1] * (HEAD_DIMS - 1), np.float32)
_OWN_ONLY = np.tile(np.array([1, 0], np.float32), (HEAD_DIMS, 1))


class HeadWeights(NamedTuple):
    item_linear: Array
    item_in: Array
    item_bias: Array
    item_out: Array
    pools_in: Array
    side_in: Array
    side_taste: Array
    user_out: Array
    pair_match: Array
    pair_item: Array
    pair_likeness: Array
    pair_out: Array
    base: Array

    @classmethod
    def new(cls, features: int, side: int, base: float, rng: np.random.Generator) -> "HeadWeights":
        return cls(
            item_linear=normal(rng, features, HEAD_DIMS, sd=0.3),
            item_in=normal(rng, features, _ITEM_HIDDEN, sd=1.0),
            item_bias=np.zeros(_ITEM_HIDDEN, np.float32),
            item_out=normal(rng, _ITEM_HIDDEN, HEAD_DIMS, sd=0.05),
            pools_in=normal(rng, _POOLS * (HEAD_DIMS + 1), _USER_HIDDEN, sd=0.1),
            side_in=normal(rng, side, _USER_HIDDEN, sd=0.3),
            side_taste=normal(rng, side, HEAD_DIMS, sd=0.02),
            user_out=normal(rng, _USER_HIDDEN, HEAD_DIMS + _PAIR_HIDDEN, sd=0.02),
            pair_match=normal(rng, HEAD_DIMS, _PAIR_HIDDEN, sd=0.2),
            pair_item=normal(rng, HEAD_DIMS, _PAIR_HIDDEN, sd=0.2),
            pair_likeness=normal(rng, _POOLS, _PAIR_HIDDEN, sd=0.2),
            pair_out=normal(rng, _PAIR_HIDDEN, 2, sd=0.05),
            base=np.full(2, base, np.float32),
        )


def head_vectors(xp: ModuleType, weights: HeadWeights, own: Array, features: Array) -> Array:
    hidden = xp.maximum(dense(features, weights.item_in) + weights.item_bias, 0)
    return own * _OWN_GAIN + dense(features, weights.item_linear) + dense(hidden, weights.item_out)


def head_logits(
    xp: ModuleType, weights: HeadWeights, past: Array, windows: Windows, candidates: Array
) -> Array:
    """Shape (chunks, requests, m, 2). `past` has a vector a row, and `candidates` m a request."""
    past = xp.concatenate([past, xp.ones_like(windows.liking)], -1)
    past = xp.concatenate([past, past * windows.liking], -1)
    chunks, requests, rows = windows.ago.shape
    ago = windows.ago[:, :, None]
    fading = (xp.exp(ago * np.log(_DECAYS)[:, None]) * (ago >= 0)).reshape(chunks, -1, rows)
    pools = fading @ past / (1 + fading.sum(-1, keepdims=True))

    user = dense(pools.reshape(chunks, requests, -1), weights.pools_in)
    user = dense(xp.maximum(user + dense(windows.side, weights.side_in), 0), weights.user_out)
    taste = user[..., :HEAD_DIMS] + dense(windows.side, weights.side_taste)

    pools = pools.reshape(chunks, requests, _POOLS, HEAD_DIMS + 1)[..., :HEAD_DIMS]
    if candidates.shape[2] == 1:  # JAX is slow at many tiny matrix products
        likeness = (candidates * pools).sum(-1)[:, :, None]
    else:
        likeness = candidates @ pools.swapaxes(2, 3)
    match = candidates * taste[:, :, None]
    hidden = dense(match, weights.pair_match) + dense(candidates, weights.pair_item)
    hidden = hidden + dense(likeness, weights.pair_likeness) + user[:, :, None, HEAD_DIMS:]
    logits = dense(xp.maximum(hidden, 0), weights.pair_out) + weights.base
    return logits + dense(match, _OWN_ONLY) + candidates[..., :1] * _OWN_ONLY[0]


@dataclass(frozen=True, eq=False)
class Head:
    """A trained head. Its output is a share of the way from the lowest feedback to the highest."""

    weights: HeadWeights
    vectors: np.ndarray  # by item, and last that of an unknown item
    bounds: np.ndarray  # of standardised feedback

    def predict(self, past: np.ndarray, windows: Windows, candidates: np.ndarray) -> np.ndarray:
        """Standardised feedback, from item codes in which -1 is unknown."""
        logits = head_logits(
            np, self.weights, self.vectors[past], windows, self.vectors[candidates]
        )
        return self.bounds[0] + (self.bounds[1] - self.bounds[0]) * expit(logits)

    def with_new_items(self, features: np.ndarray) -> "Head":
        new = head_vectors(np, self.weights, np.float32(0), features)
        vectors = np.concatenate([self.vectors[:-1], new, self.vectors[-1:]])
        return Head(self.weights, vectors, self.bounds)
