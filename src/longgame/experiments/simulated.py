"""Fitted models as recommenders in the simulator."""

import numpy as np

from longgame.logs.state import Requests, first_at_least
from longgame.logs.timeline import Timeline
from longgame.model.fitted import Fitted
from longgame.worlds.engagement import World
from longgame.worlds.rollout import Recommender, Record, item_ids


def as_recommender(fitted: Fitted, world: World, shown: np.ndarray | None = None) -> Recommender:
    """Shows the top of the model's list; `shown` is the chance of each place, by default the first.

    The model sees what a log would hold, and nothing of the simulator's own state.
    """
    chances = np.ones(1) if shown is None else shown
    ids = item_ids(world)
    to_model = fitted.ranker.catalogue.find(ids)
    to_world = ids.search_sorted(fitted.ranker.catalogue.ids).to_numpy()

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
        features = fitted.histories.features_of(None).repeat(len(users), axis=0)
        items = fitted.ranker.rank(fitted.situations(past, requests, features), len(chances)).items
        # Where the model has nothing left that it would show, the world shows something at random.
        chance = np.full((len(users), world.n_items), 1e-12)
        row, place = np.nonzero(items >= 0)
        chance[row, to_world[items[row, place]]] = chances[place]
        return chance / chance.sum(axis=1, keepdims=True)

    return recommender
