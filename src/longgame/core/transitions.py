"""Logged decisions, for those who have states of their own."""

import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longgame.core.errors import InputError, MissingExtraError


class Transitions:
    """One row a step: what was known, what was done, and what came of it.

    Args:
        state: What was known at each step, as rows of numbers. They are kept as float32, unless
            that would lose a column's variation before it is scaled.
        action: Vectors, or indices into `item_vectors`.
        reward: What each step earned.
        next_state: What was known afterwards.
        terminated: Marks steps after which nothing more can be earned.
        truncated: Marks steps where the record merely stops. The next state still has its value.
        item_vectors: A row of features for each item, where actions are items.
        user: Whose step each is, for evaluation.
        propensity: The logging policy's probability or density of the action, for evaluation.
        discount: Each step's own discount, in place of `gamma`.
        slow_dims: The number of leading state dimensions that describe earlier sessions, or their
            positions. Without it, both of ResAct's encoders see the whole state.
    """

    def __init__(
        self,
        *,
        state: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_state: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        item_vectors: ArrayLike | None = None,
        user: ArrayLike | None = None,
        propensity: ArrayLike | None = None,
        discount: ArrayLike | None = None,
        slow_dims: int | Sequence[int] | None = None,
    ) -> None:
        self.state = _matrix("state", state, exact=True)
        rows = len(self.state)
        self.next_state = _matrix("next_state", next_state, exact=True)
        if self.next_state.shape != self.state.shape:
            raise InputError(
                f"next_state has shape {self.next_state.shape} and state has {self.state.shape}. "
                "They must be the same."
            )
        if _fits_float32(self.state):
            self.state, self.next_state = (
                each.astype(np.float32, copy=False) for each in (self.state, self.next_state)
            )
        self.item_vectors = None if item_vectors is None else _matrix("item_vectors", item_vectors)
        self.action = _actions(action, rows, self.item_vectors)
        self.reward = _column("reward", finite_array("reward", reward), rows)
        self.terminated = _flags("terminated", terminated, rows)
        self.truncated = _flags(
            "truncated", np.zeros(rows) if truncated is None else truncated, rows
        )
        self.user = None if user is None else _column("user", np.asarray(user).astype(str), rows)
        self.propensity = None
        if propensity is not None:
            self.propensity = _column("propensity", finite_array("propensity", propensity), rows)
            _require("propensity", self.propensity, self.propensity > 0, "above 0")
            if self.item_vectors is not None:
                _require("propensity", self.propensity, self.propensity <= 1, "at most 1 for items")
        self.discount = None
        if discount is not None:
            values = finite_array("discount", discount)
            steps = _column("discount", values if values.ndim else np.full(rows, values), rows)
            _require("discount", steps, (steps >= 0) & (steps <= 1), "between 0 and 1")
            self.discount = steps
        self.slow_dims = _slow_positions(slow_dims, self.state.shape[1])

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        kind = "vector" if self.item_vectors is None else "item"
        return f"Transitions({len(self):,} steps, {self.state.shape[1]} state dims, {kind} actions)"

    @staticmethod
    def from_minari(dataset: Any, *, item_vectors: ArrayLike | None = None) -> "Transitions":
        """Read a Minari dataset. Observations are flattened as Gymnasium flattens them.

        Args:
            dataset: The dataset, or the id of a local one.
            item_vectors: Features of discrete actions, which become items. One-hot by default.

        Returns:
            Its steps, episode after episode.
        """
        return _minari().read(dataset, item_vectors)

    def to_minari(self, dataset_id: str) -> Any:
        """Write a new local Minari dataset. Rows that follow on make an episode.

        Args:
            dataset_id: A new id, such as "shop/feed-v0".

        Returns:
            The dataset.
        """
        return _minari().write(self, dataset_id)


