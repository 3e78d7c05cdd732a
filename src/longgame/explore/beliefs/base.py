"""What a belief must do, and what the beliefs over a list of arms share."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any, Protocol

import numpy as np

from longgame.core.errors import InputError
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.laws import Law
from longgame.explore.saving import Part

Candidates = Iterable[Hashable] | None


class Belief(Protocol):
    """A distribution over an unknown parameter θ. Any object with these methods will do.

    If choices have a context, `update` receives it as a third argument. To work with `half_life`,
    add `fade(keep)`, which leaves the evidence so far with that share of its weight. To take
    weights, give `update` a keyword `weight`.
    """

    def mean(self) -> Any:
        """The belief's mean.

        Returns:
            The expected θ.
        """

    def sample(self, rng: np.random.Generator) -> Any:
        """Draw one θ.

        Args:
            rng: The source of randomness.

        Returns:
            A θ of the same form as `mean`'s.
        """

    def update(self, action: Any, outcome: Any, /) -> None:
        """Learn one outcome.

        Args:
            action: What was done.
            outcome: What was seen.
        """


class ListedBelief(Part, ABC):
    """A belief that can list its actions and value them, and so needs no optimiser."""

    _arms: Arms
    # Whether choices come from `_law`, and not from `mean` and `sample`.
    _chooses_by_law: Any = False

    @property
    def arms(self) -> list[Hashable]:
        """The arms on offer."""
        return [self._arms.names[position] for position in self._arms.on_offer]

    def add_arm(self, name: Hashable, **prior: Any) -> None:
        """Offer a new arm, which starts from the prior, or a retired one with what it had.

        Args:
            name: The arm's name.
            **prior: A new arm's own prior, under the names that the belief's description gives.
        """
        if not isinstance(name, Hashable):
            raise InputError(f"An arm's name must be a string, a number or a tuple, not {name!r}.")
        if unknown := prior.keys() - inspect.signature(self._grow).parameters.keys():
            raise InputError(f"An arm of {type(self).__name__} takes no {min(unknown)}.")
        if name not in self._arms:
            self._grow(**prior)
        elif prior:
            raise InputError(f"The arm {name!r} already has a prior.")
        self._arms.offer(name)

    def retire_arm(self, name: Hashable) -> None:
        """Stop choosing an arm. Its late outcomes still count.

        Args:
            name: The arm's name.
        """
        self._arms.retire(name)

    @abstractmethod
    def mean(self) -> np.ndarray: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray: ...

    @abstractmethod
    def _law(self, context: Any, candidates: Candidates) -> Law:
        """What is believed of the allowed actions."""

    @abstractmethod
    def _grow(self, *args: Any, **prior: Any) -> None:
        """Make room for one more arm."""

    def _note_offer(self, candidates: Any) -> None:
        """Hear of the candidates that a choice was made among."""

    def _values(self, theta: np.ndarray, context: Any) -> tuple[Arms, np.ndarray]:
        """The actions, and along the last axis numbers that rank them by expected reward."""
        self._refuse_context(context)
        return self._arms, theta

    def _outranked(self, theta: np.ndarray, arms: np.ndarray, context: Any, sign: int) -> Any:
        """θ with the arms at these positions made the worst or, if `sign` is −1, the best."""
        theta[arms] = beyond(theta, sign)
        return theta

    def _allowed(self, context: Any, candidates: Candidates) -> tuple[list[Hashable], np.ndarray]:
        self._refuse_context(context)
        return self._arms.named(candidates)

    def _refuse_context(self, context: Any) -> None:
        if context is not None:
            raise InputError(
                f"{type(self).__name__} takes no context. Use Contextual, Linear or Logistic."
            )


def beyond(values: np.ndarray, sign: int) -> float:
    """A number well below all the values or, if `sign` is −1, well above."""
    return float(-sign * (3 * np.abs(values).max() + 1))


def shape_of_draws(size: int | None, *shape: int) -> tuple[int, ...]:
    return shape if size is None else (size, *shape)
