"""The ensemble's transitions, as a graph of states, and that graph's exact solution.

Where states recur, a network is a poor way to recall what each action did there. So the values of
tried actions come from value iteration on the graph, with noisy rewards as in tabular RLSVI. An
untried action has the network's estimate plus a wide draw.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from longgame.explore.episodes.backup import Graph, graph_of
from longgame.explore.episodes.buffer import Buffer, is_sparse, unpack
from longgame.explore.episodes.scales import ObservationScale, pair_variances
from longgame.explore.keyed_random import normal, stream

UNTRIED_SPANS = 3
MOST_SWEEPS = 500


class States(NamedTuple):
    """The distinct states in a buffer. `of_rows` has each transition's two, as numbers."""

    keys: np.ndarray
    of_rows: np.ndarray
    places: np.ndarray
    values: np.ndarray
    inputs: Any  # a matrix, which is sparse if `sparse`
    sparse: bool
    blocked: np.ndarray | None  # by state and action


def states_of(buffer: Buffer, size: int, scale: ObservationScale | None) -> States:
    """With a `scale`, it is widened to hold the states, and they are given in its units."""
    keys, first, of_rows = np.unique(buffer["states"], return_index=True, return_inverse=True)
    places, values = (buffer[n].reshape(of_rows.size, -1)[first] for n in ("places", "values"))
    inputs, sparse, blocked = unpack(places, values, size), is_sparse(places, size), None
    if scale is not None:
        if sparse:
            largest = np.zeros(size, np.float32)
            np.maximum.at(largest, places.ravel(), np.abs(values).ravel())
            scale.widen(np.zeros(size), largest, sparse)
            values = (values * scale.factor[places]).astype(np.float32)
            inputs = unpack(places, values, size)
        else:
            scale.widen(inputs.min(axis=0), inputs.max(axis=0), sparse)
            inputs = ((inputs - scale.centre) * scale.factor).astype(np.float32)
        if buffer["blocked"].any():
            blocked = np.zeros((len(keys), buffer["blocked"].shape[1]), bool)
            blocked[of_rows[:, 1]] = buffer["blocked"] & buffer["continues"][:, None]
    return States(keys, of_rows, places, values, inputs, sparse, blocked)


def solve(
    buffer: Buffer,
    states: States,
    estimates: np.ndarray,
    rewards: np.ndarray,
    discount: float,
    span: float,
    noise_sd: float | None,
    key: int | None,
) -> np.ndarray:
    """Values by state and action. `rewards` has each row's total, and `key` stands for the draw."""
    count, reach = buffer["count"], discount * buffer["continues"]
    pairs = states.of_rows[:, 0] * estimates.shape[1] + buffer["action"]
    graph = graph_of(pairs, states.of_rows[:, 1], reach, count, rewards)
    if states.blocked is not None:
        estimates = np.where(states.blocked, -np.inf, estimates)
    tolerance = 1e-5 * span
    if key is None:
        return _iterate(estimates, graph, discount, tolerance)
    variances: Any = noise_sd and noise_sd**2
    if noise_sd is None:
        future = 0.0
        if len(graph.pairs) < len(pairs):
            values = _iterate(estimates, graph, discount, 1000 * tolerance).max(axis=1)
            future = reach * values[states.of_rows[:, 1]]
        sums = (count, buffer["total"], buffer["squares"])
        variances = pair_variances(graph.pairs.searchsorted(pairs), *sums, future, span)
    draws = _draws(key, states.keys, estimates.shape[1])
    noise = np.sqrt(variances / graph.mass) * draws.ravel()[graph.pairs]
    drawn = graph._replace(rewards=graph.rewards + noise)
    return _iterate(estimates + UNTRIED_SPANS * span * draws, drawn, discount, tolerance)


@njit(cache=True)
def _draws(key: int, states: np.ndarray, n_actions: int) -> np.ndarray:
    """A normal for each state and action, which stays the same as more states are found."""
    draws = np.empty((len(states), n_actions))
    for row, state in enumerate(states):
        for action in range(n_actions):
            draws[row, action] = normal(stream(key, state + action))[0]
    return draws


@njit(cache=True)
def _iterate(estimates: np.ndarray, graph: Graph, discount: float, tolerance: float) -> np.ndarray:
    """Value iteration from below, since a loop would keep a high start for hundreds of sweeps."""
    table, n_actions = estimates.copy(), estimates.shape[1]
    lowest = min(graph.rewards.min(), 0.0) / max(1 - discount, 1 / MOST_SWEEPS)
    for pair in graph.pairs:
        table[pair // n_actions, pair % n_actions] = lowest
    values = np.array([row.max() for row in table])
    for _ in range(MOST_SWEEPS):
        change = 0.0
        for i in graph.newest_first:
            target = graph.rewards[i]
            for row in range(graph.starts[i], graph.starts[i + 1]):
                target += graph.reach[row] * values[graph.next_states[row]]
            state, action = divmod(graph.pairs[i], n_actions)
            change = max(change, abs(target - table[state, action]))
            table[state, action] = values[state] = target
            for other in range(n_actions):
                values[state] = max(values[state], table[state, other])
        if change <= tolerance:
            break
    return table
