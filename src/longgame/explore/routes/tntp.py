"""The TNTP text format of Transportation Networks for Research."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import networkx as nx

from longgame.core.errors import InputError

_ATTRIBUTES = ("capacity", "length", "free_flow_time", "b", "power", "speed", "toll", "link_type")


def read_tntp(path: Path, encoding: str) -> nx.MultiDiGraph:
    """Nodes below <FIRST THRU NODE> get through=False: routes may only start or end at them.

    A link whose time is inf is closed, and is left out.
    Positions come from NAME_node.tntp, if it lies beside NAME_net.tntp.
    """
    text = _read_text(path, encoding)
    graph, closed = nx.MultiDiGraph(), 0
    for tail, head, values in _rows(path, text, "link", 5):
        cells = {n: v for n, v in zip(_ATTRIBUTES, values, strict=False) if v is not None}
        if "free_flow_time" not in cells:
            raise InputError(
                f"The link from {tail} to {head} in {path} has no free-flow time. Give it one, or "
                "inf if the link is closed."
            )
        if cells["free_flow_time"] == math.inf:
            graph.add_nodes_from([tail, head])
            closed += 1
        else:
            graph.add_edge(tail, head, **cells)
    promised = _metadata(text, "NUMBER OF LINKS")
    if promised > 0 and promised != (links := graph.number_of_edges() + closed):
        raise InputError(
            f"{path} declares {promised:,} links and holds {links:,}. "
            "If it was not cut short, correct its <NUMBER OF LINKS>."
        )
    first_through = _metadata(text, "FIRST THRU NODE")
    nx.set_node_attributes(
        graph, {node: False for node in graph if node < first_through}, "through"
    )

    nodes = path.with_name(re.sub(r"_net(?=\.tntp$)", "_node", path.name))
    if nodes != path and nodes.is_file():
        rows = _rows(nodes, _read_text(nodes, encoding), "node", 3)
        nx.set_node_attributes(graph, {node: {"x": x, "y": rest[0]} for node, x, rest in rows})
    return graph


def _read_text(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding).removeprefix("\ufeff")
    except (OSError, UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {path}: {error}. Check the path and --encoding.") from error


def _metadata(text: str, name: str) -> int:
    found = re.search(rf"^[ \t]*<{name}>[ \t]*(\d{{1,18}})", text, re.MULTILINE | re.IGNORECASE)
    return int(found[1]) if found else 0


def _usual_width(text: str) -> int:
    """The most numbers in any row."""
    rows = (line.partition("~")[0].replace(";", " ").split() for line in text.splitlines())
    return max((len(row) for row in rows if row and row[0].isdigit()), default=0)


def _with_empty_cells(line: str, fields: list[str], width: int) -> list[str]:
    """Two tabs together are an empty cell in a row that is short of numbers, or else padding."""
    cells = [cell.strip() for cell in line.replace(";", " ").strip().split("\t")]
    if len(cells) == 4 and re.search(r"\t *\t *;?\s*$", line):
        cells.append("")  # the time was the last cell
    short = len(fields) < max(width, 5) and len(cells) <= len(_ATTRIBUTES) + 2
    return cells if short and [cell for cell in cells if cell] == fields else fields


def _rows(path: Path, text: str, kind: str, width: int) -> Iterator[tuple[int, float, list[Any]]]:
    """Each row's first field, its second and the rest. Metadata and comments are not rows."""
    started, tabbed = False, _usual_width(text)
    for number, line in enumerate(text.splitlines(), start=1):
        fields = line.partition("~")[0].replace(";", " ").split()
        if not fields or not (started or fields[0].isdigit()):
            continue
        started = True
        if kind == "link":
            fields = _with_empty_cells(line.partition("~")[0], fields, tabbed)
        try:
            second = int(fields[1]) if kind == "link" else float(fields[1])
            row = int(fields[0]), second, [float(field) if field else None for field in fields[2:]]
        except (ValueError, IndexError):
            row = None
        if row is None or len(fields) < width:
            raise InputError(
                f"Line {number:,} of {path} is not a TNTP {kind}, which has {width} or more "
                f"numbers: {line.strip()[:60]!r}. The network is in the file named NAME_net.tntp."
            )
        yield row
