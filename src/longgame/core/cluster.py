"""Running independent tasks here, or on a Ray cluster, with the same results in the same order."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from longgame.core.errors import InputError, LonggameError, MissingExtraError

Result = TypeVar("Result")
_RETRIES = 5  # for a task whose worker dies


def spread(
    address: str | None, function: Callable[..., Result], tasks: Iterable[Any], *shared: Any
) -> Iterator[Result]:
    """`function(task, *shared)` for each task. `shared` goes to each machine once."""
    if address is None:
        yield from (function(task, *shared) for task in tasks)
        return
    ray = connect(address)
    remote, stored = ray.remote(max_retries=_RETRIES)(_call), ray.put((function, shared))
    pending = [remote.remote(task, stored) for task in tasks][::-1]
    try:
        while pending:
            yield ray.get(pending.pop())
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, LonggameError) else error) from None
    except ray.exceptions.RayError as error:
        raise LonggameError(f"The Ray cluster could not finish a task: {error}") from error
    finally:
        for task in pending:
            ray.cancel(task)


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
    return ray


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
