"""Requests and their latest events, laid out as the rectangles that the networks read.

A chunk is a stretch of timeline rows with some requests whose windows lie inside it. Neighbouring
requests share their rows, and short histories sit side by side, so little is padding. A request
reads only its own window, so its state does not depend on the chunk that it falls in.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit

from longgame.data.timeline import Timeline
from longgame.io.times import MICROSECONDS
from longgame.state.pooled import Requests

WINDOW = 48  # events that a request reads
CHUNK_REQUESTS = 32
CHUNK_ROWS = WINDOW + CHUNK_REQUESTS
FACTS = 6
_MINUTE = 60.0 * MICROSECONDS
_ROWS_AT_ONCE = 4096  # keeps the intermediate arrays in the processor's cache


class Chunks(NamedTuple):
    first: np.ndarray  # (chunks,) timeline rows
    members: np.ndarray  # (chunks, requests) places among the requests; -1 pads
    rows: int

    def select(self, which: np.ndarray | slice) -> "Chunks":
        return Chunks(self.first[which], self.members[which], self.rows)


class Windows(NamedTuple):
    """What a network reads, apart from the items' vectors."""

    liking: np.ndarray  # (chunks, rows, 1) standardised feedback
    ago: np.ndarray  # (chunks, requests, rows) distinct times since; -1 outside the window
    age: np.ndarray  # (chunks, requests, rows) minutes before the window's latest event
    side: np.ndarray  # (chunks, requests, size) counts and gaps, user features, context


def padded_size(size: int) -> int:
    """Few sizes, so that different logs share compiled programs."""
    return max(32, 1 << (size - 1).bit_length())


def liking_of(feedback: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Standardised feedback, and 0 where there is none."""
    standard = ((feedback - scale[0]) / scale[1]).astype(np.float32)
    return np.where(np.isnan(standard), np.float32(0), standard.clip(-4, 4))


def packed(requests: Requests, rows: int = CHUNK_ROWS) -> Chunks:
    """Chunks that neighbouring requests share."""
    low = np.maximum(requests.start, requests.end - WINDOW).astype(np.int64)
    end = requests.end.astype(np.int64)
    order = np.lexsort((end, low))
    chunk, place = _pack(low[order], end[order], rows)
    members = np.full((chunk[-1] + 1 if len(chunk) else 0, CHUNK_REQUESTS), -1)
    members[chunk, place] = order
    return Chunks(low[members[:, 0]], members, rows)


def blocks(requests: Requests) -> Iterator[Chunks]:
    """Every request once, a few chunks at a time. Unrelated requests get a chunk each."""
    count = len(requests.end)
    chunks = packed(requests) if count > CHUNK_REQUESTS else None
    if chunks is None or 4 * len(chunks.first) > count:
        low = np.maximum(requests.start, requests.end - WINDOW).astype(np.int64)
        longest = int((requests.end - low).max(initial=1))
        chunks = Chunks(low, np.arange(count)[:, None], longest)
    size = _ROWS_AT_ONCE // (chunks.rows + chunks.members.shape[1])
    for first in range(0, len(chunks.first), size):
        yield chunks.select(slice(first, first + size))


@njit(cache=True)
def _pack(low: np.ndarray, end: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    chunks, places = np.empty(len(low), np.int64), np.empty(len(low), np.int64)
    chunk, place, first = -1, CHUNK_REQUESTS, 0
    for index in range(len(low)):
        if place == CHUNK_REQUESTS or end[index] - first > rows:
            chunk, place, first = chunk + 1, 0, low[index]
        chunks[index], places[index] = chunk, place
        place += 1
    return chunks, places


def read_windows(
    timeline: Timeline,
    requests: Requests,
    side: np.ndarray,
    chunks: Chunks,
    feedback_scale: np.ndarray,
) -> tuple[np.ndarray, Windows]:
    """The item in each of the chunks' rows (-1 where no request reads it), and their windows.

    `side` has the user features and context of each of `chunks.members`.
    """
    if not len(timeline):
        zero = np.zeros(1, np.int64)
        timeline = Timeline(zero, zero, zero, zero, np.zeros(1, np.float32))
    start, opening, end, now = (column[chunks.members] for column in requests)
    rows = chunks.first[:, None] + np.arange(chunks.rows)
    held = np.minimum(rows, len(timeline) - 1)
    time = timeline.time[held]
    step = np.zeros(time.shape, np.float32)
    np.cumsum(time[:, 1:] != time[:, :-1], axis=1, out=step[:, 1:])
    last = (end - 1 - chunks.first[:, None]).clip(0, chunks.rows - 1)
    chunk = np.arange(len(last))[:, None]

    low = np.where(chunks.members < 0, end, np.maximum(start, end - WINDOW))
    inside = (rows[:, None] >= low[..., None]) & (rows[:, None] < end[..., None])
    ago = np.where(inside, step[chunk, last][..., None] - step[:, None], np.float32(-1))
    latest = time[chunk, last]
    age = (latest[..., None] - time[:, None]).astype(np.float32) * inside / np.float32(_MINUTE)

    whole = np.zeros((*last.shape, padded_size(FACTS + side.shape[-1])), np.float32)
    whole[..., 0], whole[..., 1], whole[..., 2] = 1, end > start, end > opening
    whole[..., 3], whole[..., 4] = np.log1p(end - start) / 4, np.log1p(end - opening) / 3
    whole[..., 5] = np.log1p(np.maximum(now - latest, 0) * (end > start) / _MINUTE) / 8
    whole[..., FACTS : FACTS + side.shape[-1]] = side
    liking = liking_of(timeline.feedback[held], feedback_scale)[..., None]
    return np.where(inside.any(1), timeline.item[held], -1), Windows(liking, ago, age, whole)
