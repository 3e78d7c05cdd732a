"""A graph laid out in arrays for the search, with the way back to the user's nodes and edges."""

import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import networkx as nx
import numpy as np

from longgame.core.errors import InputError
from longgame.explore.routes.shortest_path import search_both_ways, sweep_forwards
from longgame.explore.saving import Part

Edge = tuple[Hashable, ...]


class Network(Part):
    """Nodes and edges, numbered: an acyclic graph's nodes in the order of travel.

    An arc is an edge in one direction.
    """

    _derived = (
        "arcs",
        "arc_ends",
        "_node_numbers",
        "_edge_numbers",
        "_starts",
        "_links",
        "_search",
        "_latest",
    )

    def __init__(self, graph: nx.Graph) -> None:
        acyclic = nx.is_directed_acyclic_graph(graph)
        self.nodes = list(nx.topological_sort(graph) if acyclic else graph)
        self.edges: list[Edge] = list(graph.edges)
        if not self.edges:
            raise InputError("The graph has no edges.")
        self.directed = graph.is_directed()
        self.through = np.array([bool(graph.nodes[n].get("through", True)) for n in self.nodes])
        self.coordinates = np.array([_position(graph.nodes[node]) for node in self.nodes])
        self._rebuild()

    def _rebuild(self) -> None:
        self.arcs = self.edges + [(v, u, *key) for u, v, *key in self.edges * (not self.directed)]
        self._edge_numbers = {arc: number % len(self.edges) for number, arc in enumerate(self.arcs)}
        # A node also answers to its name as text, which is how files and commands give it.
        self._node_numbers: dict[Hashable, int] = {_as_text(n): i for i, n in enumerate(self.nodes)}
        self._node_numbers.update({node: number for number, node in enumerate(self.nodes)})
        self.arc_ends = np.array([[self._node_numbers[n] for n in arc[:2]] for arc in self.arcs])
        starts, links = [], []
        for near, far in (self.arc_ends.T, self.arc_ends.T[::-1]):
            order = np.argsort(near, kind="stable")
            starts.append(near[order].searchsorted(np.arange(len(self.nodes) + 1)))
            links.append(np.column_stack([far[order], order]))
        # Unsigned, which spares the compiled search its checks for negative indices.
        self._starts, self._links = np.array(starts, np.uint32), np.array(links, np.uint32)
        acyclic = (self.arc_ends[:, 0] < self.arc_ends[:, 1]).all()
        self._search = sweep_forwards if acyclic else search_both_ways
        # The latest route and its edges' numbers: most updates are about it.
        self._latest: tuple[list[Edge], np.ndarray] = ([], np.empty(0, np.int64))

    def node_number(self, node: Hashable) -> int:
        try:
            return self._node_numbers[node]
        except (KeyError, TypeError):
            if _as_text(node) in self._node_numbers:
                return self._node_numbers[_as_text(node)]
            some = ", ".join(map(repr, self.nodes[:4]))
            raise InputError(
                f"Unknown node {node!r}. The graph's first nodes are {some}."
            ) from None

    def edge_numbers(self, edges: Iterable[Edge]) -> np.ndarray:
        edges, (latest, numbers) = list(edges), self._latest
        try:
            if edges == latest:
                return numbers
            return np.fromiter(map(self._edge_numbers.__getitem__, edges), np.int64, len(edges))
        except (KeyError, TypeError, ValueError):
            return np.array([self._edge_number(edge) for edge in edges], np.int64)

    def quickest(
        self, source: Hashable, target: Hashable, location: np.ndarray, sd: np.ndarray, key: int
    ) -> list[Edge]:
        """The quickest route for one draw of log-normal times."""
        start, end = self.node_number(source), self.node_number(target)
        if start == end:
            return []
        arcs = self._search(self._starts, self._links, self.through, location, sd, key, start, end)
        if not len(arcs):
            raise InputError(f"There is no route from {source!r} to {target!r}.")
        names = self.arcs
        route = [names[arc] for arc in arcs.tolist()]
        self._latest = (route, arcs if self.directed else arcs % len(self.edges))
        return route.copy()

    def _edge_number(self, edge: Any) -> int:
        """Also finds edges given as lists, by names as text, or without a needless key."""
        if not isinstance(edge, tuple | list | np.ndarray) or len(edge) not in (2, 3):
            raise InputError(f"An edge is (from, to) or (from, to, key), not {edge!r}.")
        tail, head = self.node_number(edge[0]), self.node_number(edge[1])
        leaving = self._links[0, self._starts[0, tail] : self._starts[0, tail + 1]]
        found = sorted({arc % len(self.edges) for near, arc in leaving.tolist() if near == head})
        if len(edge) == len(self.edges[0]) == 3:
            found = [number for number in found if str(self.edges[number][2]) == str(edge[2])]
        if not found:
            raise InputError(f"Unknown edge {tuple(edge)!r}: the graph does not have it.")
        if len(found) > 1:
            keys = [self.edges[number][2] for number in found]
            raise InputError(
                f"There are parallel edges {tuple(edge)!r}. Give a key: one of {keys}."
            )
        return found[0]


def _as_text(node: Hashable) -> str:
    """The same for a name however its accents and spaces were encoded."""
    return unicodedata.normalize("NFKC", str(node))


def _position(attributes: dict[str, Any]) -> tuple[float, float]:
    try:
        return float(attributes["x"]), float(attributes["y"])
    except (KeyError, TypeError, ValueError):
        return np.nan, np.nan
