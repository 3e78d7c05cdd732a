"""`Transitions` as training data: scaled once, and held whole."""

from typing import NamedTuple, TypeVar

import jax
import numpy as np

from longgame.core.archive import checksum
from longgame.core.transitions import Transitions, step_discounts
from longgame.offline.algorithm import TrainSettings
from longgame.offline.data import Batch, Shape, ValueScale, make_space

Array = TypeVar("Array", np.ndarray, jax.Array)  # JAX's when exporting to ONNX


class Scaler(NamedTuple):
    centre: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Scaler":
        centre, spread = values.mean(0, dtype=np.float64), values.std(0, dtype=np.float64)
        return cls(centre.astype("f4"), np.where(spread > 0, spread, 1).astype("f4"))

    def scale(self, values: Array) -> Array:
        return ((values - self.centre) / self.unit).astype("f4")

    def restore(self, scaled: Array) -> Array:
        return scaled * self.unit + self.centre


class ArrayData:
    def __init__(self, data: Transitions, settings: TrainSettings) -> None:
        vectors = data.item_vectors
        raw = data.action.reshape(len(data), -1) if vectors is None else vectors
        self.states, self.actions = Scaler.of(data.state), Scaler.of(raw)
        if not settings.standardise_actions:
            self.actions = Scaler(np.zeros_like(raw[0]), np.ones_like(raw[0]))
        elif vectors is not None:
            # One unit for all dimensions keeps which item is nearest to which.
            unit = np.sqrt(raw.var(0).mean()) or 1
            self.actions = self.actions._replace(unit=np.full_like(self.actions.unit, unit))

        everything = tuple(range(data.state.shape[1]))
        slow = data.slow_dims or everything
        fast = tuple(sorted(set(everything) - set(slow))) or everything
        has_items = vectors is not None
        self.shape = Shape(len(everything), raw.shape[1], slow, fast, has_items, int(has_items))

        discount = step_discounts(data, settings.gamma) * bool(settings.gamma)
        self.value_scale = ValueScale.of(data.reward, discount)
        reward = self.value_scale.reward(data.reward, discount)
        action = scaled = self.actions.scale(raw)
        if has_items:
            action = data.action
            counts = np.bincount(action, minlength=len(raw)) + 0.1
            popularity = np.log(counts / counts.mean())[None, :, None]
            self.space = make_space(
                action, reward, self.value_scale, vectors=scaled, popularity=popularity
            )
        else:
            self.space = make_space(action, reward, self.value_scale)

        state, next_state = self.states.scale(data.state), self.states.scale(data.next_state)
        settled, period = np.ones(len(data), "f4"), np.zeros(len(data), "i4")
        barred = np.empty((len(data), 0), "i4")
        self._steps = Batch(
            state, action, reward, next_state, discount, settled, period, 0 * settled, barred
        )
        self.fingerprint = checksum("", {**self._steps._asdict(), "actions": raw})

    def keep_back(self, rows: np.ndarray, random: np.random.Generator) -> Batch:
        """Take those rows out of training, and shuffle the rest, so that its quarters are alike."""
        kept = Batch(*(column[rows] for column in self._steps))
        rest = random.permutation(np.delete(np.arange(len(self._steps.state)), rows))
        self._steps = Batch(*(column[rest] for column in self._steps))
        self.fingerprint = checksum(self.fingerprint, {"rows": rest})
        return kept

    def pool(self, chunk: int) -> Batch:
        return self._steps
