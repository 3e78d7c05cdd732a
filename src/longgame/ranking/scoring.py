"""Compiled passes over a table of scores: one row a request, one column an item."""

import numpy as np
from numba import njit

from longgame.state.encoder import StateBatch
from longgame.state.pooled import read_only

UNSEEN, SEEN_EARLIER, SEEN_THIS_SESSION = 0, 1, 2
_BLOCK = 128


def histories(batch: StateBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The first arguments of the compiled passes."""
    start, opening, end, _ = map(read_only, batch.requests)
    return read_only(batch.timeline.item), start, opening, end


@njit(cache=True, nogil=True)
def seen_among(
    item: np.ndarray, starts: np.ndarray, openings: np.ndarray, ends: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """`UNSEEN`, `SEEN_EARLIER` or `SEEN_THIS_SESSION` for each request's row of `items`."""
    marks, by_item = np.zeros(items.shape, np.uint8), np.zeros(items.max() + 2, np.uint8)
    for request in range(len(starts)):
        for row in range(starts[request], ends[request]):
            if 0 <= item[row] < len(by_item) - 1:
                by_item[item[row]] = SEEN_EARLIER + (row >= openings[request])
        for column in range(items.shape[1]):
            marks[request, column] = by_item[items[request, column]]
        for row in range(starts[request], ends[request]):
            if 0 <= item[row] < len(by_item):
                by_item[item[row]] = UNSEEN
    return marks


@njit(cache=True, nogil=True)
def distinct(items: np.ndarray) -> np.ndarray:
    """`items`, with −1 in place of any that stands earlier in its row."""
    result, last_met = items.copy(), np.full(items.max() + 2, -1, np.int32)
    for request in range(len(items)):
        for column, one in enumerate(items[request]):
            if last_met[one] == request:
                result[request, column] = -1
            last_met[one] = request
    return result


@njit(cache=True, nogil=True)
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
    if count > 256:
        return np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return _best_by_insertion(scores, min(count, scores.shape[1]))


@njit(cache=True, nogil=True)
def _best_by_insertion(scores: np.ndarray, count: int) -> np.ndarray:
    """Several times quicker than partitioning, since nearly every score fails one comparison."""
    best = np.empty((len(scores), count), np.int64)
    for request in range(len(scores)):
        row, kept = scores[request], best[request]
        bar = np.float32(-np.inf)
        for start in range(0, len(row), _BLOCK):
            if start >= count and not _any_above(row[start : start + _BLOCK], bar):
                continue
            for column in range(start, min(start + _BLOCK, len(row))):
                if row[column] > bar or column < count:
                    place = min(column, count - 1)
                    while place > 0 and row[kept[place - 1]] < row[column]:
                        kept[place] = kept[place - 1]
                        place -= 1
                    kept[place] = column
                    bar = row[kept[min(column, count - 1)]]
    return best


@njit(cache=True, inline="always")
def _any_above(scores: np.ndarray, bar: np.float32) -> bool:
    """With no early exit, so that it compiles to vector instructions."""
    found = False
    for column in range(len(scores)):
        found |= scores[column] > bar
    return found
