"""Fitted models as recommenders in the simulator, and what they are truly worth there."""

from dataclasses import replace

import numpy as np

from longgame.data.timeline import Timeline
from longgame.io.times import MICROSECONDS
from longgame.model.fitted import Fitted
from longgame.ranking.candidates import Query
from longgame.ranking.pipeline import rank
from longgame.state.pooled import Requests, first_at_least
from longgame.value.rewards import RewardRule
from longgame.worlds.engagement import DAY, Users, World
from longgame.worlds.rollout import Recommender, Record, item_ids, simulate

_NEGLIGIBLE = 0.01  # of discount


def as_recommender(fitted: Fitted, world: World, shown: np.ndarray | None = None) -> Recommender:
    """Shows the top of the model's list; `shown` is the chance of each place, by default the first.

    The model sees what a log would hold, and nothing of the simulator's own state.
    """
    chances = np.ones(1) if shown is None else shown
    ids = item_ids(world)
    to_model = fitted.scorer.catalogue.find(ids)
    to_world = ids.search_sorted(fitted.scorer.catalogue.ids).to_numpy()

    def recommender(record: Record, users: np.ndarray) -> np.ndarray:
        count = record.count[users]
        filled = np.arange(count.max()) < count[:, None]
        item, time, session, click = (
            table[users, : count.max()][filled]
            for table in (record.item, record.time, record.session, record.click)
        )
        past = Timeline(np.repeat(users, count), to_model[item], time, session, click)
        end = count.cumsum()
        opening = first_at_least(session, end - count, end, record.users.session[users])
        requests = Requests(end - count, opening, end, record.now(users))
        features = fitted.encoder.user.encode(None, len(users))
        items = rank(
            fitted.scorer, fitted.states(past, requests, features), Query(len(chances))
        ).items
        # Where the model has nothing left that it would show, the world shows something at random.
        chance = np.full((len(users), world.n_items), 1e-12)
        row, place = np.nonzero(items >= 0)
        chance[row, to_world[items[row, place]]] = chances[place]
        return chance / chance.sum(axis=1, keepdims=True)

    return recommender


def waiting_users(
    world: World, logging: Recommender, rule: RewardRule, about: int, seed: int
) -> Record:
    """Users stopped at the start of a session, drawn as a log's settled sessions are."""
    random = np.random.default_rng([seed, 0x5709])
    pilot = simulate(world, logging, 300, seed).users.session
    most = int(1.5 * pilot.max()) + 1
    count = round(about * most / pilot.mean())
    record, stop = Record(Users(world, count, random)), random.integers(most, size=count)
    users = record.users
    while len(going := users.active[users.session[users.active] < stop[users.active]]):
        record.step(logging, going, random)
    last_settled = world.days * DAY - rule.churn_horizon / MICROSECONDS
    users.churned |= (users.session < stop) | (users.clock > last_settled)
    return record


def true_value(
    record: Record, recommender: Recommender, rule: RewardRule, gamma: float
) -> np.ndarray:
    """Each waiting user's discounted reward once `recommender` takes over. It uses up `record`."""
    random, users = np.random.default_rng(0), record.users
    going = judged = np.flatnonzero(~users.churned)
    users.world = replace(users.world, days=np.inf)
    value, weight = np.zeros(len(users.clock)), np.ones(len(users.clock))
    while len(going):
        clock, length, session = users.clock[going], users.shown[going] + 1, users.session[going]
        record.step(recommender, going, random)
        ended = users.session[going] > session
        gap = np.where(users.churned[going], np.inf, (users.clock[going] - clock) * MICROSECONDS)
        done, gap = going[ended], gap[ended]
        value[done] += weight[done] * rule.reward(gap, length[ended])
        weight[done] *= gamma * (gap <= rule.churn_horizon)
        going = going[weight[going] > _NEGLIGIBLE]
    return value[judged]
