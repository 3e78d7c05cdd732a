"""The sequence model: one block of causal self-attention, as in SASRec (Kang and McAuley 2018).

It departs from SASRec in three ways. The query is the mean of the events at the latest time, with
the request's own features, so events that share a time have no order. Positions are relative:
attention fades with the steps and the time since an event. Keys and values are the events' vectors
themselves. With one block, a state is then a function of the request's window alone.

The functions take `xp`, which is `jax.numpy` in training and `numpy` in serving.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from longgame.state.relevance.windows import Windows

Array = Any  # NumPy's or JAX's

DIMS = 64
_HEADS = 2
_HIDDEN = 128
_INPUT_GAIN = 8.0  # an item's vector is short as an output, and has entries near 1 as an input


class SequenceWeights(NamedTuple):
    features: Array
    liking: Array  # what feedback adds to an event's vector, and how it scales it
    side: Array
    query: Array
    fading: Array  # for each head, by the logarithm of the steps and of the time since
    mix: Array
    widen: Array
    widen_bias: Array
    narrow: Array
    gain: Array

    @classmethod
    def new(cls, features: int, side: int, random: np.random.Generator) -> "SequenceWeights":
        return cls(
            features=normal(random, features, DIMS, sd=0.02),
            liking=np.zeros((2, DIMS), np.float32),
            side=normal(random, side, DIMS, sd=0.05),
            query=normal(random, DIMS, DIMS, sd=0.02),
            fading=np.array([[1.0, 0.3], [0.0, 0.0]], np.float32),
            mix=np.eye(DIMS, dtype=np.float32),
            widen=normal(random, DIMS, _HIDDEN, sd=DIMS**-0.5),
            widen_bias=np.zeros(_HIDDEN, np.float32),
            narrow=normal(random, _HIDDEN, DIMS, sd=0.01),
            gain=np.ones(DIMS, np.float32),
        )


def normal(random: np.random.Generator, *shape: int, sd: float) -> np.ndarray:
    return sd * random.standard_normal(shape, np.float32)


def dense(x: Array, weight: Array) -> Array:
    """One matrix product, where NumPy would make one for each chunk."""
    return (x.reshape(-1, x.shape[-1]) @ weight).reshape(*x.shape[:-1], weight.shape[-1])


def item_vectors(weights: SequenceWeights, own: Array, features: Array) -> Array:
    """An item with no events has no vector of its `own`, and is placed by its features."""
    return own + dense(features, weights.features)


def states(xp: ModuleType, weights: SequenceWeights, vectors: Array, windows: Windows) -> Array:
    """Shape (chunks, requests, DIMS), from the item vectors of the chunks' rows."""
    liking, ago = windows.liking, windows.ago
    events = vectors * (_INPUT_GAIN + _INPUT_GAIN * liking * weights.liking[1])
    events = events + liking * weights.liking[0]
    latest = (ago == 0).astype(np.float32)
    state = latest @ events / xp.sqrt(xp.maximum(latest.sum(-1, keepdims=True), 1))
    state = state + dense(windows.side, weights.side)

    query = dense(_normalised(xp, state), weights.query) * (DIMS // _HEADS) ** -0.5
    steps, time = xp.log(1 + xp.maximum(ago, 0)), xp.log(1 + windows.age)
    inside = (ago >= 0).astype(np.float32)
    heads = []
    for head in range(_HEADS):
        part = slice(head * DIMS // _HEADS, (head + 1) * DIMS // _HEADS)
        logits = query[..., part] @ events[..., part].swapaxes(1, 2)
        logits = logits - weights.fading[0, head] * steps - weights.fading[1, head] * time
        # The 1 below is a place for attention to rest when the window is empty or of no use.
        attention = xp.exp(xp.minimum(logits, 30)) * inside
        heads.append(attention @ events[..., part] / (1 + attention.sum(-1, keepdims=True)))
    state = state + dense(xp.concatenate(heads, -1), weights.mix)

    hidden = xp.maximum(dense(_normalised(xp, state), weights.widen) + weights.widen_bias, 0)
    return _normalised(xp, state + dense(hidden, weights.narrow)) * weights.gain


def _normalised(xp: ModuleType, x: Array) -> Array:
    return x / xp.sqrt((x * x).sum(-1, keepdims=True) / DIMS + 0.1)
