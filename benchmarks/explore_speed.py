"""Decisions a second, side by side with peers: python benchmarks/explore_speed.py

The two sides take turns, and each ratio is of a pair of neighbouring turns. Vowpal Wabbit is found
in this environment or in benchmarks/.peers; ChicagoRegional, in ../shared/data/roads.
"""

import importlib.util
import itertools
import sys
import time
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np

from longgame import explore
from longgame.worlds.deep_sea import DeepSeaEnv

HERE = Path(__file__).resolve().parent
CHICAGO = HERE.parents[1] / "shared/data/roads/ChicagoRegional_net.tntp"
TURNS = 21


def microseconds(step, calls):
    """A step may return seconds that it spent simulating the world, which are not counted."""
    start, simulating = time.perf_counter(), 0.0
    for _ in range(calls):
        simulating += step() or 0
    return (time.perf_counter() - start - simulating) / calls * 1e6


def compare(title, ours, peer, calls):
    ours(), peer()
    times = np.array([[microseconds(step, calls) for step in (ours, peer)] for _ in range(TURNS)])
    ratios = times[:, 1] / times[:, 0]
    print(
        f"{title}: {np.median(times[:, 0]):,.1f} µs against {np.median(times[:, 1]):,.1f} µs; "
        f"ratio {np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f})"
    )


def ten_arms():
    import vowpalwabbit

    rates = np.linspace(0.1, 0.9, 10).tolist()
    luck = itertools.cycle(np.random.default_rng(0).random(10_007).tolist())
    bandit = explore.Thompson(explore.BetaBernoulli(10), seed=0)
    workspace = vowpalwabbit.Workspace("--cb_explore 10 --quiet")

    def ours():
        arm = bandit.choose()
        bandit.update(arm, next(luck) < rates[arm])

    def peer():
        chances, draw, arm = workspace.predict("|"), next(luck), 0
        while arm < 9 and (draw := draw - chances[arm]) > 0:
            arm += 1
        workspace.learn(f"{arm + 1}:{-(next(luck) < rates[arm])}:{chances[arm]} |")

    compare("10 arms, against Vowpal Wabbit", ours, peer, 4000)


def routes(title, graph, attribute, ends, calls):
    """Both sides learn the same world by Thompson sampling, with both sds equal to 1."""
    rng = np.random.default_rng(0)
    luck = rng.lognormal(-0.5, 1, (101, 1000)).tolist()
    days = itertools.cycle(luck)
    prior = np.array([mean for *_, mean in graph.edges(data=attribute)])
    truth = dict(
        zip(graph.edges, (prior * rng.lognormal(-0.5, 1, len(prior))).tolist(), strict=True)
    )
    router = explore.Router(graph, attribute, seed=0)

    def travel(edges):
        start = time.perf_counter()
        times = [truth[edge] * factor for edge, factor in zip(edges, next(days), strict=False)]
        return times, time.perf_counter() - start

    def ours():
        edges = router.choose(*ends)
        times, simulating = travel(edges)
        router.update(edges, times)
        return simulating

    # The peer is spared the zones that routes may not cross, which are removed beforehand.
    numbered = nx.DiGraph((u, v, {"number": i}) for i, (u, v) in enumerate(graph.edges))
    zones = [node for node, through in graph.nodes(data="through", default=True) if not through]
    numbered.remove_nodes_from(set(zones) - set(ends))
    location, variance = np.log(np.maximum(prior, 1e-300)) - 0.5, (prior > 0).astype(float)

    def peer(search):
        draw = np.exp(location + np.sqrt(variance) * rng.standard_normal(len(prior))).tolist()
        nodes = search(numbered, *ends, weight=lambda u, v, data: draw[data["number"]])[1]
        edges = list(itertools.pairwise(nodes))
        times, simulating = travel(edges)
        used = np.array([numbered[u][v]["number"] for u, v in edges])
        gain = variance[used] / (variance[used] + 1)
        location[used] += gain * (np.log(np.maximum(times, 1e-300)) + 0.5 - location[used])
        variance[used] = gain
        return simulating

    for search in (nx.bidirectional_dijkstra, nx.single_source_dijkstra):
        compare(f"{title}, against NumPy and {search.__name__}", ours, partial(peer, search), calls)


def episode_cost():
    agents = [explore.TabularRLSVI(400, 2, 20, seed=0) for _ in range(2)]
    env = DeepSeaEnv(20)
    for agent, history in zip(agents, (1_000, 20_000), strict=True):
        explore.run(agent, env, history)

    def ten_episodes(agent):
        explore.run(agent, env, 10)

    young, old = (partial(ten_episodes, agent) for agent in agents)
    compare("Ten RLSVI episodes after 1,000, against after 20,000", young, old, 5)


if __name__ == "__main__":
    sys.path += map(str, HERE.glob(".peers/lib/*/site-packages"))
    if importlib.util.find_spec("vowpalwabbit"):
        ten_arms()
    else:
        print("10 arms: skipped, as vowpalwabbit is not installed")
    routes("Bridge", explore.bridge_graph(), "time", (0, 120), 250)
    if CHICAGO.exists():
        routes("ChicagoRegional", explore.read_graph(CHICAGO), "free_flow_time", (1, 1790), 10)
    else:
        print(f"ChicagoRegional: skipped, as there is no {CHICAGO}")
    episode_cost()
