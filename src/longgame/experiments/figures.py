"""The rows of a reproduction's table: what was measured, beside what it should be."""

import math
from dataclasses import dataclass

import numpy as np

from longgame.explore.plots import standard_error


@dataclass(frozen=True)
class Figure:
    """`met` is None where the reference is only a guide, having been measured in another way."""

    name: str
    measured: float
    standard_error: float | None
    reference: str
    met: bool | None


def matching(
    name: str, runs: np.ndarray, reference: float, error: float = 0.0, *, sd: float | None = None
) -> Figure:
    """Met if the mean is within three combined standard errors of the reference.

    `sd` is that of one run, where theory gives it. A small skewed sample understates its own.
    """
    mean = float(runs.mean())
    own_error = float(standard_error(runs)) if sd is None else sd / math.sqrt(len(runs))
    text = f"{reference:g} ± {error:g}" if error else f"{reference:g}"
    return Figure(
        name, mean, own_error, text, abs(mean - reference) <= 3 * math.hypot(own_error, error)
    )


def at_most(name: str, runs: np.ndarray | float, limit: float) -> Figure:
    mean, error = _summary(runs)
    return Figure(name, mean, error, f"at most {limit:g}", mean <= limit)


def at_least(name: str, runs: np.ndarray | float, limit: float) -> Figure:
    mean, error = _summary(runs)
    return Figure(name, mean, error, f"at least {limit:g}", mean >= limit)


def guide(name: str, runs: np.ndarray | float, reference: str = "") -> Figure:
    return Figure(name, *_summary(runs), reference, None)


def _summary(runs: np.ndarray | float) -> tuple[float, float | None]:
    error = float(standard_error(np.asarray(runs))) if np.size(runs) > 1 else None
    return float(np.mean(runs)), error
