"""A method with its trained networks, in the scaled units of training."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from longgame.offline import compile_cache
from longgame.offline.algorithm import Algorithm, Nets, Proposal
from longgame.offline.algorithms import METHODS, build
from longgame.offline.algorithms.resact import FORMAT_1, ResAct
from longgame.offline.data import Shape, Space, ValueScale
from longgame.offline.loop import Curve
from longgame.offline.trees import from_arrays, to_arrays

_LARGEST_BATCH = 1024


@dataclass(frozen=True, eq=False)
class Trained:
    name: str
    algorithm: Algorithm
    nets: Nets
    space: Space
    value_scale: ValueScale
    curve: Curve

    def act(self, states: np.ndarray) -> np.ndarray:
        return self.apply(_act, states)

    def propose(self, states: np.ndarray) -> Proposal:
        return self.apply(_propose, states)

    def value(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Scaled values of n actions for each state: (rows, state) and (rows, n, action) in."""
        return self.apply(_value, states, actions)

    def features(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """ResAct's first critic's last hidden layer, for the same inputs as `value`."""
        return self.apply(_features, states, actions)

    def apply(self, function: Callable, *inputs: np.ndarray) -> Any:
        """`function(algorithm, nets, space, *inputs)`, in a few batch sizes: each is compiled."""
        rows, results = len(inputs[0]), []
        for start in range(0, max(rows, 1), _LARGEST_BATCH):
            count = min(rows - start, _LARGEST_BATCH)
            size = next(size for size in (1, 32, 256, _LARGEST_BATCH) if size >= count)
            parts = [_filled(array[start : start + count], size) for array in inputs]
            result = _compiled(function, *self._flat, *parts)
            results.append(jax.tree.map(lambda leaf, n=count: np.asarray(leaf)[:n], result))
        if len(results) == 1:
            return results[0]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)

    @cached_property
    def _flat(self) -> tuple[Algorithm, Any, list[jax.Array]]:
        compile_cache.enable()
        settings = self.algorithm.settings.model_copy(update={"seed": 0, "steps": 1, "gamma": 0})
        leaves, structure = jax.tree.flatten((self.nets, self.space))
        return replace(self.algorithm, settings=settings), structure, leaves

    def __getstate__(self) -> dict[str, Any]:
        """Without `_flat`: Equinox's tree structures do not survive the trip to a Ray worker."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def without_catalogue(self) -> "Trained":
        """For a model that keeps its own, fresher catalogue."""
        space = self.space
        empty = {
            name: jax.device_put(np.empty((0,) * getattr(space, name).ndim, "f4"))
            for name in ("vectors", "popularity", "frequency", "effect")
        }
        return replace(self, space=replace(space, **empty))

    def to_saved(self, prefix: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        meta = {
            "name": self.name,
            "settings": self.algorithm.settings.model_dump(),
            "shape": asdict(self.algorithm.shape),
            "value_scale": list(self.value_scale),
            "curve": self.curve,
        }
        return meta, to_arrays(self.nets, prefix) | to_arrays(self.space, f"{prefix}.space")

    @classmethod
    def from_saved(
        cls, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray], prefix: str
    ) -> "Trained":
        method = METHODS[meta["name"]][0]
        settings = method.Settings.checked(
            (FORMAT_1 if method is ResAct else {}) | meta["settings"]
        )
        sizes: dict[str, Any] = {
            name: tuple(size) if isinstance(size, list) else size
            for name, size in meta["shape"].items()
        }
        algorithm = build(meta["name"], settings, Shape(**sizes))
        arrays = {f"{prefix}.actor.step": np.ones((), "f4"), **arrays}  # format 1 has none
        nets = from_arrays(algorithm.init(np.random.default_rng(0)), arrays, prefix)
        space = Space(*(jax.device_put(arrays[f"{prefix}.space.{f.name}"]) for f in fields(Space)))
        scale = ValueScale(*meta["value_scale"])
        return cls(meta["name"], algorithm, nets, space, scale, meta["curve"])


def _filled(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) == rows:
        return np.asarray(array, np.float32)
    filled = np.zeros((rows, *array.shape[1:]), np.float32)
    filled[: len(array)] = array
    return filled


@partial(jax.jit, static_argnums=(0, 1, 2))
def _compiled(
    function: Callable, algorithm: Algorithm, structure: Any, leaves: list, *inputs: jax.Array
) -> Any:
    return function(algorithm, *jax.tree.unflatten(structure, leaves), *inputs)


def _act(algorithm: Algorithm, nets: Nets, space: Space, states: jax.Array) -> jax.Array:
    return algorithm.act(nets, states, space)


def _propose(algorithm: Algorithm, nets: Nets, space: Space, states: jax.Array) -> Proposal:
    return algorithm.propose(nets, states, space)


def _value(
    algorithm: Algorithm, nets: Nets, space: Space, states: jax.Array, actions: jax.Array
) -> jax.Array:
    return algorithm.value(nets, states[:, None], actions, space)


def _features(
    algorithm: Algorithm, nets: Nets, _: Space, states: jax.Array, actions: jax.Array
) -> jax.Array:
    return nets.critic.first.features(states[:, None], actions)
