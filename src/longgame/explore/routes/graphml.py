"""GraphML, as OSMnx and NetworkX save it."""

import re
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx

from longgame.core.errors import InputError

_POINT = re.compile(r"(-?\d+(?:\.\d+)?) (-?\d+(?:\.\d+)?)")


def read_graphml(path: Path) -> nx.Graph:
    """A node without a position takes it from the end of an edge's `geometry`."""
    try:
        graph = nx.read_graphml(path, force_multigraph=True)
    except (OSError, ParseError, nx.NetworkXError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"Cannot read {path} as GraphML: {error}.") from error
    if graph.is_directed():
        for tail, head, geometry in graph.edges(data="geometry", default=""):
            if points := _POINT.findall(str(geometry)):
                for node, (x, y) in ((tail, points[0]), (head, points[-1])):
                    graph.nodes[node].setdefault("x", float(x))
                    graph.nodes[node].setdefault("y", float(y))
    return graph
