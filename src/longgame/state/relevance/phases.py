"""A network's two phases: training until validation stops improving, and a last pass."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longgame.offline.loop import Curve
from longgame.state.relevance.examples import BATCH_CHUNKS, Examples, Source, with_slots
from longgame.state.relevance.objectives import Feedback, NextItem
from longgame.state.relevance.sequence import normal
from longgame.state.relevance.training import Batch, Learner, Parameters, Run, best_step

_VALIDATION_BATCHES = 8
_UNVALIDATED_PASSES = 5
_ROUND_STEPS = 20, 100  # between checks: a pass, within these bounds
_LAST_PASSES = 0.6  # over the held-out events, as a share of the passes over the others


class Periods(NamedTuple):
    """Timeline rows."""

    training: np.ndarray
    validation: np.ndarray
    held_out: np.ndarray  # the validation and test periods

    def where(self, wanted: np.ndarray) -> "Periods":
        return Periods(*(rows[wanted[rows]] for rows in self))


class Trained(NamedTuple):
    weights: Any
    table: np.ndarray
    slots: np.ndarray  # each item's row of the table, and last 0 for an unknown item


def train_network(
    run: Run,
    name: str,
    source: Source,
    periods: Periods,
    weights: Any,
    task_of: Callable[[np.ndarray, np.ndarray], NextItem | Feedback],
    random: np.random.Generator,
) -> tuple[Trained, Trained, Curve]:
    """The network to judge, the one to serve, and the first one's training curve.

    `task_of` takes the items' slots and the rows that are trained on.
    """
    items = source.timeline.item
    old = source.examples(periods.training, random)
    slots = with_slots(np.zeros(source.n_items + 1, np.int32), items[old.rows])
    task = task_of(slots, old.rows)
    table = normal(random, slots.max() + 1, task.dims, sd=task.start_sd)
    table[0] = 0
    checked = source.examples(periods.validation, random)
    readings = source.read_once(checked, _VALIDATION_BATCHES, random)
    validation = [task.batch(reading, random, training=False) for reading in readings]

    def draw(random: np.random.Generator) -> Batch:
        which = random.integers(len(old.chunks.first), size=BATCH_CHUNKS)
        return task.batch(source.read(old, which), random, training=True)

    steps = run.steps if validation and len(old.rows) else _UNVALIDATED_PASSES * old.batches
    # A log of less than a few batches is learnt by heart within the shortest usual round.
    round_steps = int(min(np.clip(old.batches, *_ROUND_STEPS), 1 + 4 * old.batches))
    learner = Learner.new(Parameters(weights, table))
    learner, curve = run.train(
        name, task.objective, learner, draw, validation, math.ceil(steps), round_steps
    )
    judged = Trained(*learner.best, slots)

    new = source.examples(periods.held_out, random)
    both = old.joined(new)
    slots = with_slots(slots, items[new.rows])
    last_task = task_of(slots, both.rows)
    added = normal(random, slots.max() + 1 - len(table), task.dims, sd=task.start_sd)
    start = Parameters(judged.weights, np.concatenate([judged.table, added]))
    learner = Learner.new(start, np.pad(learner.squares, (0, len(added))))

    draw_last = half_new(last_task, source, old, both)
    passes = best_step(curve) / old.batches if len(old.rows) else _UNVALIDATED_PASSES
    steps = min(math.ceil(2 * _LAST_PASSES * passes * new.batches), run.steps)
    round_steps = int(np.clip(math.ceil(steps / 4), 1, _ROUND_STEPS[1]))
    learner, _ = run.train(
        f"last pass of the {name}", task.objective, learner, draw_last, [], steps, round_steps
    )
    return judged, Trained(*learner.best, slots), curve


def half_new(
    task: NextItem | Feedback, source: Source, old: Examples, both: Examples
) -> Callable[[np.random.Generator], Batch]:
    """Draws batches of which half is new. The rest keeps the older events from being forgotten.

    `both` are the `old` examples, and then the new ones.
    """
    lowest = np.repeat([0, len(old.chunks.first)], BATCH_CHUNKS // 2)
    highest = np.repeat([len(old.chunks.first), len(both.chunks.first)], BATCH_CHUNKS // 2)

    def draw(random: np.random.Generator) -> Batch:
        which = random.integers(lowest, np.maximum(highest, 1))
        return task.batch(source.read(both, which), random, training=True)

    return draw
