"""The one training loop: chunks of compiled steps, watched, reported and checkpointed."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import jax
import numpy as np

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.errors import DivergenceError, StorageError
from longgame.core.resource_checks import require_memory
from longgame.offline import compile_cache
from longgame.offline.algorithm import Algorithm, Nets
from longgame.offline.data import Batch, Dataset, ValueScale
from longgame.offline.devices import on_every_device, on_one_device
from longgame.offline.trees import from_arrays, to_arrays
from longgame.offline.update import Learner, Schedule, new_learner, run_rounds

CHUNK_STEPS = 250
CHECKPOINT_SECONDS = 5.0
_CHECKPOINT_VERSION = 1

Curve = list[dict[str, float]]


@dataclass(frozen=True)
class Progress:
    """What a callback is told after each chunk. `metrics` are means over the chunk."""

    step: int
    steps: int
    metrics: Mapping[str, float]


Callback = Callable[[Progress], None]


def run_training(
    algorithm: Algorithm,
    data: Dataset,
    *,
    checkpoint: Path | None = None,
    callback: Callback | None = None,
) -> tuple[Nets, Curve]:
    """Train, continuing from `checkpoint` if it is of this very run. The caller deletes it."""
    compile_cache.enable()
    settings = algorithm.settings
    rounds = math.ceil(settings.steps / settings.actor_every)
    chunk_rounds = CHUNK_STEPS // settings.actor_every
    run = f"{algorithm!r} on {data.fingerprint}"
    _require_room(algorithm)
    learner, curve = _resume(checkpoint, run, new_learner(algorithm))
    program = replace(algorithm, settings=settings.model_copy(update=_NOT_COMPILED))
    drawn, saved_at = None, time.monotonic()
    # One name for both, so that an interrupt cannot fall between their updates.
    done = on_every_device(learner), curve
    space = on_every_device(data.space)
    try:
        for chunk in range(len(curve), math.ceil(rounds / chunk_rounds)):
            if (fresh := data.pool(chunk)) is not drawn:
                drawn, pool = fresh, on_every_device(_padded(fresh))
                shapes = tuple(each.shape for each in jax.tree.leaves((pool, space)))
                compile_cache.make_room_for((program, shapes))
            schedule = Schedule(np.uint32(settings.seed), np.int32(rounds), np.int32(len(fresh[0])))
            first, last = chunk * chunk_rounds, min((chunk + 1) * chunk_rounds, rounds)
            learner, means = run_rounds(program, done[0], pool, space, schedule, first, last)
            step = min(last * settings.actor_every, settings.steps)
            metrics = _checked(jax.device_get(means), learner.nets, data.value_scale, step)
            done = learner, [*done[1], {"step": step, **metrics}]
            if checkpoint and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                _save(checkpoint, run, *done)
                saved_at = time.monotonic()
            if callback:
                callback(Progress(step, settings.steps, metrics))
    except KeyboardInterrupt:
        if checkpoint:
            _save(checkpoint, run, *done)
        raise
    return on_one_device(done[0].nets), done[1]


_NOT_COMPILED = {"seed": 0, "steps": 1, "gamma": 0.0}  # these reach the program as arrays


def _require_room(algorithm: Algorithm) -> None:
    """One network's weights, with their targets, moments and gradients, and its activations."""
    settings = algorithm.settings
    sizes = algorithm.shape.state, *settings.hidden
    weights = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
    needed = 4 * (9 * weights + 2 * settings.batch_size * sum(sizes))
    require_memory(needed, "Training", "Lower hidden or batch_size.")


def _padded(pool: Batch) -> Batch:
    """Round the rows up, so that logs of about the same size share one compiled program."""
    rows = len(pool.state)
    block = 2 ** max(rows.bit_length() - 2, 10)
    extra = -rows % block
    return jax.tree.map(
        lambda column: np.pad(column, [(0, extra)] + [(0, 0)] * (column.ndim - 1)), pool
    )


def _checked(
    means: Mapping[str, np.ndarray], nets: Nets, scale: ValueScale, step: int
) -> dict[str, float]:
    """The metrics, with Q in the reward's units, unless training has diverged."""
    metrics = {name: float(value) for name, value in means.items()}
    remedy = "Lower the learning rates or gamma, or use a method that stays nearer to the log."
    broken = [name for name, value in metrics.items() if not math.isfinite(value)]
    if broken or not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(nets)):
        what = ", ".join(broken) or "the weights"
        raise DivergenceError(
            f"Training diverged by step {step}: {what} became NaN or infinite. {remedy}"
        )
    if "q" in metrics:
        scaled, slack = metrics["q"], 1 + 0.25 * (scale.high - scale.low)
        q, low, high = (scale.offset + scale.unit * x for x in (scaled, scale.low, scale.high))
        if not scale.low - slack <= scaled <= scale.high + slack:
            raise DivergenceError(
                f"Training diverged by step {step}: the critic's mean value is {q:.4g}, but the "
                f"rewards only allow {low:.4g} to {high:.4g}. {remedy}"
            )
        metrics["q"] = q
    return metrics


def _save(path: Path, run: str, learner: Learner, curve: Curve) -> None:
    meta = {"run": run, "curve": curve}
    write_archive(path, Archive("checkpoint", _CHECKPOINT_VERSION, meta, to_arrays(learner, "at")))


def _resume(path: Path | None, run: str, fresh: Learner) -> tuple[Learner, Curve]:
    if path is None or not path.exists():
        return fresh, []
    try:
        saved = read_archive(path, "checkpoint", _CHECKPOINT_VERSION)
    except StorageError as error:
        raise StorageError(f"{error} Delete it to train from the start.") from error
    if saved.meta["run"] != run:
        return fresh, []
    return from_arrays(fresh, saved.arrays, "at"), saved.meta["curve"]
