"""Starting the service, and stopping it cleanly."""

import gc
import ipaddress
import signal
import socket
import sys
from pathlib import Path
from typing import Any

import uvicorn
from threadpoolctl import threadpool_limits

from longgame.core.errors import InputError
from longgame.live.models.serving import UnlessPromoted
from longgame.live.recommender import Live
from longgame.serve.app import create_app

_GRACE_SECONDS = 30
_IDLE_SECONDS = 620  # beyond what proxies keep a connection for, or they race to close it


def serve(
    run: Path | None, host: str, port: int, store: str | None, token: str | None, **settings: Any
) -> None:
    """Answer until SIGTERM or SIGINT, and then finish the requests that have begun."""
    if not token and not _is_loopback(host):
        raise InputError(
            f"Other machines could reach {host!r}, so the service needs a token there. "
            "Set LONGGAME_TOKEN, or leave --host out."
        )
    # Uvicorn raises the signal again once it has finished, which would skip closing the store.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    if not store:
        if run is None:
            raise InputError("Give a RUN to serve, or a --store that has a promoted model.")
        store = f"sqlite:///{(run.parent if run.is_file() else run) / 'store.db'}"
    wanted = None if run is None else UnlessPromoted(run)
    with _bound(host, port) as listener, Live(wanted, store, **settings) as live:
        config = uvicorn.Config(
            create_app(live, run, token or None),
            log_level="warning",
            access_log=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        gc.freeze()  # or every full collection would walk JAX's objects while requests wait
        gc.set_threshold(50_000)  # each request makes hundreds of objects, and no cycles
        threadpool_limits(1, "blas")  # its spare threads spin between requests' small products
        listener.listen(config.backlog)
        address = f"[{host}]" if ":" in host else host
        print(f"Serving model {live.version} at http://{address}:{listener.getsockname()[1]}")
        if run is not None and live._serving.is_the_stores:
            print(f"That is the model that the store has promoted, so {run} was not read")
        if canary := live._serving.engines.canary:
            print(f"The canary {canary.version} has {live._serving.engines.share:.0%} of the users")
        if (running := live._store.latest_experiment()) and running.holdout:
            print(f"Experiment {running.number} holds out {100 * running.holdout:g}% of the users")
        print(f"The store is {live._store.label}", flush=True)
        uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _bound(host: str, port: int) -> socket.socket:
    """Bound before the model loads, so that a busy port is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Check --port and --host."
        ) from error
    return listener
