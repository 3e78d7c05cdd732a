"""The model beside three simple ones, on events that none of them has seen."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import stdtrit

from longgame.data.timeline import Timeline
from longgame.state.pooled import Requests
from longgame.state.relevance.blend import in_blocks
from longgame.state.relevance.examples import Source
from longgame.state.relevance.model import Encoded, Relevance, known
from longgame.state.relevance.personal import PERSONAL

K = 10
_REPEAT_SHARE = 0.02  # below it, repeats are slips such as a changed rating
_EVENTS = 300, 10_000  # the fewest and the most that are ranked
_CELLS, _CELLS_AT_ONCE = 100_000_000, 1_000_000
_LONGEST_HISTORY = 10_000  # events in which seen items are looked for
_HAD, _TIMES, _LATELY, _NEAR = map(
    PERSONAL.index, ("had before", "times had", "had lately", "near the latest")
)


def compare(
    model: Relevance, source: Source, test: int, random: np.random.Generator
) -> dict[str, Any]:
    """Each test event is one request, answered from the user's earlier events.

    Where users do not have items again, seen items are left out of every list but buy-again's.
    An item with neither features nor earlier events is in no list, and its events are misses.
    """
    timeline, n_items = source.timeline, source.n_items
    rows = np.flatnonzero(timeline.time >= test)
    if len(rows) > (most := int(np.clip(_CELLS // n_items, *_EVENTS))):
        rows = np.sort(random.choice(rows, most, replace=False))
    earlier = np.flatnonzero((timeline.time < test) & (known(timeline.item, n_items) >= 0))
    counts = np.bincount(timeline.item[earlier], minlength=n_items)
    absent = np.flatnonzero((counts == 0) & ~source.item_features[:-1].any(1))
    repeats = repeat_share(timeline.select(earlier[:2_000_000])) >= _REPEAT_SHARE
    times = timeline.time[earlier]
    latest = earlier[times >= np.quantile(times, 0.9)] if len(times) else earlier
    tie_break = (counts + random.random(n_items)) / (counts.max() + 1)
    popular = np.bincount(timeline.item[latest], minlength=n_items) + tie_break
    popular = (popular / (popular.max() + 1)).astype(np.float32)

    requests = Requests.before(timeline, rows)
    features = source.user_features[timeline.user[rows]]
    encoded = model.encode(timeline, requests, features, source.context[rows])
    lists: dict[str, list[np.ndarray]] = {}
    for block in in_blocks(len(rows), int(np.clip(_CELLS_AT_ONCE // n_items, 8, 128))):
        asked = requests.select(block)
        seen = seen_items(timeline, asked, n_items) if not repeats else None
        for name, scores in _scores(model, encoded.select(block), timeline, asked, popular):
            scores[:, absent] = -np.inf
            if seen is not None and name != "buy again":
                scores[seen] = -np.inf
            lists.setdefault(name, []).append(top_items(scores))
    logged, users = timeline.item[rows], timeline.user[rows]
    return {
        "k": K,
        "events": len(rows),
        "users": len(np.unique(users)),
        "seen_left_out": not repeats,
        "models": {
            name: measure(np.concatenate(parts), logged, users, n_items - len(absent))
            for name, parts in lists.items()
        },
    }


def _scores(
    model: Relevance, encoded: Encoded, timeline: Timeline, requests: Requests, popular: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Popularity, in the last tenth of the earlier events, breaks the simple models' ties."""
    yield "model", model.scores(encoded, timeline, requests)
    yield "popularity", np.tile(popular, (len(requests.now), 1))
    personal = model.ranking.personal(timeline, requests)
    listed = personal.items < len(popular)
    cells, signals = (personal.owners[listed], personal.items[listed]), personal.signals.T
    again = signals[_HAD] + signals[_TIMES] + 0.01 * signals[_LATELY]
    for name, boosts in (("buy again", again), ("item to item", signals[_NEAR])):
        scores = np.tile(1e-3 * popular, (len(requests.now), 1))
        scores[cells] += boosts[listed]
        yield name, scores


def repeat_share(timeline: Timeline) -> float:
    """The share of events whose user had the same item at an earlier time."""
    pairs = timeline.user.astype(np.int64) << 32 | timeline.item
    _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
    return float((timeline.time > timeline.time[first][pair]).sum() / max(len(timeline), 1))


def seen_items(timeline: Timeline, requests: Requests, n_items: int) -> tuple[np.ndarray, ...]:
    """The cells, in a table of requests by items, of the items that each user has had."""
    lengths = np.minimum(requests.end - requests.start, _LONGEST_HISTORY)
    rows = np.arange(lengths.sum()) + np.repeat(requests.end - lengths.cumsum(), lengths)
    owners, items = np.repeat(np.arange(len(lengths)), lengths), known(timeline.item[rows], n_items)
    return owners[items >= 0], items[items >= 0]


def top_items(scores: np.ndarray) -> np.ndarray:
    """Each row's best K items in order, and -2 where too few have a finite score."""
    # The lowest of K groups' maxima is a floor for the best K, which spares sorting the rest.
    groups = np.unique(np.linspace(0, scores.shape[1], 8 * K, endpoint=False).astype(np.int64))
    floor = np.sort(np.maximum.reduceat(scores, groups, axis=1), axis=1)[:, -K:][:, :1]
    cells = np.flatnonzero(scores >= np.maximum(floor, np.finfo(np.float32).min))
    owners, items = np.divmod(cells, scores.shape[1])
    items = items[np.lexsort((-scores.ravel()[cells], owners))]
    places = np.arange(len(owners)) - np.searchsorted(owners, owners)
    top = np.full((len(scores), K), -2)
    top[owners[places < K], places[places < K]] = items[places < K]
    return top


def measure(lists: np.ndarray, logged: np.ndarray, users: np.ndarray, catalogue: int) -> dict:
    """Hit rate and NDCG, each with its interval, and the share of the catalogue that is listed."""
    hits = lists == logged[:, None]
    return {
        "hit_rate": _interval(hits.sum(1), users),
        "ndcg": _interval(hits @ (1 / np.log2(np.arange(K) + 2)), users),
        "coverage": len(np.unique(lists[lists >= 0])) / max(catalogue, 1),
    }


def _interval(values: np.ndarray, users: np.ndarray) -> dict[str, float]:
    """The mean and its 95% interval, with users as the independent units."""
    mean = float(values.mean())
    sums = np.bincount(np.unique(users, return_inverse=True)[1], values - mean)
    if len(sums) < 2:
        return {"mean": mean, "low": 0.0, "high": 1.0}
    error = np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / len(values)
    margin = float(stdtrit(len(sums) - 1, 0.975) * error)
    return {"mean": mean, "low": max(mean - margin, 0.0), "high": min(mean + margin, 1.0)}
