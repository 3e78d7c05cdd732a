"""The exploring recommender, its store, and the experiment that measures it."""

import importlib
from typing import TYPE_CHECKING, Any

# `experiment` is also a folder's name. Bound after that is imported, it stays the function.
from longgame.live.experiment.analysis import experiment
from longgame.live.experiment.planning import plan
from longgame.live.messages import ConflictError, Decision
from longgame.live.models.promotion import promote, rollback
from longgame.live.store.export import dump
from longgame.live.store.pruning import prune

if TYPE_CHECKING:
    from longgame.live.models.refit import refit
    from longgame.live.recommender import Live

__all__ = [
    "ConflictError",
    "Decision",
    "Live",
    "dump",
    "experiment",
    "plan",
    "promote",
    "prune",
    "refit",
    "rollback",
]
_LATE = {"Live": "recommender", "refit": "models.refit"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that reading a store does not wait for JAX.
    if name not in _LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LATE[name]}"), name)
