"""Edge lists, node positions and trips, from any table that `read_table` opens."""

from contextlib import suppress
from typing import NamedTuple

import networkx as nx
import polars as pl

from longgame.core.errors import InputError
from longgame.explore.routes.attributes import TIME_NAMES
from longgame.explore.routes.network import Edge
from longgame.io.sources import Source
from longgame.io.tables import find_column, read_table, to_ids, to_numbers

MOST_EDGES = 5_000_000

_FROM_NAMES = ["from", "source", "u", "from_node", "from_id", "init_node", "tail", "origin", "src"]
_TO_NAMES = ["to", "target", "v", "to_node", "to_id", "term_node", "head", "destination", "dst"]
_TRIP_NAMES = ["trip", "trip_id", "journey", "journey_id", "day", "date"]


class Trip(NamedTuple):
    name: str | None
    edges: list[Edge]
    times: list[float]


def graph_of_table(source: Source, encoding: str, decimal_mark: str | None) -> nx.MultiDiGraph:
    """A row for each edge. Columns other than its ends and key become its attributes."""
    table = _read(source, encoding)
    if table.height > MOST_EDGES:
        raise InputError(f"There are {table.height:,} edges, and the limit is {MOST_EDGES:,}.")
    ids = _edge_ids(table)
    others = [_numbers_or_text(column, decimal_mark) for column in table.drop(ids.columns)]
    # Sorted, so that the order of the rows changes neither the routes drawn nor the default keys.
    named_first = sorted(others, key=lambda column: column.name.startswith("column_"))
    rows = ids.with_columns(named_first)
    graph = nx.MultiDiGraph()
    for row in rows.sort(pl.selectors.all() - pl.selectors.nested()).iter_rows():
        edge = row[: ids.width]
        if ids.width == 3 and graph.has_edge(*edge):
            raise InputError(f"The edge {edge!r} is listed twice. Give parallel edges other keys.")
        cells = zip(rows.columns[ids.width :], row[ids.width :], strict=True)
        graph.add_edges_from([(*edge, {name: cell for name, cell in cells if cell is not None})])
    return graph


def read_positions(
    source: Source, encoding: str, decimal_mark: str | None
) -> dict[str, dict[str, float]]:
    table = read_table(source, encoding=encoding)
    nodes = _ids(table[find_column(table, "node", ["node", "node_id", "id", "name", "osmid"])])
    x, y = (
        _numbers(table[find_column(table, names[0], names)], decimal_mark)
        for names in (["x", "longitude", "lon", "lng"], ["y", "latitude", "lat"])
    )
    return {node: {"x": x, "y": y} for node, x, y in zip(nodes, x, y, strict=True)}


def read_trips(source: Source, encoding: str, decimal_mark: str | None) -> list[Trip]:
    """A row for each edge travelled. Without a trip column, all the rows are one trip."""
    table = _read(source, encoding)
    ids = _edge_ids(table)
    usual = [*TIME_NAMES[1:], "observed_time", "time", "observed", "cost"]
    times = _numbers(table[find_column(table, "travel time", usual)], decimal_mark)
    trip_column = find_column(table, "trip", _TRIP_NAMES, required=False)
    names = _ids(table[trip_column]) if trip_column else [None] * table.height
    trips: dict[str | None, Trip] = {}
    for name, edge, time in zip(names, ids.iter_rows(), times.fill_null(float("nan")), strict=True):
        trip = trips.setdefault(name, Trip(name, [], []))
        trip.edges.append(edge)
        trip.times.append(time)
    # Shorter names first, so that numbered trips come in order.
    return sorted(trips.values(), key=lambda trip: (len(trip.name or ""), trip.name))


def _read(source: Source, encoding: str) -> pl.DataFrame:
    table = read_table(source, encoding=encoding)
    if table.columns == ["column_1", "column_2", "column_3"]:
        return table.rename({"column_1": "from", "column_2": "to", "column_3": "time"})
    return table


def _edge_ids(table: pl.DataFrame) -> pl.DataFrame:
    names = [
        find_column(table, "'from' node", [*_FROM_NAMES, "start"]),
        find_column(table, "'to' node", [*_TO_NAMES, "end"]),
        find_column(table, "key", ["key", "edge_key"], required=False),
    ]
    return pl.DataFrame([_ids(table[name]) for name in names if name])


def _ids(column: pl.Series) -> pl.Series:
    ids = to_ids(column)
    if ids.has_nulls():
        raise InputError(f"Row {ids.is_null().arg_true()[0] + 1:,} has no {column.name!r}.")
    return ids


def _numbers(column: pl.Series, decimal_mark: str | None) -> pl.Series:
    return to_numbers(column, decimal_mark=decimal_mark, flag="--decimal-mark")


def _numbers_or_text(column: pl.Series, decimal_mark: str | None) -> pl.Series:
    """Text that should have been numbers is refused later, if a setting asks for it."""
    with suppress(InputError):
        return _numbers(column, decimal_mark)
    return column
