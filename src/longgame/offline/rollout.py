"""Playing episodes of a Gymnasium environment with a trained policy."""

from collections.abc import Callable

import gymnasium
import numpy as np
import polars as pl
from gymnasium.spaces import Box, Discrete, flatten

from longgame.core.errors import InputError


def play(
    act: Callable[[np.ndarray], np.ndarray],
    env: gymnasium.Env,
    episodes: int,
    seed: int,
    max_steps: int,
) -> pl.DataFrame:
    rows = []
    for episode in range(episodes):
        observation, _ = env.reset(seed=seed + episode)
        total, steps, terminated, truncated = 0.0, 0, False, False
        while not (terminated or truncated or steps >= max_steps):
            state = np.asarray(flatten(env.observation_space, observation))
            action = _fitted(act(state[None])[0], env.action_space)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, steps = total + float(reward), steps + 1
        rows.append((episode, total, steps, bool(terminated)))
    return pl.DataFrame(rows, ["episode", "return", "steps", "terminated"], orient="row")


def _fitted(action: np.ndarray, space: gymnasium.Space) -> np.ndarray | int:
    is_item = action.dtype.kind == "i"
    if is_item and isinstance(space, Discrete) and action < space.n:
        return int(action + space.start)
    if not is_item and isinstance(space, Box) and action.size == space.low.size:
        return action.reshape(space.shape).clip(space.low, space.high).astype(space.dtype)
    raise InputError(
        f"The policy chose {action}, which does not fit the environment's actions, {space}. "
        "Items need a Discrete space, and vectors a Box of their size."
    )
