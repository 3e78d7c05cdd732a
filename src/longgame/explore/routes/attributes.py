"""Turning a router's settings, each a number or an edge attribute, into a value for each edge."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.routes.network import Edge, Network
from longgame.io.tables import find_column, to_numbers

TIME_NAMES = ["time", "travel_time", "duration", "minutes", "seconds"]
LENGTH_NAMES = ["length", "distance"]
_PRIOR_NAMES = [
    *TIME_NAMES,
    *("prior_mean", "mean_time", "mean", "free_flow_time", "cost", "weight"),
    *LENGTH_NAMES,
]

Groups = str | Mapping[Hashable, Iterable[Edge]]


def attribute_name(graph: nx.Graph, setting: str, given: str | None) -> str:
    """The edge attribute that was named, or else the likeliest to hold the prior mean time."""
    names = dict.fromkeys(str(name) for *_, data in graph.edges(data=True) for name in data)
    if not names:
        raise InputError(f"The edges have no attributes to take {setting} from. Add a 'time'.")
    flag = "--" + setting.replace("_", "-")
    return find_column(list(names), setting.replace("_", " "), _PRIOR_NAMES, given=given, flag=flag)


def edge_numbers(graph: nx.Graph, setting: str, given: str | float) -> np.ndarray:
    if not isinstance(given, str):
        return np.full(graph.number_of_edges(), checks.number(setting, given, low=0))
    name = attribute_name(graph, setting, given)
    cells = _attribute(graph, name)
    texts = pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)
    numbers = to_numbers(texts, flag="--decimal-mark").to_numpy()
    for position in np.flatnonzero(~(numbers >= 0) | np.isinf(numbers))[:1]:
        cell = cells[position]
        fault = (
            "missing" if cell is None else f"negative ({cell})" if numbers[position] < 0 else cell
        )
        raise InputError(
            f"The {name!r} of edge {list(graph.edges)[position]!r} is {fault}. "
            "Every edge needs a finite number there, zero or more."
        )
    return numbers


def edge_groups(graph: nx.Graph, network: Network, groups: Groups) -> list[Hashable]:
    """Each edge's label, or None."""
    if isinstance(groups, str):
        cells = _attribute(graph, attribute_name(graph, "groups", groups))
        return [None if cell is None else str(cell) for cell in cells]
    if not isinstance(groups, Mapping):
        raise InputError("groups must be an edge attribute, or a dictionary from name to edges.")
    labels: list[Hashable] = [None] * len(network.edges)
    for label, edges in groups.items():
        for number in network.edge_numbers(edges):
            if labels[number] not in (None, label):
                raise InputError(
                    f"Edge {network.edges[number]!r} is in two groups, {labels[number]!r} and "
                    f"{label!r}. It can be in one at most."
                )
            labels[number] = label
    return labels


def _attribute(graph: nx.Graph, name: str) -> list[Any]:
    return [data.get(name) for *_, data in graph.edges(data=True)]
