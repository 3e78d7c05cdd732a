"""The simple models that the relevance model must beat. Each maps requests to all items' scores."""

import numpy as np
from scipy import linalg, sparse

from longgame.state.pooled import Requests

_RIDGE_ITEMS = 4000  # the commonest are the ridge's inputs; every item is an output
_RIDGE_REACH = 50


def _histories(timeline, requests, n_items, reach, decay):
    """A sparse row a request, with weights that fall by `decay` for each distinct time since."""
    lengths = np.minimum(requests.end - requests.start, reach)
    rows = np.arange(lengths.sum()) + np.repeat(requests.end - lengths.cumsum(), lengths)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    step = np.cumsum(np.diff(timeline.time, prepend=0) != 0)
    weights = (decay ** (step[requests.end[owners] - 1] - step[rows])).astype(np.float32)
    return sparse.csr_array((weights, (owners, timeline.item[rows])), (len(lengths), n_items))


def recent_shares(task, latest):
    """Each item's share of the `latest` part of the known events."""
    past = task.past
    items = past.item[past.time >= np.quantile(past.time, 1 - latest)]
    return np.bincount(items, minlength=task.n_items) / len(items)


def popularity(task, latest):
    shares = recent_shares(task, latest)
    return lambda requests: np.tile(shares, (len(requests.now), 1))


def buy_again(task):
    """What the user has had most often, and then what is popular."""
    shares = recent_shares(task, 0.1)
    return lambda asked: _histories(task.timeline, asked, task.n_items, 10**4, 1.0) + shares


def ridge(task):
    """From the recent items, with weights falling by 0.9, to the next.

    It gives a function of the penalty and of the weight of recent popularity.
    """
    past, n_items = task.past, task.n_items
    inputs = np.argsort(-np.bincount(past.item, minlength=n_items))[:_RIDGE_ITEMS]
    rows = np.arange(len(past))
    requests = Requests.before(past, rows)
    # A basket's events have the same inputs, so they make one weighted row.
    _, first, basket, size = np.unique(
        requests.end, return_index=True, return_inverse=True, return_counts=True
    )
    recent = _histories(past, requests.select(first), n_items, _RIDGE_REACH, 0.9)[:, inputs]
    following = sparse.csr_array(
        (np.ones(len(rows), "f4"), (basket, past.item)), (len(size), n_items)
    )
    gram = (recent.T @ (recent * size[:, None].astype("f4"))).toarray()
    moments, shares = (recent.T @ following).tocsr(), recent_shares(task, 0.02)

    def with_penalty(penalty):
        inverse = linalg.inv(gram + penalty * np.eye(len(gram), dtype="f4"), assume_a="pos")
        weights = np.ascontiguousarray((moments.T @ np.ascontiguousarray(inverse)).T)

        def with_popularity(popular):
            def scores(asked):
                recent = _histories(task.timeline, asked, n_items, _RIDGE_REACH, 0.9)
                return recent[:, inputs] @ weights + (popular + 1e-3) * shares

            return scores

        return with_popularity

    return with_penalty
