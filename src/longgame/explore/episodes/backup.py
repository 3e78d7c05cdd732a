"""Tree-backup targets (Precup, Sutton and Singh 2000) over the graph of distinct transitions.

    G(s,a) = E[r + γ max_a′ B(s′,a′)],   B = λ G + (1 − λ) Q if (s′,a′) has been tried, else Q.

So news crosses a whole episode at once, where one-step targets move it one step a fit.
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
def tree_backup(estimates: np.ndarray, graph: Graph) -> np.ndarray:
    """G for each pair, given Q as `estimates[state, action]`."""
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
