import itertools
import tracemalloc

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from longgame import explore
from longgame.core.errors import InputError

KINDS = [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]


def triangle(**settings):
    graph = nx.DiGraph()
    graph.add_weighted_edges_from([("a", "b", 1), ("b", "c", 0), ("a", "c", 2)], "time")
    return explore.Router(graph, **{"seed": 0, **settings})


@given(st.integers(0, 2**32), st.sampled_from(KINDS), st.booleans())
def test_routes_are_as_short_as_networkx_finds(seed, kind, acyclic):
    rng, graph = np.random.default_rng(seed), kind()
    graph.add_nodes_from(rng.permutation(14).tolist())
    for ends in rng.integers(14, size=(35, 2)).tolist():
        if not acyclic or ends[0] != ends[1]:
            graph.add_edge(
                *(sorted(ends) if acyclic else ends), time=rng.choice([0, 1, rng.random()])
            )
    zones = {0, 5, 6}
    nx.set_node_attributes(graph, dict.fromkeys(zones, False), "through")
    router = explore.Router(graph, prior_sd=0, seed=0)
    for source, target in itertools.product([0, 1, 7], [0, 5, 8, 13]):
        allowed = graph.subgraph(set(graph) - zones | {source, target})
        if not nx.has_path(allowed, source, target):
            with pytest.raises(InputError, match="no route"):
                router.choose(source, target)
            continue
        route = router.choose(source, target)
        nodes = [source] + [edge[1] for edge in route]
        assert [edge[0] for edge in route] + [target] == nodes
        assert len(set(nodes)) == len(nodes) and set(nodes) <= set(allowed)
        shortest = nx.shortest_path_length(allowed, source, target, "time")
        assert sum(graph.edges[edge]["time"] for edge in route) == pytest.approx(shortest)


@pytest.mark.parametrize(
    ("name", "target", "links", "time"),
    [
        ("SiouxFalls", 20, 76, 22.0),
        ("Anaheim", 38, 914, 12.9438),
        ("ChicagoSketch", 387, 2950, 54.72),
        ("ChicagoRegional", 1790, 39018, 31.906),
    ],
)
def test_real_networks_give_the_known_shortest_times(real_data, name, target, links, time):
    router = explore.Router(real_data / f"roads/{name}_net.tntp", groups="link_type", seed=0)
    assert len(router.edges) == links
    assert router.expected_time(router.best(1, target)) == pytest.approx(time, abs=1e-4)


def test_a_correlated_belief_stays_small_on_a_large_graph():
    graph = nx.grid_2d_graph(70, 70)
    router = explore.Router(graph, 1.0, correlated=True, seed=0)
    router.update(route := router.choose((0, 0), (69, 69)), np.ones(len(route)))
    tracemalloc.start()
    router.update(router.edges, np.ones(len(router.edges)))
    route = router.choose((0, 0), (69, 69))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(route) >= 138 and peak < 500 * len(router.edges)


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.Graph])
def test_a_route_is_chosen_with_its_chance_of_being_quickest(kind):
    graph = kind()
    graph.add_weighted_edges_from([("a", "b", 1), ("b", "c", 0), ("a", "c", 2)], "time")
    router = explore.Router(graph, seed=0)
    route, share = router.choose_with_probability("a", "c", draws=10_000)
    direct = stats.norm.cdf(-np.log(2) / np.sqrt(2))
    assert share == pytest.approx(direct if len(route) == 1 else 1 - direct, abs=4 * 0.5 / 100)


def test_parallel_edges_are_learnt_apart():
    graph = nx.MultiDiGraph([(0, 1, "old", {"time": "1"}), (0, 1, "new", {"time": "3"})])
    router = explore.Router(graph, noise_sd=0.1, seed=0)
    assert router.best(0, 1) == [(0, 1, "old")]
    router.update([(0, 1, "old")], [10])
    assert router.best(0, 1) == [(0, 1, "new")]
    assert router.choose(0, 1, avoid=[(0, 1, "new")]) == [(0, 1, "old")]
    with pytest.raises(InputError, match="parallel edges"):
        router.update([(0, 1)], [1])


@pytest.mark.parametrize("correlated", [False, True])
def test_a_zero_time_link_stays_a_known_zero(correlated):
    router = triangle(correlated=correlated, half_life=3)
    router.update_batch([[("a", "b"), ("b", "c")], [("b", "c")], []], [[3, 0], [0.5], []])
    assert router.expected_time([("b", "c")]) == 0
    assert router.expected_time([("a", "b")]) > 1


def test_groups_may_be_an_attribute_or_a_dictionary():
    graph, frames = explore.bridge_graph(4), []
    halves = {
        h: [e for e in graph.edges if graph.edges[e]["half"] == h] for h in ("upper", "lower")
    }
    for groups in ("half", halves, None):
        router = explore.Router(graph, groups=groups, correlated=True)
        router.update(graph.edges, np.arange(1, 13))
        frames.append(router.to_frame()["expected_time"].to_numpy())
    assert frames[0] == pytest.approx(frames[1]) and frames[0] != pytest.approx(frames[2])


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize(
    ("edges", "times", "cause"),
    [
        ([("a", "b"), ("a", "c")], [1, -1], r"\('a', 'c'\) is negative"),
        ([("a", "b"), ("a", "c")], [1, np.nan], "is NaN"),
        ([("a", "b"), ("a", "c")], [1, np.inf], "is inf"),
        ([("a", "b"), ("a", "c")], [1, 0], "is 0"),
        ([("a", "b"), ("a", "c")], [1], "2 edges need a time each"),
        ([("a", "b"), ("c", "a")], [1, 1], r"Unknown edge \('c', 'a'\)"),
        ([("a", "b"), ("a", "z")], [1, 1], "Unknown node 'z'"),
        (["a", "b"], [1, 1], "An edge is"),
    ],
)
def test_a_bad_journey_is_refused_and_changes_nothing(correlated, edges, times, cause):
    router = triangle(correlated=correlated)
    before = router.to_frame()
    with pytest.raises(InputError, match=cause):
        router.update(edges, times)
    with pytest.raises(InputError, match=cause):
        router.update_batch([[("a", "b")], edges], [[5], times])
    assert router.to_frame().equals(before)


@pytest.mark.parametrize(("time", "cause"), [(-1, "negative"), (np.nan, "nan"), (None, "missing")])
def test_a_bad_prior_time_names_its_edge(time, cause):
    with pytest.raises(InputError, match=rf"edge \(1, 2\) is {cause}"):
        explore.Router(nx.DiGraph([(0, 1, {"time": 1}), (1, 2, {"time": time})]))


def test_simulation_favours_thompson_and_leaves_the_router_alone():
    router, twin = (explore.Router(explore.bridge_graph(8), seed=0) for _ in range(2))
    regret = explore.simulate_routes(router, 0, 24, 200, runs=20, seed=0).regret
    gap = regret["greedy"][:, -1] - regret["thompson"][:, -1]
    assert gap.mean() > 2 * stats.sem(gap)
    assert router.to_frame().equals(twin.to_frame()) and router.choose(0, 24) == twin.choose(0, 24)
