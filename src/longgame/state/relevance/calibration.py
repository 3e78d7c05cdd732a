"""Choosing the blend's weights, by maximum likelihood on events that its parts have not seen.

Each logged item is set against rivals drawn from the blend as it stands. The logQ correction is
then the present score itself, so only the change in the weights enters the softmax.
"""

import numpy as np
from scipy.special import log_softmax

from longgame.data.timeline import Timeline
from longgame.state.pooled import Requests
from longgame.state.relevance.blend import SIGNALS, Blend, in_blocks
from longgame.state.relevance.neighbours import ItemStatistics
from longgame.state.relevance.personal import NEIGHBOURS
from longgame.state.relevance.trend import Trend, snapshot_of

# The weights where there is nothing to choose them on, and the centre of their prior.
_USUAL = {"sequence": 0.7, "popular lately": 0.2, "popular ever": 0.7} | dict.fromkeys(
    NEIGHBOURS[:4], 0.2
)
USUAL_WEIGHTS = np.array([_USUAL.get(name, 0.0) for name in SIGNALS])
_PRECISION = np.array([1.0 if name == "had before" else 4.0 for name in SIGNALS])
_RIVALS = 31
_ROUNDS = 2


def choose_weights(
    states: np.ndarray,
    vectors: np.ndarray,
    timeline: Timeline,
    rows: np.ndarray,
    trend: Trend,
    statistics: ItemStatistics,
    feedback_scale: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """The weights under which the events in `rows`, which have these `states`, are likeliest."""
    weights = USUAL_WEIGHTS
    if not len(rows):
        return weights
    requests = Requests.before(timeline, rows)
    snapshots = snapshot_of(trend.times, requests.now)
    for _ in range(_ROUNDS):
        blend = Blend.of(weights, trend, statistics, feedback_scale)
        rivals = blend.draws(states, vectors, timeline, requests, _RIVALS, random)
        items = np.column_stack([timeline.item[rows], rivals])
        signals = np.empty((*items.shape, len(SIGNALS)), np.float32)
        for block in in_blocks(len(rows)):
            personal = blend.personal(timeline, requests.select(block))
            entries = personal.entries_of(items[block])
            own = np.zeros((*entries.shape, personal.signals.shape[1]), np.float32)
            own[entries >= 0] = personal.signals[entries[entries >= 0]]
            sequence = vectors[items[block]] @ states[block, :, None]
            trending = trend.signals[snapshots[block, None], items[block]]
            signals[block] = np.concatenate([sequence, trending, own], axis=-1)
        weights = _newton(signals - signals[:, :1], weights)
    return weights


def _newton(signals: np.ndarray, drawn_with: np.ndarray) -> np.ndarray:
    """A conditional logit with a Gaussian prior. Signals are less those of the logged item."""
    flat = signals.reshape(-1, signals.shape[-1])

    def measure(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (flat @ (weights - drawn_with).astype(np.float32)).reshape(signals.shape[:2])
        logs = log_softmax(logits, axis=1)
        prior = _PRECISION @ (weights - USUAL_WEIGHTS) ** 2 / 2
        return prior - logs[:, 0].sum(dtype=np.float64), np.exp(logs)

    weights = drawn_with
    loss, shares = measure(weights)
    for _ in range(15):
        means = (shares[:, None] @ signals)[:, 0].astype(np.float64)
        gradient = means.sum(0) + _PRECISION * (weights - USUAL_WEIGHTS)
        hessian = (flat * shares.reshape(-1, 1)).T @ flat - means.T @ means + np.diag(_PRECISION)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 0.1:
            break
        for size in 0.5 ** np.arange(10):
            trial, trial_shares = measure(weights - size * step)
            if trial < loss:
                weights, loss, shares = weights - size * step, trial, trial_shares
                break
    return weights
