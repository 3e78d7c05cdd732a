"""Item vectors from who had which items, and when, and how they liked them.

An item is described by the stretches of history that hold it. A truncated SVD of that table gives
the vectors.
"""

import numpy as np
from scipy import sparse

from longgame.data.timeline import Timeline

_STRETCH = 40  # events: a long history is many topics, and its neighbours in time say most
_FEEDBACK_WEIGHT = 1.0
_SHRINK = 5.0  # an item with this many events gets half of the full length
_POWER_STEPS = 4
_MOST_EVENTS = 4_000_000


def item_embeddings(timeline: Timeline, n_items: int, dims: int) -> np.ndarray:
    """Vectors of length under 1; zero for items with no events."""
    table = _table(timeline, n_items)
    dims = min(dims, n_items)
    basis = _leading_directions(_thinned(table), dims)
    vectors = table.T @ (table @ basis)
    # The square root of each direction's strength weighs broad tastes above narrow ones.
    vectors /= np.maximum(np.linalg.norm(vectors, axis=0), 1e-9) ** 0.5
    return _shrunk(vectors, timeline)


def _table(timeline: Timeline, n_items: int) -> sparse.csr_array:
    """Stretches by items, scaled on both sides so that big users and hits do not dominate."""
    opens = np.flatnonzero(np.diff(timeline.user, prepend=-1))
    lengths = np.diff(opens, append=len(timeline))
    counts = -(-lengths // _STRETCH)
    owner = np.repeat(np.arange(len(opens)), counts)
    within = np.arange(len(owner)) - np.repeat(counts.cumsum() - counts, counts)
    starts = opens[owner] + within * lengths[owner] // counts[owner]
    ones = np.ones(len(timeline), np.float32)
    parts = [
        sparse.csr_array(
            (ones, timeline.item, np.append(starts, len(ones))), (len(starts), n_items)
        )
    ]

    known = timeline.feedback[np.isfinite(timeline.feedback)]
    if len(known) and (spread := known.std()) > 0:
        liking = np.nan_to_num((timeline.feedback - known.mean()) / spread).clip(-3, 3)
        totals = np.bincount(timeline.item, liking, n_items)
        means = totals / (np.bincount(timeline.item, minlength=n_items) + _SHRINK)
        liking = _FEEDBACK_WEIGHT * (liking - means.astype(np.float32)[timeline.item])
        bounds = np.append(opens, len(ones))
        parts.append(sparse.csr_array((liking, timeline.item, bounds), (len(opens), n_items)))

    table = sparse.vstack(parts, format="csr")
    sizes = np.diff(table.indptr)
    table.data *= np.repeat((sizes + 2.0).astype(np.float32) ** -0.5, sizes)
    rarity = (np.bincount(timeline.item, minlength=n_items) + 2 * _SHRINK) ** -0.5
    table.data *= rarity.astype(np.float32)[table.indices]
    return table


def _thinned(table: sparse.csr_array) -> sparse.csr_array:
    return table[:: -(-table.nnz // _MOST_EVENTS)] if table.nnz > _MOST_EVENTS else table


def _leading_directions(table: sparse.csr_array, dims: int) -> np.ndarray:
    """Randomised SVD (Halko et al. 2011). Unlike ARPACK it takes any shape and rank."""
    width = min(2 * dims, table.shape[1])
    basis = np.random.default_rng(0).standard_normal((table.shape[1], width), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(table.T @ (table @ basis))[0]
    image = table @ basis
    return basis @ np.linalg.eigh(image.T @ image)[1][:, ::-1][:, :dims]


def _shrunk(vectors: np.ndarray, timeline: Timeline) -> np.ndarray:
    counts = np.bincount(timeline.item, minlength=len(vectors))[:, None]
    lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    return (vectors / lengths * counts / (counts + _SHRINK)).astype(np.float32)
