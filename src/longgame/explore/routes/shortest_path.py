"""The quickest route for one draw of the times, each drawn only when the search reaches its edge.

Edge e takes exp(location[e] + sd[e]·z_e), where z_e depends on the key and on e alone. On side 0
(forwards) or 1 (backwards), a node's (neighbour, arc) pairs are links[side, i] for i from
starts[side, node] up to starts[side, node + 1]. Arc e + len(sd) is edge e reversed.
"""

import math

import numpy as np
from numba import njit

from longgame.explore.keyed_random import normal, stream


@njit(cache=True, error_model="numpy")
def search_both_ways(
    starts: np.ndarray,
    links: np.ndarray,
    through: np.ndarray,
    location: np.ndarray,
    sd: np.ndarray,
    key: int,
    source: int,
    target: int,
) -> np.ndarray:
    """Dijkstra's search from both ends. Returns the route's arcs, or none if there is no route."""
    distances = np.full((2, len(through)), np.inf)
    parents = np.empty((2, len(through), 2), np.int32)
    queued_distances = np.empty((2, links.shape[1] + 1))
    queued_nodes = np.empty((2, links.shape[1] + 1), np.int32)
    ends, sizes = (source, target), np.ones(2, np.int64)
    for side in range(2):
        distances[side, ends[side]] = queued_distances[side, 0] = 0
        queued_nodes[side, 0] = ends[side]

    best, meeting = np.inf, -1
    while sizes[0] and sizes[1] and queued_distances[0, 0] + queued_distances[1, 0] < best:
        side = 0 if sizes[0] <= sizes[1] else 1
        distance, node = queued_distances[side, 0], queued_nodes[side, 0]
        sizes[side] -= 1
        _remove_first(queued_distances, queued_nodes, side, sizes[side])
        if distance > distances[side, node]:
            continue
        for link in range(starts[side, node], starts[side, node + 1]):
            neighbour, arc = links[side, link, 0], links[side, link, 1]
            if distances[side, neighbour] <= distance:
                continue
            if not through[neighbour] and neighbour != ends[1 - side]:
                continue
            edge = arc if arc < len(sd) else arc - len(sd)
            noise = sd[edge] * normal(stream(key, edge))[0] if sd[edge] else 0.0
            further = distance + math.exp(location[edge] + noise)
            if further < distances[side, neighbour]:
                distances[side, neighbour] = further
                parents[side, neighbour, 0], parents[side, neighbour, 1] = node, arc
                _insert(queued_distances, queued_nodes, side, sizes[side], further, neighbour)
                sizes[side] += 1
                if further + distances[1 - side, neighbour] < best:
                    best, meeting = further + distances[1 - side, neighbour], neighbour

    arcs = []
    for side in range(2 if meeting >= 0 else 0):
        node = meeting
        while node != ends[side]:
            arcs.append(parents[side, node, 1])
            node = parents[side, node, 0]
        if side == 0:
            arcs.reverse()
    return np.array(arcs, np.int64)


@njit(cache=True, error_model="numpy")
def sweep_forwards(
    starts: np.ndarray,
    links: np.ndarray,
    through: np.ndarray,
    location: np.ndarray,
    sd: np.ndarray,
    key: int,
    source: int,
    target: int,
) -> np.ndarray:
    """The same with no queue, where every arc leads to a node of a higher number."""
    distances = np.full(len(through), np.inf)
    arrivals = np.empty(len(through), np.int64)
    distances[source] = 0
    for node in range(source + 1, target + 1):
        best, best_link = np.inf, starts[1, node]
        for link in range(starts[1, node], starts[1, node + 1]):
            distance = distances[links[1, link, 0]]
            if distance < np.inf:
                edge = links[1, link, 1]
                distance += math.exp(location[edge] + sd[edge] * normal(stream(key, edge))[0])
                best_link += (distance < best) * (
                    link - best_link
                )  # a branch would be mispredicted
                best = min(best, distance)
        if through[node] or node == target:
            distances[node], arrivals[node] = best, best_link

    arcs, first, node = np.empty(len(through), np.int64), len(through), target
    while node != source and distances[target] < np.inf:
        first -= 1
        node, arcs[first] = links[1, arrivals[node], 0], links[1, arrivals[node], 1]
    return arcs[first:]


# A binary heap for each side, in arrays: under Numba, heapq on a list of tuples is slower.
@njit(cache=True, inline="always")
def _insert(
    distances: np.ndarray, nodes: np.ndarray, side: int, hole: int, distance: float, node: int
) -> None:
    while hole and distances[side, (hole - 1) >> 1] > distance:
        parent = (hole - 1) >> 1
        distances[side, hole], nodes[side, hole] = distances[side, parent], nodes[side, parent]
        hole = parent
    distances[side, hole], nodes[side, hole] = distance, node


@njit(cache=True, inline="always")
def _remove_first(distances: np.ndarray, nodes: np.ndarray, side: int, last: int) -> None:
    hole, child = 0, 1
    while child < last:
        child += distances[side, child + 1] < distances[side, child]
        distances[side, hole], nodes[side, hole] = distances[side, child], nodes[side, child]
        hole, child = child, 2 * child + 1
    if hole != last:
        _insert(distances, nodes, side, hole, distances[side, last], nodes[side, last])
