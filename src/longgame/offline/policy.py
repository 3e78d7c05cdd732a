"""`train`, and the policy that it returns, for those who have states of their own."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.atomic import replacing
from longgame.core.errors import InputError, MissingExtraError
from longgame.core.transitions import Transitions, finite_array
from longgame.offline.algorithms import build, method_name, method_settings
from longgame.offline.arrays import ArrayData, Scaler
from longgame.offline.catalogue import item_keys
from longgame.offline.loop import Callback, Curve, run_training
from longgame.offline.trained import Trained

if TYPE_CHECKING:
    import gymnasium
    import polars as pl

POLICY_VERSION = 1
_SCORES_AT_ONCE = 4_000_000


class Policy:
    """Maps states to actions, both in the units of the data that it was trained on."""

    def __init__(
        self, trained: Trained, states: Scaler, actions: Scaler, scalar_actions: bool
    ) -> None:
        self._trained, self._states, self._actions = trained, states, actions
        self._scalar_actions = scalar_actions

    @property
    def settings(self) -> dict[str, Any]:
        return {"algorithm": self._trained.name, **self._trained.algorithm.settings.model_dump()}

    @property
    def training_curve(self) -> Curve:
        """One row of mean metrics for each chunk of training."""
        return [dict(row) for row in self._trained.curve]

    def act(self, states: ArrayLike) -> np.ndarray:
        """An action for each state: a vector, or an item index. One state gives one action."""
        array, size = finite_array("states", states, exact=True), len(self._states.centre)
        single = array.ndim == 1 and size > 1
        batch = array[None] if single else array[:, None] if array.ndim == 1 else array
        if batch.ndim != 2 or batch.shape[1] != size:
            raise InputError(f"states must have shape (rows, {size}); it has {array.shape}.")
        scaled = self._states.scale(batch)
        if self._trained.algorithm.shape.has_items:
            rows = max(1, _SCORES_AT_ONCE // len(self._keys))
            starts = range(0, max(len(scaled), 1), rows)
            actions = np.concatenate([self._items(scaled[at : at + rows]) for at in starts])
        else:
            actions = self._actions.restore(self._trained.act(scaled))
            actions = actions[:, 0] if self._scalar_actions else actions
        return actions[0] if single else actions

    def run(
        self, env: "gymnasium.Env", episodes: int = 10, *, seed: int = 0, max_steps: int = 100_000
    ) -> "pl.DataFrame":
        """Play in a Gymnasium environment. One row an episode: return, steps and terminated."""
        from longgame.offline.rollout import play

        return play(self.act, env, episodes, seed, max_steps)

    def to_onnx(self, path: str | Path) -> None:
        """Write `act` as an ONNX model, with the input "states" and the output "actions"."""
        try:
            from longgame.offline.onnx_policy import policy_model
        except ModuleNotFoundError as error:
            raise MissingExtraError("to_onnx", "onnx") from error
        model = policy_model(self._trained, self._states, self._actions, self._scalar_actions)
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(model.SerializeToString())

    def _scores(self, states: np.ndarray) -> np.ndarray:
        behaviour, shift = self._trained.propose(states)
        return np.asarray(shift if behaviour is None else behaviour + shift) @ self._keys.T

    def _items(self, states: np.ndarray) -> np.ndarray:
        scores = self._scores(states)
        count = min(self._trained.algorithm.candidates, len(self._keys))
        if count == 1:
            return scores.argmax(1)
        best = np.argpartition(scores, -count, axis=1)[:, -count:]
        values = self._trained.value(states, np.asarray(self._trained.space.vectors)[best])
        return best[np.arange(len(best)), values.argmax(1)]

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.asarray(item_keys(self._trained.space.vectors, self._trained.space.popularity[0]))

    def save(self, path: str | Path) -> None:
        """Write one checksummed file, atomically. `longgame.load` opens it."""
        meta, arrays = self._trained.to_saved("policy")
        arrays |= {"states": np.stack(self._states), "actions": np.stack(self._actions)}
        meta = {"policy": meta, "scalar_actions": self._scalar_actions}
        write_archive(path, Archive("policy", POLICY_VERSION, meta, arrays))


def load_policy(path: str | Path) -> Policy:
    saved = read_archive(path, "policy", POLICY_VERSION)
    trained = Trained.from_saved(saved.meta["policy"], saved.arrays, "policy")
    scalers = Scaler(*saved.arrays["states"]), Scaler(*saved.arrays["actions"])
    return Policy(trained, *scalers, saved.meta["scalar_actions"])


def train(
    data: Transitions,
    algorithm: str = "resact",
    *,
    preset: str | None = None,
    checkpoint: str | Path | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Policy:
    """Learn a policy from logged transitions.

    `settings` are `gamma`, `steps`, `seed`, `hidden`, `batch_size` and the rest of those in
    docs/settings.md. With `checkpoint`, a file, the same call continues an interrupted run.
    `callback` gets the step and the metrics every few hundred steps.
    """
    if not isinstance(data, Transitions):
        raise InputError(
            f"train takes Transitions, not {type(data).__name__}. For an event log, use fit."
        )
    name = method_name(algorithm)
    checked = method_settings(name, settings, preset)
    arrays = ArrayData(data, checked)
    method = build(name, checked, arrays.shape)
    path = None if checkpoint is None else Path(checkpoint)
    nets, curve = run_training(method, arrays, checkpoint=path, callback=callback)
    if path:
        path.unlink(missing_ok=True)
    trained = Trained(name, method, nets, arrays.space, arrays.value_scale, curve)
    return Policy(trained, arrays.states, arrays.actions, data.action.ndim == 1)
