"""Agents at their defaults: units, loops, masks and sizes."""

import gymnasium
import numpy as np
import pytest
from explore_worlds import RiverSwim

from longgame import explore
from longgame.core.errors import InputError
from longgame.worlds.deep_sea import DeepSeaEnv


class Corridor(gymnasium.Env):
    """Of six actions one moves on, and the rest go nowhere. Every step costs 1."""

    observation_space, action_space = gymnasium.spaces.Discrete(8), gymnasium.spaces.Discrete(6)
    horizon = 200

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, self.info()

    def step(self, action):
        self.masked_steps += action == (self.place + 1) % 6
        self.place += action == self.place % 6
        return self.place, -1.0, self.place == 7, False, self.info()

    masked_steps = 0

    def info(self):
        return {"action_mask": np.arange(6) != (self.place + 1) % 6}


class Exit(gymnasium.Env):
    """Action 0 stays and action 1 leaves. Both pay the same."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    horizon = 5

    def __init__(self, reward):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.reward, action == 1, False, {}


def ensemble(env):
    return explore.EnsembleRLSVI.for_env(env, members=5, seed=0)


def one_hot(state, action):
    return np.eye(48)[6 * state + action]


AGENTS = {
    "rlsvi": lambda env: explore.TabularRLSVI.for_env(env, seed=0),
    "psrl": lambda env: explore.PSRL.for_env(env, seed=0),
    "linear": lambda env: explore.LinearRLSVI.for_env(env, features=one_hot, seed=0),
    "lsvi": lambda env: explore.TabularLSVI.for_env(env, seed=0),
}


@pytest.mark.parametrize("name", ["rlsvi", "psrl"])
@pytest.mark.parametrize(("scale", "shift"), [(2**-10, 0), (2**10, 0), (1, -1000), (1, 1000)])
def test_the_river_is_swum_in_any_units(name, scale, shift):
    env = RiverSwim(scale=scale, shift=shift)
    assert env.share_of_best(explore.run(AGENTS[name](env), env, 80, seed=0).returns[40:]) > 0.7


@pytest.mark.slow
def test_the_ensemble_leaves_the_rivers_near_bank():
    env = RiverSwim(size=4)
    returns = explore.run(ensemble(env), env, 80, seed=0).returns
    assert env.share_of_best(returns[40:]) > 0.5


@pytest.mark.parametrize(
    "kind",
    [explore.TabularRLSVI, explore.PSRL, pytest.param(ensemble, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("shift", [-1000, 1000])
def test_a_shift_does_not_matter_where_every_episode_has_one_length(kind, shift):
    env = gymnasium.wrappers.TransformReward(DeepSeaEnv(6, 0), lambda reward: reward + shift)
    agent = kind(env) if kind is ensemble else kind.for_env(env, horizon=12, seed=0)
    assert explore.run(agent, env, 70).returns[-20:].mean() - 6 * shift > 0.7
    agent.begin_episode(explore=False)
    start = agent._reader(env.observation_space)(env.reset()[0])
    discounts = (0.99 if kind is ensemble else 1) ** np.arange(6)
    best = shift * discounts.sum() + discounts[-1]
    assert agent.action_values(start).max() == pytest.approx(best, abs=0.1)


@pytest.mark.parametrize("kind", [explore.TabularRLSVI, explore.PSRL])
@pytest.mark.parametrize(("reward", "length"), [(-1000, 1), (1000, 5)])
def test_a_shift_does_matter_where_the_agent_can_leave(kind, reward, length):
    env = Exit(reward)
    agent = kind.for_env(env, seed=0)
    explore.run(agent, env, 30)
    assert explore.run(agent, env, 1, learn=False).lengths == [length]


@pytest.mark.parametrize("name", ["rlsvi", "psrl"])
def test_an_episode_does_not_loop_on_an_action_that_goes_nowhere(name):
    env = Corridor()
    episodes = explore.run(AGENTS[name](env), env, 40, masks=False)
    assert episodes.terminated[:10].sum() >= 5 and np.median(episodes.lengths[-10:]) < 12


@pytest.mark.parametrize("name", AGENTS)
def test_masked_actions_are_never_taken(name):
    env = Corridor()
    assert explore.run(AGENTS[name](env), env, 6).lengths.sum() >= 42 and env.masked_steps == 0


def test_a_plan_does_not_count_on_a_masked_action():
    agent = explore.TabularLSVI(2, 2, 2, prior_mean=100, prior_sd=1e4)
    agent.observe(0, 0, 0.0, 1, False, next_mask=[1, 0])
    agent.observe(1, 0, 3.0, 1, True)
    agent.begin_episode()
    assert agent.action_values(0)[0] == pytest.approx(3)
    with pytest.raises(InputError, match="allow at least one"):
        agent.act(0, [0, 0])


def test_lsvi_can_draw_its_prior():
    agent, draws = explore.TabularLSVI(1, 500, 1, prior_sd=2, draw_prior=True, seed=0), []
    for exploring in (True, False):
        agent.begin_episode(explore=exploring)
        draws.append(agent.action_values(0).std())
    assert draws == pytest.approx([2, 0], abs=4 * 2 / 1000**0.5)


def test_sizes_come_from_the_environment():
    agent = explore.PSRL.for_env(gymnasium.make("FrozenLake-v1"))
    assert (agent.n_states, agent.n_actions, agent.horizon) == (16, 4, 100)
    assert explore.EnsembleRLSVI.for_env(gymnasium.make("CartPole-v1")).observation_size == 4
    with pytest.raises(InputError, match="no time limit"):
        explore.TabularRLSVI.for_env(gymnasium.make("Blackjack-v1"))


@pytest.mark.slow
def test_taxi_is_learnt_without_its_masks():
    env = gymnasium.make(max(name for name in gymnasium.registry if name.startswith("Taxi-")))
    returns = explore.run(AGENTS["psrl"](env), env, 150, seed=0, masks=False).returns
    assert returns[100:].mean() > -50


@pytest.mark.slow
def test_the_car_climbs_the_mountain_from_raw_observations():
    env, goals = gymnasium.make("MountainCar-v0"), []

    def is_learnt(paid):
        goals.append(paid > -200)
        return sum(goals[-20:]) >= 18

    explore.run(explore.EnsembleRLSVI.for_env(env, seed=0), env, 300, seed=0, until=is_learnt)
    assert sum(goals[-20:]) >= 18
