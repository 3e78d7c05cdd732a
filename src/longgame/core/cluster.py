"""Running independent tasks here, or on a Ray cluster, with the same results in the same order."""

import hashlib
import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, util
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from longgame.core.errors import InputError, LonggameError, MissingExtraError

Result = TypeVar("Result")
_RETRIES = 5  # for a task whose worker dies
_TASKS_A_CORE = 3  # sent ahead, which bounds what the caller and the cluster hold
_checked_nodes: set[str] = set()


def spread(
    address: str | None, function: Callable[..., Result], tasks: Iterable[Any], *shared: Any
) -> Iterator[Result]:
    """`function(task, *shared)` for each task. `shared` goes to each machine once."""
    if address is None:
        yield from (function(task, *shared) for task in tasks)
        return
    ray = connect(address)
    remote, stored = ray.remote(max_retries=_RETRIES)(_call), ray.put((function, shared))
    waiting, pending = iter(tasks), deque[Any]()
    try:
        with _explained(ray):
            while True:
                room = _TASKS_A_CORE * max(int(ray.cluster_resources().get("CPU", 0)), 1)
                for task in islice(waiting, max(room - len(pending), 0)):
                    pending.append(remote.remote(task, stored))
                if not pending:
                    return
                yield ray.get(pending.popleft())
    finally:
        for task in pending:
            ray.cancel(task)


def seen_everywhere(address: str, paths: Iterable[Path]) -> bool:
    """Whether every node has files at these paths, of the sizes that they have here."""
    names = [str(path.absolute()) for path in paths]

    def sizes() -> list[int | None]:
        return [Path(name).stat().st_size if Path(name).is_file() else None for name in names]

    ray, own = connect(address), sizes()
    return all(each == own for each in _on_each(ray, _nodes(ray), sizes))


def connect(address: str) -> Any:
    """A connection that the program has already made is used as it is."""
    # Under `uv run`, Ray would copy the working folder to each worker and install it afresh.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray
    except ModuleNotFoundError as error:
        raise MissingExtraError("--ray", "ray") from error
    if not ray.is_initialized():
        try:
            _knock(address)
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"Cannot reach a Ray cluster at {address!r} ({error}). Give the HOST:PORT that "
                "`ray start --head` prints, or auto."
            ) from error
        except RuntimeError as error:
            if "version" not in str(error).lower():
                raise
            raise InputError(
                f"The cluster at {address!r} runs another version of Ray or Python. Install the "
                f"same on this machine and every node. Ray says: {' '.join(str(error).split())}"
            ) from error
    _require_same_versions(ray)
    return ray


def _require_same_versions(ray: Any) -> None:
    """Tasks name functions by their place in the source, and hash users as Polars does."""
    nodes = [node for node in _nodes(ray) if node["NodeID"] not in _checked_nodes]
    for node, theirs in zip(nodes, _on_each(ray, nodes, _version_finder()), strict=True):
        for name, own in own_versions().items():
            if theirs[name] != own:
                raise InputError(
                    f"The Ray node {node['NodeManagerAddress']} has "
                    f"{f'{name} {theirs[name]}' if theirs[name] else f'no {name}'}, and this "
                    f"machine has {name} {own}. Install the same version on every node."
                )
        _checked_nodes.add(node["NodeID"])


@cache
def own_versions() -> dict[str, str | None]:
    return _version_finder()()


def _version_finder() -> Callable[[], dict[str, str | None]]:
    """An inner function travels whole, so it runs on a node with any Longgame or none."""

    def versions() -> dict[str, str | None]:
        found: dict[str, str | None] = {"Longgame": None, "Polars": None}
        if util.find_spec("polars"):
            found["Polars"] = import_module("polars").__version__
        if (spec := util.find_spec("longgame")) and spec.origin:  # checkouts share one number
            files = sorted(Path(spec.origin).parent.rglob("*.py"), key=Path.as_posix)
            source = "".join(file.read_text(encoding="utf-8") for file in files)
            found["Longgame"] = f"with source {hashlib.sha256(source.encode()).hexdigest()[:8]}"
        return found

    return versions


def _nodes(ray: Any) -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _on_each(ray: Any, nodes: list[dict[str, Any]], function: Callable[[], Result]) -> list[Result]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    remote = ray.remote(num_cpus=0)(function)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    with _explained(ray):
        return list(ray.get([remote.options(scheduling_strategy=at).remote() for at in places]))


@contextmanager
def _explained(ray: Any) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, LonggameError) else error) from None
    except ray.exceptions.RayError as error:
        raise LonggameError(f"The Ray cluster could not finish a task: {error}") from error


def _knock(address: str) -> None:
    """Ray itself keeps trying a closed port for many minutes."""
    host, _, port = address.rpartition("/")[2].rpartition(":")
    if host:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    elif address != "auto":
        raise ValueError("it has no port")


def _call(task: Any, stored: tuple[Callable[..., Any], tuple[Any, ...]]) -> Any:
    function, shared = stored
    return function(task, *shared)
