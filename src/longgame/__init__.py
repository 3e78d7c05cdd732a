"""Longgame learns decisions that pay off later."""

import importlib
from typing import TYPE_CHECKING, Any

from longgame.core import numba_cache
from longgame.core.errors import DivergenceError, InputError, LonggameError, StorageError

if TYPE_CHECKING:
    from longgame.core.transitions import Transitions
    from longgame.data.event_log import EventLog
    from longgame.data.read import read_log
    from longgame.evaluation.verdict import Evaluation
    from longgame.model.evaluate import evaluate
    from longgame.model.fit import fit
    from longgame.model.model import Model, Recommendation, load
    from longgame.offline.policy import Policy, train

numba_cache.find_a_place()

# Imported on first use, so that `import longgame` does not wait for JAX.
_HOMES = {
    "EventLog": "data.event_log",
    "Evaluation": "evaluation.verdict",
    "Model": "model.model",
    "Policy": "offline.policy",
    "Recommendation": "model.model",
    "Transitions": "core.transitions",
    "evaluate": "model.evaluate",
    "fit": "model.fit",
    "load": "model.model",
    "read_log": "data.read",
    "train": "offline.policy",
}
__all__ = [
    "DivergenceError",
    "Evaluation",
    "EventLog",
    "InputError",
    "LonggameError",
    "Model",
    "Policy",
    "Recommendation",
    "StorageError",
    "Transitions",
    "evaluate",
    "fit",
    "load",
    "read_log",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "explore":
        return importlib.import_module("longgame.explore")
    if name not in _HOMES:
        raise AttributeError(f"module 'longgame' has no attribute {name!r}")
    return getattr(importlib.import_module(f"longgame.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "explore"]