def _minari() -> ModuleType:
    try:
        return importlib.import_module("longgame.core.minari_format")
    except ModuleNotFoundError as error:
        raise MissingExtraError("Minari", "minari") from error


def step_discounts(data: Transitions, gamma: float) -> np.ndarray:
    """What the next state's value is worth at each step: nothing after a termination."""
    discount = gamma if data.discount is None else data.discount
    return np.where(data.terminated, 0, discount).astype(np.float32)


def finite_array(name: str, values: Any, *, exact: bool = False) -> np.ndarray:
    """The values as float32. With `exact`, those that came with more digits stay float64."""
    try:
        with np.errstate(over="ignore"):
            array = np.array(values, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers ({error}).") from error
    _require(name, array, np.isfinite(array), "finite (no NaN, and within float32)")
    if exact and getattr(values, "dtype", None) != np.float32:
        return np.array(values, dtype=np.float64)
    return array


def _fits_float32(states: np.ndarray) -> bool:
    """Not if a column varies by little beside its size, as ten minutes of Unix seconds do."""
    low, high = states.min(axis=0), states.max(axis=0)
    resolution = np.maximum(np.abs(low), np.abs(high)) * np.finfo(np.float32).eps
    is_constant = high - low <= resolution * 1e-6  # but for float64's own rounding
    return bool((is_constant | (high - low >= 1e4 * resolution)).all())


def _require(name: str, values: np.ndarray, holds: np.ndarray, rule: str) -> None:
    if not holds.all():
        where = tuple(np.argwhere(~np.atleast_1d(holds))[0])
        raise InputError(
            f"{name} must be {rule}, but row {where[0]} has {np.atleast_1d(values)[where]}. "
            "Correct or drop such rows."
        )


def _matrix(name: str, values: ArrayLike, *, exact: bool = False) -> np.ndarray:
    array = finite_array(name, values, exact=exact)
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{name} must have shape (rows, dimensions) and not be empty; it has {array.shape}."
        )
    return array.reshape(len(array), -1)


def _column(name: str, array: np.ndarray, rows: int) -> np.ndarray:
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name} has shape {array.shape}, but state has {rows} rows. Give one value a row."
        )
    return array.reshape(rows)


def _flags(name: str, values: ArrayLike, rows: int) -> np.ndarray:
    array = _column(name, finite_array(name, values), rows)
    _require(name, array, (array == 0) | (array == 1), "true or false")
    return array.astype(bool)


def _actions(action: ArrayLike, rows: int, item_vectors: np.ndarray | None) -> np.ndarray:
    array = finite_array("action", action)
    if item_vectors is not None:
        items = _column("action (indices into item_vectors)", np.asarray(action, float), rows)
        valid = (items == np.round(items)) & (items >= 0) & (items < len(item_vectors))
        _require("action", items, valid, f"an item index from 0 to {len(item_vectors) - 1}")
        return items.astype(np.int32)
    if array.ndim == 1 and np.asarray(action).dtype.kind in "iub":
        raise InputError(
            "action holds whole numbers, which are item indices and need item_vectors= (np.eye(n) "
            "serves for a few unrelated actions). For a continuous action, pass floats."
        )
    if array.ndim not in (1, 2) or len(array) != rows or not array.size:
        raise InputError(f"action has shape {array.shape}, but state has {rows} rows.")
    return array


def _slow_positions(slow_dims: int | Sequence[int] | None, size: int) -> tuple[int, ...] | None:
    if slow_dims is None:
        return None
    given = np.arange(slow_dims) if isinstance(slow_dims, int | np.integer) else np.array(slow_dims)
    positions = np.unique(given)
    if given.dtype.kind not in "iu" or not (
        0 < len(positions) < size and positions[0] >= 0 and positions[-1] < size
    ):
        raise InputError(
            f"slow_dims must pick some, but not all, of the state's {size} dimensions, as a count "
            f"or as positions; it is {slow_dims!r}."
        )
    return tuple(positions.tolist())
