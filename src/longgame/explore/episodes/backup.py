"""Targets that look many steps ahead, over the graph of distinct transitions.

    G(s,a) = E[r + γ (λ max_tried G(s′,a′) + (1 − λ) max_a′ Q(s′,a′))]

This is the λ-return of Peng and Williams (1996). News crosses a whole episode at once, where
one-step targets move it one step a fit. And only a small share of each step rests on the maximum
of noisy estimates, so their upward bias does not build up.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

TRACE_DECAY = 0.95
SWEEPS = 3


class Graph(NamedTuple):
    """The tried pairs, as state · n_actions + action, each with its mean reward and total weight.

    Pair i led to next_states[starts[i]:starts[i + 1]], and `reach` is γ times the chance of each.
    """

    pairs: np.ndarray
    rewards: np.ndarray
    mass: np.ndarray
    newest_first: np.ndarray
    starts: np.ndarray
    next_states: np.ndarray
    reach: np.ndarray


def graph_of(
    pairs: np.ndarray,
    next_states: np.ndarray,
    discounts: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
) -> Graph:
    """From one entry for each transition; `totals` is weight × reward."""
    distinct, of_row = np.unique(pairs, return_inverse=True)
    mass = np.bincount(of_row, weights)
    order = np.argsort(of_row, kind="stable")
    starts = of_row[order].searchsorted(np.arange(len(distinct) + 1))
    return Graph(
        pairs=distinct,
        rewards=np.bincount(of_row, totals) / mass,
        mass=mass,
        newest_first=np.argsort(-order[starts[:-1]]),
        starts=starts,
        next_states=next_states[order],
        reach=(discounts * weights / mass[of_row])[order],
    )


@njit(cache=True)
def lambda_return(estimates: np.ndarray, graph: Graph) -> np.ndarray:
    """G for each pair, given Q as `estimates[state, action]`."""
    best = np.array([row.max() for row in estimates])
    values, targets = best.copy(), np.empty(len(graph.pairs))
    for _ in range(SWEEPS):
        followed = np.full(len(best), -np.inf)
        for i in graph.newest_first:
            targets[i] = graph.rewards[i]
            for row in range(graph.starts[i], graph.starts[i + 1]):
                targets[i] += graph.reach[row] * values[graph.next_states[row]]
            state = graph.pairs[i] // estimates.shape[1]
            followed[state] = max(followed[state], targets[i])
            values[state] = TRACE_DECAY * followed[state] + (1 - TRACE_DECAY) * best[state]
    return targets


@njit(cache=True)
def tree_backup(estimates: np.ndarray, graph: Graph) -> np.ndarray:
    """The targets of learners saved in format 1, in which an untried action's Q competes with G."""
    blended, targets = estimates.copy(), np.empty(len(graph.pairs))
    for _ in range(SWEEPS):
        for i in graph.newest_first:
            targets[i] = graph.rewards[i]
            for row in range(graph.starts[i], graph.starts[i + 1]):
                best = -np.inf
                for action in range(blended.shape[1]):  # a slice's max() costs several times more
                    best = max(best, blended[graph.next_states[row], action])
                targets[i] += graph.reach[row] * best
            pair = divmod(graph.pairs[i], estimates.shape[1])
            blended[pair] = TRACE_DECAY * targets[i] + (1 - TRACE_DECAY) * estimates[pair]
    return targets
