"""The loop that trains the sequence model and the feedback heads.

JAX sees only the rows of the item table that a batch uses, and returns their gradients. So a step
costs the same for any catalogue, and all logs share one compiled program. The table is updated by
row-wise Adagrad, and the other weights by Adam. What is judged and kept is a running average.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from numba import njit

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.errors import DivergenceError, StorageError
from longgame.offline.loop import CHECKPOINT_SECONDS, Callback, Curve, Progress
from longgame.offline.trees import from_arrays, to_arrays

_CHECKPOINT_KIND, _CHECKPOINT_VERSION = "relevance checkpoint", 1
_ADAM = optax.scale_by_adam(b2=0.98)


class Batch(NamedTuple):
    slots: np.ndarray  # rows of the item table; row 0 is for items that have none, and stays zero
    inputs: Any
    size: int  # examples that are not padding


class Objective(NamedTuple):
    loss: Callable[[Any, jax.Array, Any], jax.Array]  # of weights, rows and inputs; a sum
    rate: float  # Adam's
    decay: float
    table_rate: float
    table_decay: float
    tolerance: float  # a smaller fall in the validation loss is no progress
    patience: int  # rounds without progress, after which training stops


class Parameters(NamedTuple):
    weights: Any
    table: np.ndarray


class Learner(NamedTuple):
    now: Parameters
    average: Parameters
    best: Parameters
    moments: Any
    squares: np.ndarray  # Adagrad's sums, by row

    @classmethod
    def new(cls, start: Parameters, squares: np.ndarray | None = None) -> "Learner":
        zeros = jax.tree.map(np.zeros_like, start.weights)
        moments = optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)
        sums = np.zeros(len(start.table), np.float32) if squares is None else squares
        return cls(start, start, start, moments, sums)


@dataclass(eq=False)
class Run:
    """The phases of one fit, which share a checkpoint and a count of progress."""

    identity: str
    seed: int
    steps: int
    phases: int
    checkpoint: Path | None
    callback: Callback | None
    _reached: dict[str, tuple[dict[str, np.ndarray], Curve]] = field(default_factory=dict)
    _begun: int = 0
    _saved_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if self.checkpoint is None or not self.checkpoint.exists():
            return
        try:
            saved = read_archive(self.checkpoint, _CHECKPOINT_KIND, _CHECKPOINT_VERSION)
        except StorageError as error:
            raise StorageError(f"{error} Delete it to train from the start.") from error
        if saved.meta["run"] == self.identity:
            for name, curve in saved.meta["curves"].items():
                arrays = {key: x for key, x in saved.arrays.items() if key.startswith(f"{name}.")}
                self._reached[name] = arrays, curve

    def train(
        self,
        name: str,
        objective: Objective,
        learner: Learner,
        draw: Callable[[np.random.Generator], Batch],
        validation: Sequence[Batch],
        steps: int,
        round_steps: int,
    ) -> tuple[Learner, Curve]:
        """Train for `steps`, or until the loss on `validation`, if there is any, stops falling."""
        phase, curve, steps = self._begun, Curve(), min(steps, self.steps)
        self._begun += 1
        if name in self._reached:
            arrays, curve = self._reached[name]
            learner = jax.device_get(from_arrays(learner, arrays, name))
        while (done := len(curve) * round_steps) < steps and not _stalled(curve, objective):
            random = np.random.default_rng([self.seed, phase, len(curve)])
            count = min(round_steps, steps - done)
            learner, loss = _round(objective, learner, partial(draw, random), count, not curve)
            if not math.isfinite(loss):
                raise DivergenceError(
                    f"Training the {name} diverged by step {done + count}: its loss became NaN or "
                    "infinite. Look for extreme numbers among the features and the item vectors."
                )
            metrics = {"loss": loss}
            if validation:
                metrics["validation"] = _loss(objective, learner.average, validation)
            if not validation or all(metrics["validation"] < at["validation"] for at in curve):
                learner = learner._replace(best=learner.average)
            curve = [*curve, {"step": done + count, **metrics}]
            if self.checkpoint:
                self._reached[name] = to_arrays(learner, name), curve
                if time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
                    self.save()
            if self.callback:
                step = phase * self.steps + done + count
                self.callback(Progress(step, self.phases * self.steps, metrics))
        return learner, curve

    def save(self) -> None:
        if self.checkpoint and self._reached:
            curves = {name: curve for name, (_, curve) in self._reached.items()}
            arrays = {key: x for part, _ in self._reached.values() for key, x in part.items()}
            meta = {"run": self.identity, "curves": curves}
            write_archive(
                self.checkpoint, Archive(_CHECKPOINT_KIND, _CHECKPOINT_VERSION, meta, arrays)
            )
            self._saved_at = time.monotonic()


def best_step(curve: Curve) -> int:
    """The step whose weights were kept."""
    best = min(reversed(curve), key=lambda at: at.get("validation", 0), default={"step": 0})
    return int(best["step"])


def _stalled(curve: Curve, objective: Objective) -> bool:
    losses = [at["validation"] for at in curve if "validation" in at]
    earlier, latest = losses[: -objective.patience], losses[-objective.patience :]
    return bool(earlier) and min(latest) > min(earlier) - objective.tolerance


def _round(
    objective: Objective, learner: Learner, draw: Callable[[], Batch], steps: int, first: bool
) -> tuple[Learner, float]:
    """It changes nothing in `learner`, so an interrupt leaves a whole one behind."""
    weights, moments = learner.now.weights, learner.moments
    table, squares = learner.now.table.copy(), learner.squares.copy()
    places, total, size = np.full(len(table), -1, np.int32), 0.0, 0
    rates = np.array([objective.rate, objective.decay], np.float32)
    for _ in range(steps):
        batch = draw()
        loss, weights, moments, gradients = _step(
            objective.loss, weights, moments, table.take(batch.slots, 0), batch.inputs, rates
        )
        rate, decay = objective.table_rate, objective.table_decay
        _adagrad(table, squares, places, batch.slots, np.asarray(gradients), rate, decay)
        total, size = total + float(loss), size + batch.size
    now = Parameters(jax.device_get(weights), table)
    average = now if first else jax.tree.map(lambda a, b: (a + b) / 2, learner.average, now)
    return Learner(now, average, learner.best, jax.device_get(moments), squares), total / size


@partial(jax.jit, static_argnums=0)
def _step(
    loss: Callable, weights: Any, moments: Any, rows: jax.Array, inputs: Any, rates: jax.Array
) -> tuple[jax.Array, Any, Any, jax.Array]:
    value, (slopes, row_slopes) = jax.value_and_grad(loss, (0, 1))(weights, rows, inputs)
    updates, moments = _ADAM.update(slopes, moments)
    weights = jax.tree.map(
        lambda x, update: x - rates[0] * (update + rates[1] * x * (x.ndim > 1)), weights, updates
    )
    return value, weights, moments, row_slopes


@partial(jax.jit, static_argnums=0)
def _forward(loss: Callable, weights: Any, rows: jax.Array, inputs: Any) -> jax.Array:
    return loss(weights, rows, inputs)


def _loss(objective: Objective, at: Parameters, batches: Sequence[Batch]) -> float:
    sums = (_forward(objective.loss, at.weights, at.table[b.slots], b.inputs) for b in batches)
    return sum(map(float, sums)) / sum(batch.size for batch in batches)


@njit(cache=True, fastmath=True, error_model="numpy")
def _adagrad(
    table: np.ndarray,
    squares: np.ndarray,
    places: np.ndarray,
    slots: np.ndarray,
    gradients: np.ndarray,
    rate: float,
    decay: float,
) -> None:
    """`places` is scratch space by row, all -1 before and after."""
    dims = table.shape[1]
    sums = np.zeros(gradients.shape, np.float32)
    for index, slot in enumerate(slots):
        if places[slot] < 0:
            places[slot] = index
        place = places[slot]
        for dim in range(dims):
            sums[place, dim] += gradients[index, dim]
    for index, slot in enumerate(slots):
        if places[slot] == index and slot > 0:
            square = np.float32(0)
            for dim in range(dims):
                square += sums[index, dim] ** 2
            squares[slot] += square / dims
            step = np.float32(rate / np.sqrt(squares[slot] + 1))
            keep = np.float32(1 / (1 + step * decay))
            for dim in range(dims):
                table[slot, dim] = keep * (table[slot, dim] - step * sums[index, dim])
        places[slot] = -1
