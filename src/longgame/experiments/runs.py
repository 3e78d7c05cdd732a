"""Independent runs of an experiment. Each has its own generator, so any machine may take it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from longgame.core.cluster import spread

Result = TypeVar("Result")
_MOST_TASKS = 32


class Runs:
    def __init__(self, seed: int, ray: str | None) -> None:
        self._random, self._ray = np.random.default_rng(seed), ray

    def of(self, run: Callable[[np.random.Generator], Result], count: int) -> list[Result]:
        generators, size = self._random.spawn(count), -(-count // _MOST_TASKS)
        tasks = [generators[start : start + size] for start in range(0, count, size)]
        return [result for part in spread(self._ray, _each, tasks, run) for result in part]


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _each(generators: list[np.random.Generator], run: Callable[..., Result]) -> list[Result]:
    return list(map(run, generators))
