"""`train`, and the policy that it returns, for those who have states of their own."""

import math
import warnings
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.atomic import replacing
from longgame.core.errors import InputError, MissingExtraError
from longgame.core.settings import Settings
from longgame.core.transitions import Transitions, finite_array
from longgame.offline.algorithms import METHODS, build, method_name, method_settings
from longgame.offline.algorithms.imitation import Imitation
from longgame.offline.algorithms.resact import FOR_VECTORS, ResAct
from longgame.offline.arrays import ArrayData, Scaler
from longgame.offline.catalogue import item_keys
from longgame.offline.certainty import selection_spread
from longgame.offline.check import Check, checked
from longgame.offline.held_out import FEWEST_STEPS, hold_out
from longgame.offline.loop import Callback, Curve, run_training
from longgame.offline.trained import Trained

if TYPE_CHECKING:
    import gymnasium
    import polars as pl

POLICY_VERSION = 2
_HELD_OUT = 0.1
_SCORES_AT_ONCE = 4_000_000


class _CheckSettings(Settings):
    held_out: float = Field(ge=0, le=0.5)


class Policy:
    """Maps states to actions, both in the units of the data that it was trained on."""

    def __init__(
        self,
        trained: Trained,
        states: Scaler,
        actions: Scaler,
        scalar_actions: bool,
        check: Check | None,
    ) -> None:
        self._trained, self._states, self._actions = trained, states, actions
        self._scalar_actions, self._check = scalar_actions, check

    @property
    def check(self) -> Check | None:
        """What `train` found on the episodes that it kept back, or None if it made no check."""
        return self._check

    @property
    def settings(self) -> dict[str, Any]:
        """The algorithm and the settings that it was trained with."""
        return {"algorithm": self._trained.name, **self._trained.algorithm.settings.model_dump()}

    @property
    def training_curve(self) -> Curve:
        """One row of mean metrics for each chunk of training."""
        return [dict(row) for row in self._trained.curve]

    def act(self, states: ArrayLike) -> np.ndarray:
        """Choose actions. The same state always gets the same one.

        Args:
            states: One state, or a row for each.

        Returns:
            An action for each state: a vector, or an item index. One state gives one action.
        """
        array, size = finite_array("states", states, exact=True), len(self._states.centre)
        single = array.ndim == 1 and size > 1
        batch = array[None] if single else array[:, None] if array.ndim == 1 else array
        if batch.ndim != 2 or batch.shape[1] != size:
            raise InputError(f"states must have shape (rows, {size}); it has {array.shape}.")
        actions = self._choose(self._states.scale(batch))
        if not self._trained.algorithm.shape.has_items:
            actions = self._actions.restore(actions)
            actions = actions[:, 0] if self._scalar_actions else actions
        return actions[0] if single else actions

    def run(
        self, env: "gymnasium.Env", episodes: int = 10, *, seed: int = 0, max_steps: int = 100_000
    ) -> "pl.DataFrame":
        """Play in a Gymnasium environment.

        Args:
            env: An environment with the states and actions that the policy was trained on.
            episodes: How many to play.
            seed: The first episode's seed. Each later one adds 1.
            max_steps: Where to stop an episode that does not end.

        Returns:
            One row an episode, with `episode`, `return`, `steps` and `terminated`.
        """
        from longgame.offline.rollout import play

        return play(self.act, env, episodes, seed, max_steps)

    def to_onnx(self, path: str | Path) -> None:
        """Write `act` as an ONNX model, with the input "states" and the output "actions".

        Args:
            path: The file to write. This needs the `onnx` extra.
        """
        try:
            from longgame.offline.onnx_policy import policy_model
        except ModuleNotFoundError as error:
            raise MissingExtraError("to_onnx", "onnx") from error
        model = policy_model(self._trained, self._states, self._actions, self._scalar_actions)
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(model.SerializeToString())

    def _choose(self, states: np.ndarray) -> np.ndarray:
        """`act` in the scaled units of training."""
        if not self._trained.algorithm.shape.has_items:
            return self._trained.act(states)
        rows = max(1, _SCORES_AT_ONCE // len(self._keys))
        starts = range(0, max(len(states), 1), rows)
        return np.concatenate([self._items(states[at : at + rows]) for at in starts])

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
        """Write one checksummed file, atomically. `longgame.load` opens it.

        Args:
            path: The file to write.
        """
        meta, arrays = self._trained.to_saved("policy")
        arrays |= {"states": np.stack(self._states), "actions": np.stack(self._actions)}
        check = self._check and asdict(self._check)
        meta = {"policy": meta, "scalar_actions": self._scalar_actions, "check": check}
        write_archive(path, Archive("policy", POLICY_VERSION, meta, arrays))


def load_policy(path: str | Path) -> Policy:
    saved = read_archive(path, "policy", POLICY_VERSION)
    trained = Trained.from_saved(saved.meta["policy"], saved.arrays, "policy")
    scalers = Scaler(*saved.arrays["states"]), Scaler(*saved.arrays["actions"])
    check = saved.meta.get("check")  # format 1 has none
    return Policy(trained, *scalers, saved.meta["scalar_actions"], check and Check(**check))


def train(
    data: Transitions,
    algorithm: str = "resact",
    *,
    preset: str | None = None,
    checkpoint: str | Path | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Policy:
    """Learn a policy from logged transitions, and check it on episodes that were kept back.

    Args:
        data: The logged steps.
        algorithm: "resact", or a baseline: "myopic", "imitation", "cvae", "ddpg", "td3", "td3+bc",
            "bcq", "iql" or "rebrac".
        preset: "paper" trains ResAct as it was published, with none of the repairs.
        checkpoint: A file. With it, the same call continues an interrupted run.
        callback: Gets the step and the metrics every few hundred steps.
        **settings: `gamma`, `steps`, `seed`, `hidden`, `batch_size` and the rest of those in
            docs/settings.md. `held_out` is the share of the data to keep back, by default 0.1.
            With 0, all is used for training and nothing is checked.

    Returns:
        The policy. Its `check` holds the estimated gain on the log, and the distance from it.

    Raises:
        InputError: If the data or a setting cannot be used.
        DivergenceError: If the values become impossible.

    Warns:
        UserWarning: If the policy has left what the log covers, if it looks worse than the log,
            or if the data is too small to check it.
    """
    if not isinstance(data, Transitions):
        raise InputError(
            f"train takes Transitions, not {type(data).__name__}. For an event log, use fit."
        )
    name = method_name(algorithm)
    share = _CheckSettings.checked({"held_out": settings.pop("held_out", _HELD_OUT)}).held_out
    kind = METHODS[name][0]
    defaults = FOR_VECTORS if kind is ResAct and data.item_vectors is None else None
    chosen = method_settings(name, settings, preset, defaults)
    arrays = ArrayData(data, chosen)
    method = build(name, chosen, arrays.shape)

    wants_check = share > 0 and kind is not Imitation  # which has no critic, and seeks no gain
    random = np.random.default_rng(chosen.seed)
    held = hold_out(data, share, random) if wants_check else None
    if held or method.splits_data:
        kept = arrays.keep_back(held.rows if held else np.empty(0, int), random)
    path = None if checkpoint is None else Path(checkpoint)
    nets, curve = run_training(method, arrays, checkpoint=path, callback=callback)
    if "critic_agreement" in curve[-1] and "latent_spread" not in settings:
        spread = {"latent_spread": selection_spread(curve[-1]["critic_agreement"])}
        method = replace(method, settings=chosen.model_copy(update=spread))
    trained, check = Trained(name, method, nets, arrays.space, arrays.value_scale, curve), None

    def policy_of(trained: Trained, check: Check | None = None) -> Policy:
        return Policy(trained, arrays.states, arrays.actions, data.action.ndim == 1, check)

    def choose(trained: Trained, states: np.ndarray) -> np.ndarray:
        actions = policy_of(trained)._choose(states)
        return np.asarray(trained.space.vectors)[actions] if arrays.shape.has_items else actions

    if held:
        # The paper takes its whole step, whatever the check finds.
        trained, check = checked(trained, choose, arrays.pool(0), kept, held, preset is None)
    if path:
        path.unlink(missing_ok=True)
    if check and check.warning:
        warnings.warn(check.warning, stacklevel=2)
    elif wants_check and not check:
        warnings.warn(
            f"The policy was not checked: {len(data):,} steps are too few to keep episodes back "
            f"(that takes {math.ceil(FEWEST_STEPS / share):,}). It may be worse than the log. "
            "Log more, or pass held_out=0 to train without the check.",
            stacklevel=2,
        )
    return policy_of(trained, check)
