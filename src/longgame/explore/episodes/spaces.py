"""Reading Gymnasium's observations as state numbers or as vectors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from longgame.core.errors import InputError


def state_reader(space: spaces.Space, n_states: int) -> Callable[[Any], int]:
    if isinstance(space, spaces.Discrete):
        sizes, starts = [int(space.n)], [int(space.start)]
    elif isinstance(space, spaces.MultiDiscrete):
        sizes, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
    elif isinstance(space, spaces.Tuple) and all(isinstance(s, spaces.Discrete) for s in space):
        sizes, starts = [int(part.n) for part in space], [int(part.start) for part in space]
    else:
        raise InputError(
            f"A tabular agent needs a Discrete observation space, or several, and this "
            f"environment's is a {type(space).__name__}. Use LinearRLSVI or EnsembleRLSVI."
        )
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
    if not space.is_np_flattenable:
        raise InputError(f"The observation space, a {type(space).__name__}, has no fixed size.")
    if spaces.flatdim(space) != size:
        raise InputError(
            f"The environment's observations flatten to {spaces.flatdim(space):,} numbers, but "
            f"the agent has observation_size={size}."
        )
    return lambda observation: spaces.flatten(space, observation)
