"""The exploring recommender, its store, and the holdout that measures it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from longgame.live.export import dump
    from longgame.live.holdout import experiment
    from longgame.live.messages import ConflictError, Decision
    from longgame.live.recommender import Live

# Imported on first use, so that reading a store does not wait for JAX.
_HOMES = {
    "ConflictError": "messages",
    "Decision": "messages",
    "Live": "recommender",
    "dump": "export",
    "experiment": "holdout",
}
__all__ = ["ConflictError", "Decision", "Live", "dump", "experiment"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
