"""What a belief must do, and what the beliefs over a list of arms share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from longgame.core.errors import InputError
from longgame.explore.beliefs.arms import Arms
from longgame.explore.saving import Part


class Belief(Protocol):
    """A distribution over an unknown parameter θ. Any object with these methods will do.

    If choices have a context, `update` receives it as a third argument. To work with `half_life`,
    add `fade(keep)`, which leaves the evidence so far with that share of its weight.
    """

    def mean(self) -> Any: ...

    def sample(self, rng: np.random.Generator) -> Any: ...

    def update(self, action: Any, outcome: Any, /) -> None: ...


class ListedBelief(Part, ABC):
    """A belief that can list its actions and value them, and so needs no optimiser."""

    _arms: Arms

    @property
    def arms(self) -> list[Hashable]:
        """The arms on offer."""
        return [self._arms.names[position] for position in self._arms.on_offer]

    def add_arm(self, name: Hashable, **prior: Any) -> None:
        """Offer a new arm, which starts from the prior, or a retired one with what it had."""
        if name not in self._arms:
            self._grow(**prior)
        elif prior:
            raise InputError(f"The arm {name!r} already has a prior.")
        self._arms.offer(name)

    def retire_arm(self, name: Hashable) -> None:
        """Stop choosing an arm. Its late outcomes still count."""
        self._arms.retire(name)

    @abstractmethod
    def mean(self) -> np.ndarray: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray: ...

    @abstractmethod
    def _grow(self, *args: Any, **prior: Any) -> None:
        """Make room for one more arm."""

    def _values(self, theta: np.ndarray, context: Any) -> tuple[Arms, np.ndarray]:
        """The actions, and along the last axis numbers that rank them by expected reward."""
        self._refuse_context(context)
        return self._arms, theta

    def _refuse_context(self, context: Any) -> None:
        if context is not None:
            raise InputError(f"{type(self).__name__} takes no context. Use Linear or Logistic.")


def shape_of_draws(size: int | None, *shape: int) -> tuple[int, ...]:
    return shape if size is None else (size, *shape)
