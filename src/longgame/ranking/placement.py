"""Filling a list place by place under the rules, and each item's probability of its place."""

from typing import NamedTuple

import numpy as np
from numba import njit

from longgame.ranking.candidates import BARRED, SEEN, Candidates
from longgame.ranking.rules import Rules


class Placed(NamedTuple):
    """Columns of the candidates, one row a request, and −1 where nothing was left."""

    columns: np.ndarray
    probability: np.ndarray


def place(
    candidates: Candidates,
    score: np.ndarray,
    rules: Rules,
    k: int,
    *,
    temperature: float = 0.0,
    uniforms: np.ndarray | None = None,
    given: np.ndarray | None = None,
) -> Placed:
    """Sorted by `score`, or at a temperature sampled by `uniforms`; ties go to the earlier column.

    With `given` columns, it gives the probabilities of that list.
    """
    items, tier = candidates.items, candidates.tier
    k = min(k, items.shape[1])
    if (
        not (temperature or rules.pin or rules.limits or rules.max_shift is not None)
        and given is None
    ):
        columns = np.lexsort((-score, tier))[:, :k]
        is_filled = np.take_along_axis(tier, columns, 1) < BARRED
        return Placed(np.where(is_filled, columns, -1), 1.0 * is_filled)

    pins = np.full((len(items), max(k, max(rules.pin, default=0) + 1)), -1)
    for at, item in rules.pin.items():
        is_it = (items == item) & (tier < BARRED)
        pins[:, at] = np.where(is_it.any(axis=1), is_it.argmax(axis=1), -1)
    bounds, tags, most = np.zeros(2, np.int64), np.empty(0, np.int64), np.empty(0, np.int64)
    if rules.limits:
        bounds, tags = rules.limits.tags.indptr.astype("i8"), rules.limits.tags.indices.astype("i8")
        most = rules.limits.most.astype("i8")
    rows = np.clip(items, 0, len(bounds) - 2).astype("i8")
    order = np.lexsort((-candidates.relevance, np.maximum(tier, SEEN - 1)))
    placed = Placed(np.full((len(items), k), -1), np.zeros((len(items), k)))
    _fill(
        np.ascontiguousarray(score, "f8"),
        np.ascontiguousarray(tier, "i8"),
        np.ascontiguousarray(order),
        pins,
        (bounds[rows], bounds[rows + 1], tags, most),
        -1 if rules.max_shift is None else rules.max_shift,
        float(temperature),
        np.zeros((len(items), k)) if uniforms is None else np.array(uniforms[:, :k], "f8"),
        np.full((len(items), k), -1) if given is None else np.array(given, "i8"),
        *placed,
    )
    return placed


@njit(cache=True, nogil=True)
def _fill(
    score: np.ndarray,
    tier: np.ndarray,
    order: np.ndarray,
    pins: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    max_shift: int,
    temperature: float,
    uniforms: np.ndarray,
    given: np.ndarray,
    columns: np.ndarray,
    probability: np.ndarray,
) -> None:
    firsts, stops, tags, most = limits
    for row in range(len(score)):
        first, stop, room = firsts[row], stops[row], most.copy()
        is_open = tier[row] < BARRED
        pinned = pins[row][pins[row] >= 0]
        for column in pinned:
            is_open[column] = False
            room[tags[first[column] : stop[column]]] -= 1
        # The places that no pin takes, going on past the end of the list.
        free = np.append(np.flatnonzero(pins[row] < 0), pins.shape[1] + np.arange(len(is_open) + 1))
        queue = order[row][is_open[order[row]]]
        if max_shift >= 0:  # the limits are settled on the relevance order, which shifts start from
            for column in queue:
                is_open[column] = _has_room(room, tags, first[column], stop[column])
                room[tags[first[column] : stop[column]]] -= is_open[column]
            queue, room = queue[is_open[queue]], np.full(len(most), len(is_open))

        filled = 0
        for at in range(columns.shape[1]):
            if pins[row, at] >= 0:
                columns[row, at], probability[row, at], pinned = pins[row, at], 1.0, pinned[1:]
                continue
            eligible, count = np.empty(len(queue), np.int64), 0
            for rank, column in enumerate(queue):
                if not (is_open[column] and _has_room(room, tags, first[column], stop[column])):
                    continue
                if max_shift >= 0 and free[rank] > at + max_shift:
                    break
                eligible[count], count = column, count + 1
                # Choosing a later item delays this one by a place, which it may not have to spare.
                if max_shift >= 0 and free[filled + count] > free[rank] + max_shift:
                    break
            if not count:  # a list that ends early still holds its pinned items
                columns[row, at : at + len(pinned)] = pinned
                probability[row, at : at + len(pinned)] = 1.0
                break
            column, probability[row, at] = _choose(
                eligible[:count],
                score[row],
                tier[row],
                temperature,
                uniforms[row, at],
                given[row, at],
            )
            columns[row, at], is_open[column], filled = column, False, filled + 1
            room[tags[first[column] : stop[column]]] -= 1


@njit(cache=True, inline="always")
def _has_room(room: np.ndarray, tags: np.ndarray, first: int, stop: int) -> bool:
    fits = True
    for index in range(first, stop):
        fits &= room[tags[index]] > 0
    return fits


@njit(cache=True)
def _choose(
    eligible: np.ndarray,
    score: np.ndarray,
    tier: np.ndarray,
    temperature: float,
    uniform: float,
    given: int,
) -> tuple[int, float]:
    eligible = eligible[tier[eligible] == tier[eligible].min()]
    scores = score[eligible]
    best = eligible[scores == scores.max()].min()
    if temperature == 0:
        return (best, 1.0) if given < 0 else (given, 1.0 * (given == best))
    weights = np.exp((scores - scores.max()) / temperature)
    total = weights.cumsum()
    if given >= 0:
        return given, weights[eligible == given].sum() / total[-1]
    drawn = min(np.searchsorted(total, uniform * total[-1], "right"), len(total) - 1)
    return eligible[drawn], weights[drawn] / total[-1]
