"""A router that lives in a file between calls of the command."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from filelock import FileLock

from longgame.core.errors import InputError, StorageError
from longgame.explore.routes.network import Network
from longgame.explore.routes.router import Router
from longgame.explore.saving import load

_REMEDY = "or name a new --state file and give it the trips again."


@contextmanager
def kept_router(
    path: Path | None, graph: nx.Graph, settings: Mapping[str, Any], seed: int | None
) -> Iterator[Router]:
    """Yield the saved router, or a new one, and save it if the block succeeds. Calls take turns."""
    if path is None:
        yield Router(graph, **settings, seed=seed)
        return
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.parent / f".{path.name}.lock"))
        except OSError as error:
            raise StorageError(f"Cannot write beside {path}: {error.strerror}.") from error
        router = (
            _saved(path, graph, settings) if path.exists() else Router(graph, **settings, seed=seed)
        )
        yield router
        router.save(path)


def _saved(path: Path, graph: nx.Graph, settings: Mapping[str, Any]) -> Router:
    router = load(path)
    if not isinstance(router, Router):
        raise InputError(f"{path} holds a {type(router).__name__}, not a belief about routes.")
    for name, value in settings.items():
        if router._settings[name] != value:
            flag = "--" + name.replace("_", "-")
            raise InputError(
                f"{path} was made with {flag} {router._settings[name]}, not {value}. "
                f"Leave that option out, {_REMEDY}"
            )
    fresh = Router(graph, **router._settings)
    if _prior_times(router) != _prior_times(fresh):
        raise InputError(
            f"{path} belongs to a graph with other edges or times. Use that graph, {_REMEDY}"
        )
    _take_positions(router._network, fresh._network)
    return router


def _prior_times(router: Router) -> dict[Any, float]:
    network, locations = router._network, router.belief._prior_location.round(9).tolist()
    return {arc: locations[number % len(locations)] for number, arc in enumerate(network.arcs)}


def _take_positions(saved: Network, current: Network) -> None:
    known = dict(zip(current.nodes, current.coordinates, strict=True))
    positions = np.array([known.get(node, (np.nan, np.nan)) for node in saved.nodes])
    saved.coordinates = np.where(np.isnan(positions), saved.coordinates, positions)
