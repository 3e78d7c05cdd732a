"""Running an agent in a Gymnasium environment."""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium
import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.episodes.agent import Agent

LONGEST_EPISODE = 100_000


@dataclass(frozen=True)
class Episodes:
    """Each episode's total reward, its steps, and whether it terminated or was cut short."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray

    def to_frame(self) -> pl.DataFrame:
        columns = {"return": self.returns, "length": self.lengths, "terminated": self.terminated}
        return pl.DataFrame(columns).with_row_index("episode", offset=1)


def run(
    agent: Agent,
    env: gymnasium.Env,
    episodes: int,
    *,
    seed: int | None = None,
    learn: bool = True,
    until: Callable[[float], bool] | None = None,
) -> Episodes:
    """Play episodes, each until the environment ends it or the agent's horizon cuts it short.

    `seed` goes to the first reset. Unless it is to `learn`, the agent neither explores nor takes
    anything in. `until` receives each episode's return, and stops the run by returning True.
    """
    episodes = checks.whole("episodes", episodes, low=0)
    first_action = _first_action(agent, env)
    read = agent._reader(env.observation_space)
    returns, lengths, endings = [], [], []
    for episode in range(episodes):
        observation = read(env.reset(seed=None if episode else seed)[0])
        agent.begin_episode(explore=learn)
        total, length, terminated, truncated = 0.0, 0, False, False
        while not (terminated or truncated or length == (agent.horizon or LONGEST_EPISODE)):
            action = agent.act(observation)
            following, reward, terminated, truncated, _ = env.step(first_action + action)
            # A terminal observation is never used, and need not lie in the space.
            following = None if terminated else read(following)
            if learn:
                agent.observe(observation, action, reward, following, terminated)  # type: ignore[arg-type]
            observation, total, length = following, total + float(reward), length + 1
        returns.append(total)
        lengths.append(length)
        endings.append(terminated)
        if until is not None and until(total):
            break
    return Episodes(np.array(returns, float), np.array(lengths, int), np.array(endings, bool))


def _first_action(agent: Agent, env: gymnasium.Env) -> int:
    if not isinstance(agent, Agent):
        raise InputError(f"run needs an episodic agent, such as TabularRLSVI, not {agent!r}.")
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"run needs one environment, as from gymnasium.make, not {env!r}.")
    space = env.action_space
    if not isinstance(space, gymnasium.spaces.Discrete):
        raise InputError(
            f"The agent needs a Discrete action space, and this environment's is a "
            f"{type(space).__name__}. Wrap it, for example in gymnasium.wrappers.DiscretizeAction."
        )
    if space.n != agent.n_actions:
        raise InputError(
            f"The environment has {space.n} actions, but the agent has n_actions={agent.n_actions}."
        )
    return int(space.start)
