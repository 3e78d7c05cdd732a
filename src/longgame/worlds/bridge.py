"""The binomial bridge of Russo et al. (2018): many routes, and travel times to be learnt."""

from typing import Any

import gymnasium
import networkx as nx
import numpy as np
from gymnasium.spaces import Discrete

from longgame.core.errors import InputError


def bridge_graph(stages: int = 20) -> nx.DiGraph:
    """Every path of stages/2 steps up and stages/2 down. Node 0 starts it, and the last ends it.

    Args:
        stages: The number of edges on a path, which must be even.

    Returns:
        A graph whose nodes have coordinates `x` and `y`, and whose edges have a prior mean `time`
        of 1 and a `half`, "upper" or "lower".
    """
    if stages < 2 or stages % 2:
        raise InputError(f"A bridge needs an even number of stages, 2 or more, not {stages}.")
    side = stages // 2 + 1
    graph = nx.DiGraph()
    for ups, downs in np.ndindex(side, side):
        graph.add_node(ups * side + downs, x=ups + downs, y=ups - downs)
    for ups, downs in np.ndindex(side, side):
        node = ups * side + downs
        if downs + 1 < side:
            graph.add_edge(node, node + 1, time=1.0, half="upper" if ups > downs else "lower")
        if ups + 1 < side:
            graph.add_edge(node, node + side, time=1.0, half="upper" if ups >= downs else "lower")
    return graph


class BridgeEnv(gymnasium.Env):
    """One crossing an episode. Action 0 goes down and 1 up; at the rim both take the only edge.

    The reward is minus the edge's time, which is log-normal about a mean that `seed` draws from
    the prior. If `correlated`, a third of the noise is shared by the whole crossing and a third
    by the edges in each half.
    """

    def __init__(self, stages: int = 20, correlated: bool = False, seed: int | None = 0) -> None:
        self.graph = bridge_graph(stages)
        self.correlated, self.horizon = correlated, stages
        self.observation_space = Discrete(len(self.graph))
        self.action_space = Discrete(2)
        means = np.random.default_rng(seed).lognormal(-0.5, 1, self.graph.number_of_edges())
        self.mean_times = dict(zip(self.graph.edges, means.tolist(), strict=True))
        self._node = 0
        self._shared_noise = {"lower": 0.0, "upper": 0.0}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._node = 0
        if self.correlated:
            day, lower, upper = self.np_random.normal(0, 3**-0.5, 3)
            self._shared_noise = {"lower": day + lower, "upper": day + upper}
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in (0, 1):
            raise InputError(f"The bridge's actions are 0 and 1, not {action!r}.")
        edge = (self._node, (max if action else min)(self.graph[self._node]))
        own_noise = self.np_random.normal(0, 3**-0.5 if self.correlated else 1)
        noise = own_noise + self._shared_noise[self.graph.edges[edge]["half"]]
        time = float(self.mean_times[edge] * np.exp(noise - 0.5))
        self._node = edge[1]
        return self._node, -time, self._node == len(self.graph) - 1, False, {"edge": edge}
