"""Checks on what users pass in. Each returns the value in the form that the learners keep."""

import math
import operator
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longgame.core.errors import InputError

# Squares and sums of accepted numbers must stay finite.
LARGEST_NUMBER = 1e100
# An outcome this many sds from what a prior expects shows that its units are wrong.
FAR_SDS = 8
OUTCOMES_CHECKED = 20  # where checking is costly; wrong units show at once
MOST_WEIGHT = 1e9


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) <= LARGEST_NUMBER:
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if not low <= result <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} must be {allowed}, not {value}.")
    return result


def positive(name: str, value: Any) -> float:
    result = number(name, value)
    if result < 1 / LARGEST_NUMBER:
        raise InputError(f"{name} must be above zero, not {value}.")
    return result


def weight(value: Any) -> float:
    return number("weight", value, 0, MOST_WEIGHT)


def whole(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    try:
        result = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}.") from None
    if not low <= result <= high:
        allowed = f"at least {low}" if high == math.inf else f"between {low} and {high:,}"
        raise InputError(f"{name} must be {allowed}, not {result}.")
    return result


def one_of(name: str, value: str, *allowed: str) -> str:
    if value not in allowed:
        raise InputError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")
    return value


def array(name: str, value: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A copy of `value` as finite floats."""
    try:
        result = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers ({error}).") from error
    if shape is not None and result.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {result.shape}.")
    if np.vdot(result, result) <= LARGEST_NUMBER**2:  # the quickest test that passes most
        return result
    finite = np.abs(result) <= LARGEST_NUMBER
    if not finite.all():
        raise InputError(f"{name} must be finite, but {_first(result, ~finite)}.")
    return result


def each(name: str, value: ArrayLike, size: int) -> np.ndarray:
    """`size` numbers, from that many or from one for all."""
    result = array(name, value)
    return np.full(size, result) if result.ndim == 0 else array(name, result, (size,))


def each_positive(name: str, value: ArrayLike, size: int) -> np.ndarray:
    result = each(name, value, size)
    positive(name, result.min())
    return result


def probabilities(name: str, value: ArrayLike, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """An array whose last axis holds distributions."""
    result = np.atleast_1d(array(name, value, shape))
    if (result < 0).any():
        raise InputError(f"{name} cannot be negative, but {_first(result, result < 0)}.")
    totals = result.sum(axis=-1)
    wrong = np.abs(totals - 1) > 1e-6
    if wrong.any():
        raise InputError(f"{name} must sum to one, but the sum {_first(totals, wrong, '')}.")
    return result / totals[..., None]


def warn_if_far(name: str, value: float, mean: float, sd: float) -> bool:
    """Warn, and return True, if a value is beyond belief. Call it before anything is changed."""
    if not abs(value - mean) > FAR_SDS * sd > 0:
        return False
    cure = "the units of prior_mean, prior_sd and noise_sd"
    warn_of_prior(f"{name} {value:.4g}", f"{mean:.4g} ± {sd:.2g}", cure)
    return True


def warn_of_prior(seen: str, expected: str, cure: str) -> None:
    warnings.warn(
        f"{seen} is far outside the prior that was given, which expects {expected}, so the "
        f"learner may explore too little. Check {cure}.",
        stacklevel=5,
    )


def rows(name: str, value: Any) -> list[Any]:
    """A batch's entries. A frame gives a dictionary for each row, where iterating gives columns."""
    if hasattr(value, "columns"):
        return value.to_dicts() if hasattr(value, "to_dicts") else value.to_dict("records")
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise InputError(f"{name} must have an entry for each outcome, not {str(value)[:80]}.")
    return list(value)


def generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else whole("seed", seed, low=0))


def _first(values: np.ndarray, wrong: np.ndarray, subject: str = "the value ") -> str:
    place = np.argwhere(wrong)[0].tolist()
    return f"{subject}{f'at {place} ' if place else ''}is {values[tuple(place)]:g}"
