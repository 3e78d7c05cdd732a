"""Reading Gymnasium's environments: their sizes, and observations as state numbers or vectors."""

import contextlib
import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from longgame.core.errors import InputError


def action_space(env: Env) -> spaces.Discrete:
    if not isinstance(env, Env):
        raise InputError(f"The agent needs one environment, as from gymnasium.make, not {env!r}.")
    space = env.action_space
    if not isinstance(space, spaces.Discrete):
        raise InputError(
            f"The agent needs a Discrete action space, and this environment's is a "
            f"{type(space).__name__}. Wrap it, for example in gymnasium.wrappers.DiscretizeAction."
        )
    return space


def tabular_sizes(env: Env, settings: dict[str, Any]) -> dict[str, Any]:
    sizes, _ = _sizes_and_starts(env.observation_space)
    return {"n_states": math.prod(sizes), "horizon": _horizon(env, settings)}


def linear_sizes(env: Env, settings: dict[str, Any]) -> dict[str, Any]:
    if not callable(features := settings.get("features")):
        raise InputError("Give features=, a function of an observation and an action.")
    space = copy.deepcopy(env.observation_space)  # sampling would move the original's generator
    size = settings.get("n_features") or np.size(features(space.sample(), 0))
    return {"n_features": size, "horizon": _horizon(env, settings)}


def vector_size(space: spaces.Space) -> int:
    if not space.is_np_flattenable:
        raise InputError(f"The observation space, a {type(space).__name__}, has no fixed size.")
    return spaces.flatdim(space)


def _horizon(env: Env, settings: dict[str, Any]) -> int:
    limit = getattr(env.spec, "max_episode_steps", None)
    for name in ("_max_episode_steps", "horizon"):  # the first is TimeLimit's
        with contextlib.suppress(AttributeError):
            limit = limit or env.get_wrapper_attr(name)
    if (horizon := settings.get("horizon", limit)) is None:
        raise InputError("The environment has no time limit. Give horizon=, an episode's steps.")
    return horizon


def _sizes_and_starts(space: spaces.Space) -> tuple[list[int], list[int]]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)], [int(space.start)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist(), space.start.ravel().tolist()
    if isinstance(space, spaces.Tuple) and all(isinstance(s, spaces.Discrete) for s in space):
        return [int(part.n) for part in space], [int(part.start) for part in space]
    raise InputError(
        f"A tabular agent needs a Discrete observation space, or several, and this "
        f"environment's is a {type(space).__name__}. Use LinearRLSVI or EnsembleRLSVI."
    )


def state_reader(space: spaces.Space, n_states: int) -> Callable[[Any], int]:
    sizes, starts = _sizes_and_starts(space)
    if math.prod(sizes) > n_states:
        raise InputError(
            f"The environment has {math.prod(sizes):,} states, but n_states is {n_states}."
        )
    if isinstance(space, spaces.Discrete):
        return lambda observation: observation - starts[0]
    return lambda observation: int(
        np.ravel_multi_index(tuple(np.ravel(observation) - starts), sizes)
    )


def vector_reader(space: spaces.Space, size: int) -> Callable[[Any], Any]:
    if vector_size(space) != size:
        raise InputError(
            f"The environment's observations flatten to {spaces.flatdim(space):,} numbers, but "
            f"the agent has observation_size={size}."
        )
    return lambda observation: spaces.flatten(space, observation)
