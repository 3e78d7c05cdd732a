"""Opening a road network, whichever format it is in."""

import os
from pathlib import Path

import networkx as nx

from longgame.explore import checks
from longgame.explore.routes.edge_tables import graph_of_table, read_positions
from longgame.explore.routes.graphml import read_graphml
from longgame.explore.routes.tntp import read_tntp
from longgame.io.sources import Source


def read_graph(
    source: Source,
    *,
    undirected: bool = False,
    nodes: Source | None = None,
    encoding: str = "utf-8",
    decimal_mark: str | None = None,
) -> nx.Graph:
    """Read a road network.

    Args:
        source: A .tntp or .graphml file, or else a table or frame with a row for each edge.
        undirected: Whether every edge can be travelled both ways.
        nodes: A table of node, x and y.
        encoding: The encoding of text files.
        decimal_mark: "." or ",", if a file leaves it unclear.

    Returns:
        A NetworkX graph. GraphML gives a multigraph, as in OSMnx; the others do only where there
        are parallel edges.
    """
    if decimal_mark is not None:
        checks.one_of("decimal_mark", decimal_mark, ".", ",")
    path = Path(source if isinstance(source, str | os.PathLike) else "").expanduser()
    suffix = path.suffix.lower()
    if suffix == ".graphml":
        graph = read_graphml(path)
    elif suffix == ".tntp":
        graph = read_tntp(path, encoding)
    else:
        graph = graph_of_table(source, encoding, decimal_mark)
    if undirected and graph.is_directed():
        graph = _two_way(graph)
    if suffix != ".graphml" and all(key == 0 for *_, key in graph.edges):
        graph = (nx.DiGraph if graph.is_directed() else nx.Graph)(graph)
    if nodes is not None:
        positions = read_positions(nodes, encoding, decimal_mark)
        nx.set_node_attributes(graph, {node: positions.get(str(node), {}) for node in graph})
    return graph


def _two_way(graph: nx.MultiDiGraph) -> nx.MultiGraph:
    """Unlike `to_undirected`, this keeps both of two opposite edges that share a key."""
    two_way = nx.MultiGraph()
    two_way.add_nodes_from(graph.nodes(data=True))
    for tail, head, key, data in graph.edges(keys=True, data=True):
        two_way.add_edges_from(
            [(tail, head, None if two_way.has_edge(tail, head, key) else key, data)]
        )
    return two_way
