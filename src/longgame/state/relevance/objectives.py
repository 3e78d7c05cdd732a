"""What the networks are trained to predict: the next item, and an event's feedback."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from longgame.state.relevance.examples import Reading, Source
from longgame.state.relevance.feedback import HEAD_DIMS, HeadWeights, head_logits, head_vectors
from longgame.state.relevance.sequence import DIMS, SequenceWeights, item_vectors, states
from longgame.state.relevance.training import Batch, Objective
from longgame.state.relevance.windows import Windows, liking_of

_NEGATIVES = 256
_DROPOUT = 0.3
_NOISE = 1 << 20
_LATER_EVENTS, _LATER_WEIGHT = 8, 4.0
_LATER_FADING = 0.8 ** np.arange(_LATER_EVENTS, dtype=np.float32)


class NextItemInputs(NamedTuple):
    features: np.ndarray  # of the past items, then the logged ones, then the negatives
    windows: Windows
    items: np.ndarray
    negatives: np.ndarray
    offsets: np.ndarray  # of the logged items, then the negatives: log prior − log Q
    real: np.ndarray
    kept_inputs: np.ndarray  # dropout
    kept_states: np.ndarray


def next_item_loss(weights: SequenceWeights, rows: jax.Array, inputs: NextItemInputs) -> jax.Array:
    """Sampled softmax with the logQ correction (Bengio and Senécal 2008)."""
    vectors, count = item_vectors(weights, rows, inputs.features), len(inputs.items)
    past, logged, negatives = jax.lax.split(
        vectors, [inputs.windows.liking.size, count, _NEGATIVES]
    )
    past = past.reshape(inputs.kept_inputs.shape) * inputs.kept_inputs
    state = states(jnp, weights, past, inputs.windows).reshape(count, DIMS) * inputs.kept_states
    own = (state * logged).sum(-1) + inputs.offsets[:count]
    others = state @ negatives.T + inputs.offsets[count:] - own[:, None]
    odds = jnp.exp(jnp.minimum(others, 40)) * (inputs.items[:, None] != inputs.negatives)
    return jnp.log1p(odds.sum(-1)) @ inputs.real


@dataclass(frozen=True, eq=False)
class NextItem:
    """The network learns what to add to the logarithm of each item's popularity."""

    objective: ClassVar = Objective(
        next_item_loss,
        rate=3e-3,
        decay=0.01,
        table_rate=0.05,
        table_decay=0.1,
        tolerance=0.015,
        patience=2,
    )
    dims: ClassVar = DIMS
    start_sd: ClassVar = 0.01

    source: Source
    slots: np.ndarray
    counts: np.ndarray  # by item, in the events trained on

    @cached_property
    def _proposal(self) -> tuple[np.ndarray, np.ndarray]:
        """The cumulative chances of being a negative, and each item's offset."""
        chances = self.counts**0.75
        offsets = np.log(self.counts + 0.5) - np.log(np.maximum(chances, 1))
        return chances.cumsum() / chances.sum(), offsets.astype(np.float32)

    @cached_property
    def _kept(self) -> np.ndarray:
        """Dropout masks are cut from this, which is far cheaper than drawing each."""
        kept = np.random.default_rng(0).random(_NOISE) >= _DROPOUT
        return (kept / (1 - _DROPOUT)).astype(np.float32)

    def batch(self, reading: Reading, random: np.random.Generator, training: bool) -> Batch:
        cumulative, offsets = self._proposal
        items = self.source.timeline.item[reading.rows.ravel()].astype(np.int32)
        spread = (np.arange(_NEGATIVES) + random.random(_NEGATIVES)) / _NEGATIVES
        negatives = np.searchsorted(cumulative[:-1], spread, side="right").astype(np.int32)
        codes = np.concatenate([reading.past.ravel(), items, negatives])

        def kept(*shape: int) -> np.ndarray:
            size = int(np.prod(shape))
            if not training:
                return np.ones(shape, np.float32)
            return self._kept[16 * random.integers((_NOISE - size) // 16) :][:size].reshape(shape)

        inputs = NextItemInputs(
            self.source.item_features.take(codes, 0),
            reading.windows,
            items,
            negatives,
            offsets[codes[reading.past.size :]],
            reading.real.ravel().astype(np.float32),
            kept(*reading.past.shape, DIMS),
            kept(len(items), DIMS),
        )
        return Batch(self.slots[codes], inputs, int(reading.real.sum()))


class FeedbackInputs(NamedTuple):
    features: np.ndarray  # of the past items, then the logged ones
    windows: Windows
    shares: np.ndarray  # (chunks, requests, 2) own and later feedback, from lowest to highest
    real: np.ndarray  # their weights in the loss


def feedback_loss(weights: HeadWeights, rows: jax.Array, inputs: FeedbackInputs) -> jax.Array:
    """Cross-entropy, whose minimum is the mean for clicks, ratings and amounts alike."""
    vectors = head_vectors(jnp, weights, rows, inputs.features)
    past, logged = jnp.split(vectors, [inputs.windows.liking.size])
    past = past.reshape(len(inputs.real), -1, HEAD_DIMS)
    logged = logged.reshape(*inputs.real.shape[:2], 1, HEAD_DIMS)
    logits = head_logits(jnp, weights, past, inputs.windows, logged)[:, :, 0]
    return (optax.sigmoid_binary_cross_entropy(logits, inputs.shares) * inputs.real).sum()


@dataclass(frozen=True, eq=False)
class Feedback:
    """An event's own feedback, and the fading mean of the feedback of the events after it."""

    objective: ClassVar = Objective(
        feedback_loss,
        rate=0.01,
        decay=0.05,
        table_rate=0.01,
        table_decay=0.1,
        tolerance=0.002,
        patience=3,
    )
    dims: ClassVar = HEAD_DIMS
    start_sd: ClassVar = 0.002

    source: Source
    slots: np.ndarray
    bounds: np.ndarray
    period: np.ndarray  # by row; an event's later feedback is read within its own period

    def batch(self, reading: Reading, random: np.random.Generator, training: bool) -> Batch:
        timeline, (low, high) = self.source.timeline, self.bounds
        codes = np.concatenate([reading.past.ravel(), timeline.item[reading.rows.ravel()]])
        own = reading.rows[..., None]
        rows = np.minimum(own + np.arange(1 + _LATER_EVENTS), len(timeline) - 1)
        feedback = timeline.feedback[rows]
        counts = (timeline.user[rows] == timeline.user[own]) & np.isfinite(feedback)
        counts &= (timeline.time[rows] > timeline.time[own]) & (
            self.period[rows] == self.period[own]
        )
        fading = counts[..., 1:] * _LATER_FADING
        liking, mass = liking_of(feedback, self.source.feedback_scale), fading.sum(-1)
        later = (fading * liking[..., 1:]).sum(-1) / np.maximum(mass, 1e-6)
        weights = np.stack([np.ones_like(mass), _LATER_WEIGHT * mass / _LATER_FADING.sum()], -1)
        inputs = FeedbackInputs(
            self.source.item_features.take(codes, 0),
            reading.windows,
            ((np.stack([liking[..., 0], later], -1) - low) / (high - low)).clip(0, 1),
            weights * reading.real[..., None],
        )
        return Batch(self.slots[codes], inputs, int(reading.real.sum()))
