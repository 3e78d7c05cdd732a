"""Running an agent in a Gymnasium environment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.episodes.agent import Agent
from longgame.explore.episodes.spaces import action_space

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
    masks: bool = True,
) -> Episodes:
    """Play episodes, each until the environment ends it or the agent's horizon cuts it short.

    Args:
        agent: An episodic agent, such as `TabularRLSVI`.
        env: A Gymnasium environment with a `Discrete` action space.
        episodes: How many to play.
        seed: The seed of the first reset.
        learn: If False, the agent neither explores nor takes anything in.
        until: Receives each episode's return, and stops the run by returning True.
        masks: Whether to obey `info["action_mask"]`, where the environment gives one.

    Returns:
        Each episode's total reward (`returns`), its steps (`lengths`) and whether it `terminated`.
        `to_frame()` gives them as a table.
    """
    episodes = checks.whole("episodes", episodes, low=0)
    first_action = _first_action(agent, env)
    read = agent._reader(env.observation_space)
    masks = masks and agent._reads_masks
    returns, lengths, endings = [], [], []
    for episode in range(episodes):
        start, info = env.reset(seed=None if episode else seed)
        observation, mask = read(start), info.get("action_mask") if masks and info else None
        agent.begin_episode(explore=learn)
        total, length, terminated, truncated = 0.0, 0, False, False
        while not (terminated or truncated or length == (agent.horizon or LONGEST_EPISODE)):
            # A subclass written without masks in mind is not given the argument.
            action = agent.act(observation) if mask is None else agent.act(observation, mask)
            following, reward, terminated, truncated, info = env.step(first_action + action)
            # A terminal observation is never used, and need not lie in the space.
            following = None if terminated else read(following)
            mask = info.get("action_mask") if masks and info else None
            if learn:
                step: list[Any] = [observation, action, reward, following, terminated]
                agent.observe(*step, *([] if mask is None else [mask]))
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
    space = action_space(env)
    if space.n != agent.n_actions:
        raise InputError(
            f"The environment has {space.n} actions, but the agent has n_actions={agent.n_actions}."
        )
    return int(space.start)
