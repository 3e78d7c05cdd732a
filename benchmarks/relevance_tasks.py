"""Next-item tasks on the public logs, and the one protocol by which every model is scored.

A model learns from the rows marked `known`. Each other row is one request, answered from the same
user's earlier events. Its hit is that row's item being among the first 10 of the whole catalogue.
Items that the known rows lack are in no list. Items that the user has had are left out, except
where people buy again.
"""

import gzip
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import longgame as lg
from longgame.data.timeline import Split, Timeline
from longgame.io.times import MICROSECONDS
from longgame.state.pooled import Requests
from longgame.state.relevance import fit_relevance
from longgame.state.relevance.report import measure, seen_items, top_items

DAY = 86_400 * MICROSECONDS
LOGS = {
    "movielens-small": "movielens-small/ratings.csv",
    "movietweetings": "movietweetings/ratings.dat",
    "online-retail": "online-retail",
}


@dataclass(frozen=True)
class Task:
    timeline: Timeline
    known: np.ndarray
    item_ids: list
    repeats: bool

    @property
    def n_items(self):
        return len(self.item_ids)

    @property
    def past(self):
        return self.timeline.select(self.known)


def last_tenth(timeline):
    return timeline.time < np.quantile(timeline.time, 0.9, method="higher")


def all_but_last(timeline):
    return np.append(timeline.user[1:] == timeline.user[:-1], False)


def load(data, name, tuning=False):
    """With `tuning`, the test events are dropped and the same rule is applied to the rest."""
    if name == "amazon-toys":
        timeline, rule = _toys(Path(data) / "amazon-toys/toys.txt.gz"), all_but_last
        ids = list(range(timeline.item.max() + 1))
    else:
        log = lg.read_log(Path(data) / LOGS[name])
        timeline, rule, ids = Timeline.of(log), last_tenth, log.item_ids.to_list()
    if tuning:
        timeline = timeline.select(rule(timeline))
    return Task(timeline, rule(timeline), ids, repeats=name == "online-retail")


def _toys(path):
    """It has no times. Users start at random within a year, and have an item a day."""
    random = np.random.default_rng(0)
    with gzip.open(path, "rt") as file:
        histories = [[int(word) for word in line.split()[1:]] for line in file]
    lengths = [len(history) for history in histories]
    codes = np.unique(np.concatenate(histories), return_inverse=True)[1]
    item = random.permutation(codes.max() + 1)[codes].astype(np.int32)
    user = np.repeat(np.arange(len(histories), dtype=np.int32), lengths)
    time = random.integers(365 * DAY, size=len(histories))[user]
    time += DAY * np.concatenate([np.arange(length) for length in lengths])
    rows = np.arange(len(item), dtype=np.int32)
    return Timeline(user, item, time, rows, np.full(len(item), np.nan, np.float32))


def fitted(task, seed=0, item_features=None, user_features=None, feedback=True, **settings):
    """The defaults, with the last fifth of the known events held out."""
    past, users = task.past, task.timeline.user.max() + 1
    if not feedback:
        past = replace(past, feedback=np.full(len(past), np.nan, np.float32))
    return fit_relevance(
        past,
        Split.of(past.time, 0.2),
        n_items=task.n_items,
        item_features=np.zeros((task.n_items, 0)) if item_features is None else item_features,
        user_features=np.zeros((users, 0)) if user_features is None else user_features,
        context=np.zeros((len(past), 0)),
        halves=np.arange(users) % 2,
        seed=seed,
        **settings,
    )


def scorer(model, timeline):
    def scores(requests):
        none = np.zeros((len(requests.now), 0))
        return model.scores(model.encode(timeline, requests, none, none), timeline, requests)

    return scores


def score(task, scores_of, rows=None, absent=None):
    """Hit rate, NDCG and coverage of a function from requests to the scores of all items."""
    timeline = task.timeline
    rows = np.flatnonzero(~task.known) if rows is None else rows
    if absent is None:
        absent = np.bincount(timeline.item[task.known], minlength=task.n_items) == 0
    requests = Requests.before(timeline, rows)
    # A basket's rows are one request.
    fresh = (np.diff(requests.end, prepend=-1) != 0) | (np.diff(requests.start, prepend=-1) != 0)
    distinct, lists = requests.select(fresh), []
    for first in range(0, fresh.sum(), 128):
        asked = distinct.select(slice(first, first + 128))
        scores = np.array(scores_of(asked), np.float32)
        scores[:, absent] = -np.inf
        if not task.repeats:
            scores[seen_items(timeline, asked, task.n_items)] = -np.inf
        lists.append(top_items(scores))
    lists = np.concatenate(lists)[fresh.cumsum() - 1]
    return measure(lists, timeline.item[rows], timeline.user[rows], int((~absent).sum()))
