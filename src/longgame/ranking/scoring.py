"""Compiled passes over a table of scores: one row a request, one column an item."""

import numpy as np
from numba import njit

UNSEEN, SEEN_EARLIER, SEEN_THIS_SESSION = 0, 1, 2
_BLOCK = 128


@njit(cache=True, nogil=True)
def mark_seen(
    item: np.ndarray, starts: np.ndarray, openings: np.ndarray, ends: np.ndarray, n_items: int
) -> np.ndarray:
    marks = np.zeros((len(starts), n_items), np.uint8)
    for request in range(len(starts)):
        for row in range(starts[request], ends[request]):
            if 0 <= item[row] < n_items:
                marks[request, item[row]] = SEEN_EARLIER + (row >= openings[request])
    return marks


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


@njit(cache=True, nogil=True)
def best_shortlisted(
    shortlists: np.ndarray,
    queries: np.ndarray,
    keys: np.ndarray,
    item: np.ndarray,
    starts: np.ndarray,
    openings: np.ndarray,
    ends: np.ndarray,
    shifts: np.ndarray,
    without: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The best items and scores among each request's shortlist and its past, which is shifted."""
    items = np.zeros((len(queries), count), np.int64)
    scores = np.full((len(queries), count), -np.inf)
    last_met = np.full(keys.shape[1], -1, np.int32)
    last_met[without] = len(queries)
    for request in range(len(queries)):
        past = ends[request] - starts[request]
        for place in range(past + shortlists.shape[1]):
            row = ends[request] - 1 - place
            one = item[row] if place < past else shortlists[request, place - past]
            if not 0 <= one < len(last_met) or last_met[one] >= request:
                continue
            last_met[one] = request
            score = shifts[SEEN_EARLIER + (row >= openings[request])] if place < past else 0.0
            if score > -np.inf:
                for dim in range(len(keys)):
                    score += queries[request, dim] * keys[dim, one]
                _insert(items[request], scores[request], one, score)
    return items, scores


@njit(cache=True, nogil=True)
def _insert(items: np.ndarray, scores: np.ndarray, item: int, score: float) -> None:
    place = len(items)
    while place > 0 and scores[place - 1] < score:
        place -= 1
        if place + 1 < len(items):
            items[place + 1], scores[place + 1] = items[place], scores[place]
    if place < len(items):
        items[place], scores[place] = item, score


def best_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Each row's `count` best columns, best first; of equal scores, the leftmost."""
    if count > 128:
        return np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return _best_by_insertion(scores, count)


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
