import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

import longgame as lg
from longgame.worlds.engagement import World
from longgame.worlds.rollout import click_chaser, simulate


def only(bait):
    def recommender(record, users):
        chance = click_chaser(record, users) * (record.users.items.bait == bait)
        return chance / chance.sum(axis=1, keepdims=True)

    return recommender


def test_it_is_a_gymnasium_environment():
    check_env(gymnasium.make("longgame/Engagement-v0").unwrapped, skip_render_check=True)


def test_bait_wins_the_first_session_and_loses_the_user():
    bait, honest = (simulate(World(), only(kind), 600, seed=0) for kind in (True, False))
    first = [(record.click * (record.session == 0)).sum(1).mean() for record in (bait, honest)]
    assert first[0] > 1.3 * first[1]
    assert honest.clicks().mean() > 1.5 * bait.clicks().mean()


def test_the_log_has_the_true_sessions_and_propensities():
    record = simulate(World(n_items=20), click_chaser, 400, seed=0)
    frame = record.frame(propensities=True)
    assert lg.read_log(frame).events["session"].n_unique() == (record.session.max(1) + 1).sum()
    weights = 1 / (20 * frame["propensity"].to_numpy())
    assert abs(weights.mean() - 1) < 4 * weights.std() / np.sqrt(len(weights))
