"""Exploring among simulated users, when the log never showed the best items.

Users act in calendar order and the posterior learns once a day, as a service's would. The store
is left out, which changes no decision and makes a run several times cheaper.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from longgame.data.timeline import Timeline
from longgame.live.activity import Activity, LiveEvents
from longgame.live.catalogue import LiveCatalogue
from longgame.live.draws import NO_DRAW, held_draw
from longgame.live.evidence import Account, revise
from longgame.live.lists import Explorer, frozen_lists
from longgame.live.returns import Maturity
from longgame.live.settings import LiveSettings
from longgame.live.value_posterior import Head
from longgame.model.fitted import Fitted
from longgame.state.feature_context import StateBatch
from longgame.state.pooled import Requests, first_at_least
from longgame.worlds.engagement import DAY, Users, World
from longgame.worlds.rollout import START, Recommender, Record, click_chaser, item_ids

Method = Literal["frozen", "held draw", "draw per request", "epsilon-greedy"]


def unlogged_items(world: World, *, best_too: bool = True) -> np.ndarray:
    """Some ordinary items, so that the unknown is not all good, and perhaps as many of the best.

    The best are the most appealing of those that do no harm.
    """
    items, count = world.items(), world.n_items // 5
    best = np.argsort(np.where(items.bait, np.inf, -items.appeal))[:count]
    rest = np.setdiff1d(np.arange(world.n_items), best)
    ordinary = np.random.default_rng(world.seed).choice(rest, count, replace=False)
    return np.append(best, ordinary) if best_too else ordinary


def never_showing(hidden: np.ndarray) -> Recommender:
    """The usual logging policy, with some items taken out."""

    def recommender(record: Record, users: np.ndarray) -> np.ndarray:
        chance = click_chaser(record, users)
        chance[:, hidden] = 0
        return chance / chance.sum(axis=1, keepdims=True)

    return recommender


def run_live(
    fitted: Fitted, world: World, method: Method, settings: LiveSettings, n_users: int
) -> Record:
    """All of the world's items are on offer. For ε-greedy, `settings.exploration` is ε."""
    shelf, ids = LiveCatalogue(fitted), item_ids(world).to_list()
    shelf.change([(id, False, None) for id in ids])
    to_shelf = shelf.meet(ids)
    to_world = np.argsort(to_shelf)
    world_random, random = np.random.default_rng([settings.seed, world.seed, 1]).spawn(2)
    record = Record(Users(world, n_users, world_random))
    explorer = None if method == "frozen" else Explorer(Head(shelf))
    maturity = Maturity.of(shelf, None)
    account = _account(shelf, maturity, record, to_shelf, 0)

    today = 0
    for day, users in waves(record.users):
        if explorer is not None and day > today:
            old, account, today = account, _account(shelf, maturity, record, to_shelf, day), day
            revise(explorer.head, old, account)
            explorer.refresh()
        situations = _situations(shelf.fitted, record, users, to_shelf)
        if explorer is None:
            items = np.array(frozen_lists(shelf, situations, 1, None))[:, 0]
        else:
            draws = _draws(method, settings, record, users)
            items = explorer.lists(situations, 1, draws, None)[:, 0]
        if method == "epsilon-greedy":
            items = _dithered(items, shelf, settings.exploration, random)
        record.play(users, to_world[items], np.ones(len(users)))
    return record


def waves(users: Users) -> Iterator[tuple[int, np.ndarray]]:
    """The day, and those who want an item. A day's last few go on among the next day's."""
    last = math.ceil(users.world.days) - 1
    for day in range(last + 1):
        stragglers = len(users.clock) // 40 if day < last else 0
        while (
            len(waiting := users.active[users.clock[users.active] < (day + 1) * DAY]) > stragglers
        ):
            yield day, waiting


def _draws(method: Method, settings: LiveSettings, record: Record, users: np.ndarray) -> np.ndarray:
    if method == "epsilon-greedy":
        return np.full(len(users), NO_DRAW)
    held = record.users.session[users] // settings.hold_sessions
    episodes = held if method == "held draw" else record.count[users]
    pairs = zip(users.tolist(), episodes.tolist(), strict=True)
    return np.array([held_draw(settings.seed, str(u), e, settings.exploration) for u, e in pairs])


def _dithered(
    items: np.ndarray, shelf: LiveCatalogue, epsilon: float, random: np.random.Generator
) -> np.ndarray:
    """Like the draws, it is spared the items that the log already knows well."""
    pool = np.flatnonzero(shelf.is_unfamiliar if shelf.is_unfamiliar.any() else shelf.offered)
    return np.where(random.random(len(items)) < epsilon, random.choice(pool, len(items)), items)


def _past(record: Record, users: np.ndarray, to_shelf: np.ndarray) -> tuple[Timeline, np.ndarray]:
    """Some users' events, and each one's number among its user's."""
    row, nth = np.nonzero(np.arange(record.count.max()) < record.count[users, None])
    tables = record.item, record.time, record.session, record.click
    past = Timeline(row.astype(np.int32), *(table[users[row], nth] for table in tables))
    return replace(past, item=to_shelf[past.item]), nth


def _situations(
    fitted: Fitted, record: Record, users: np.ndarray, to_shelf: np.ndarray
) -> StateBatch:
    past, end = _past(record, users, to_shelf)[0], record.count[users].cumsum()
    start = end - record.count[users]
    opening = first_at_least(past.session, start, end, record.users.session[users])
    features = fitted.histories.features_of(None).repeat(len(users), axis=0)
    return fitted.situations(past, Requests(start, opening, end, record.now(users)), features)


def _account(
    shelf: LiveCatalogue, maturity: Maturity, record: Record, to_shelf: np.ndarray, day: int
) -> Account:
    n_users = len(record.count)
    past, nth = _past(record, np.arange(n_users), to_shelf)
    position, no_rewards = 1 + nth * n_users + past.user, np.full_like(past.feedback, np.nan)
    events = LiveEvents(position, past.user, past.item, past.time, past.feedback, no_rewards)
    activity = Activity.of(shelf.fitted, [None] * n_users, events)
    return Account.of(activity, maturity, round((START + day * DAY) * 1_000_000))
