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

    `action` holds vectors, or indices into `item_vectors`. `terminated` marks steps after which
    nothing more can be earned; `truncated` marks those where the record merely stops, and does not
    end the bootstrap. `discount` gives each step's own discount, in place of `gamma`. `slow_dims`
    is the number of leading state dimensions that describe earlier sessions, or their positions;
    without it, both of ResAct's encoders see the whole state. `user` and `propensity` (the logging
    policy's probability or density of the action) serve evaluation.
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
        self.state = _matrix("state", state)
        rows = len(self.state)
        self.next_state = _matrix("next_state", next_state)
        if self.next_state.shape != self.state.shape:
            raise InputError(
                f"next_state has shape {self.next_state.shape} and state has {self.state.shape}. "
                "They must be the same."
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
        """From a Minari dataset, or the id of a local one. Discrete actions become items."""
        return _minari().read(dataset, item_vectors)

    def to_minari(self, dataset_id: str) -> Any:
        """Write a new local Minari dataset, and return it. Rows that follow on make an episode."""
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


def finite_array(name: str, values: Any) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            array = np.array(values, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers ({error}).") from error
    _require(name, array, np.isfinite(array), "finite (no NaN, and within float32)")
    return array


def _require(name: str, values: np.ndarray, holds: np.ndarray, rule: str) -> None:
    if not holds.all():
        where = tuple(np.argwhere(~np.atleast_1d(holds))[0])
        raise InputError(
            f"{name} must be {rule}, but row {where[0]} has {np.atleast_1d(values)[where]}. "
            "Correct or drop such rows."
        )


def _matrix(name: str, values: ArrayLike) -> np.ndarray:
    array = finite_array(name, values)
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
