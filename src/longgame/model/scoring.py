"""Compiled passes over a table of scores: one row a request, one column an item."""

import numpy as np
from numba import njit

UNSEEN, SEEN_EARLIER, SEEN_THIS_SESSION = 0, 1, 2


@njit(cache=True)
def mark_seen(
    item: np.ndarray, starts: np.ndarray, openings: np.ndarray, ends: np.ndarray, n_items: int
) -> np.ndarray:
    marks = np.zeros((len(starts), n_items), np.uint8)
    for request in range(len(starts)):
        for row in range(starts[request], ends[request]):
            if 0 <= item[row] < n_items:
                marks[request, item[row]] = SEEN_EARLIER + (row >= openings[request])
    return marks


@njit(cache=True)
def shift_seen(
    scores: np.ndarray,
    item: np.ndarray,
    starts: np.ndarray,
    openings: np.ndarray,
    ends: np.ndarray,
    shifts: np.ndarray,
) -> None:
    """Add `shifts[SEEN_…]` once to the score of each item in each request's past."""
    last_shifted = np.full(scores.shape[1], -1, np.int32)
    for request in range(len(starts)):
        for row in range(ends[request] - 1, starts[request] - 1, -1):
            if 0 <= item[row] < scores.shape[1] and last_shifted[item[row]] != request:
                last_shifted[item[row]] = request
                scores[request, item[row]] += shifts[SEEN_EARLIER + (row >= openings[request])]


def best_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Each row's `count` best columns, best first; of equal scores, the leftmost."""
    if count > 128:
        return np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return _best_by_insertion(scores, count)


@njit(cache=True)
def _best_by_insertion(scores: np.ndarray, count: int) -> np.ndarray:
    """Several times quicker than partitioning, since nearly every score fails one comparison."""
    best = np.empty((len(scores), count), np.int64)
    for request in range(len(scores)):
        row, kept = scores[request], best[request]
        bar = np.float32(-np.inf)
        for column in range(len(row)):
            if row[column] > bar or column < count:
                place = min(column, count - 1)
                while place > 0 and row[kept[place - 1]] < row[column]:
                    kept[place] = kept[place - 1]
                    place -= 1
                kept[place] = column
                bar = row[kept[min(column, count - 1)]]
    return best
