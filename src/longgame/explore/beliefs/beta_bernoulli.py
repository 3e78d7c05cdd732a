"""Arms that succeed or fail: θ_a ~ Beta(α_a + successes, β_a + failures)."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
from scipy.special import betaln

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.base import Candidates, ListedBelief, shape_of_draws
from longgame.explore.beliefs.laws import Betas, Law
from longgame.explore.keyed_random import beta_logit, new_key, stream

_OUTCOMES = {0: 0, 1: 1}  # equal values hash alike, so True, 1.0 and NumPy's ones are found too


class BetaBernoulli(ListedBelief):
    """A success rate for each arm.

    `add_arm(name, alpha=, beta=)` defaults to the average of the priors so far.

    Args:
        n_arms: The number of arms, which are then called 0, 1 and so on.
        arms: The arms' names, in place of `n_arms`.
        alpha: The successes that the prior is worth, for all arms or for each.
        beta: The failures that it is worth, likewise.
    """

    _format_1: ClassVar = {"_outcomes": 0, "_next_check": -1}

    def __init__(
        self,
        n_arms: int | None = None,
        *,
        arms: Iterable[Hashable] | None = None,
        alpha: ArrayLike = 1.0,
        beta: ArrayLike = 1.0,
    ) -> None:
        self._arms = Arms(n_arms, arms)
        size = len(self._arms)
        self._prior = np.stack(
            [checks.each_positive("alpha", alpha, size), checks.each_positive("beta", beta, size)]
        )
        self._shapes = self._prior.copy()
        # The prior is checked each time the outcomes double, until it has failed once.
        self._outcomes, self._next_check = 0, 8

    @property
    def alpha(self) -> np.ndarray:
        """Each arm's successes, the prior's included."""
        return self._shapes[0].copy()

    @property
    def beta(self) -> np.ndarray:
        """Each arm's failures, the prior's included."""
        return self._shapes[1].copy()

    def mean(self) -> np.ndarray:
        """The expected success rates.

        Returns:
            A rate for each arm, retired arms included.
        """
        return self._shapes[0] / (self._shapes[0] + self._shapes[1])

    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        """Draw each arm's success rate.

        Args:
            rng: The source of randomness.
            size: If given, the number of draws, which make a first axis.

        Returns:
            A rate for each arm.
        """
        return rng.beta(self._shapes[0], self._shapes[1], shape_of_draws(size, len(self._arms)))

    def update(
        self, arm: Hashable, outcome: float, context: Any = None, *, weight: float = 1.0
    ) -> None:
        """Learn one outcome.

        Args:
            arm: The arm's name.
            outcome: 1 for a success and 0 for a failure.
            context: Must be None.
            weight: How many outcomes this one counts for.
        """
        if context is not None:
            self._refuse_context(context)
        cell = 1 - success(outcome), self._arms.position(arm)
        if self._outcomes == self._next_check:
            self._next_check = -1 if self._warn_if_far() else 2 * self._outcomes
        self._shapes[cell] += 1 if weight == 1 else checks.weight(weight)
        self._outcomes += 1

    def fade(self, keep: float) -> None:
        """Forget part of the evidence.

        Args:
            keep: The share of its weight that the evidence so far keeps.
        """
        self._shapes = self._prior + checks.number("keep", keep, 0, 1) * (
            self._shapes - self._prior
        )

    def _warn_if_far(self) -> bool:
        """Far means that a uniform prior explains an arm's outcomes overwhelmingly better."""
        counts = self._shapes - self._prior
        log_odds = betaln(*(1 + counts)) - betaln(*self._shapes) + betaln(*self._prior)
        if log_odds[arm := log_odds.argmax()] <= checks.FAR_SDS**2 / 2:
            return False
        seen, expected = (pair[0, arm] / pair[:, arm].sum() for pair in (counts, self._prior))
        rate = f"The success rate {seen:.3g} of the arm {self._arms.names[arm]!r}"
        checks.warn_of_prior(rate, f"{expected:.3g}", "alpha and beta")
        return True

    def _law(self, context: Any, candidates: Candidates) -> Law:
        names, allowed = self._allowed(context, candidates)
        return Betas(names, self._shapes[:, allowed])

    def _grow(self, alpha: float | None = None, beta: float | None = None) -> None:
        usual_alpha, usual_beta = self._prior.mean(axis=1)
        prior = [
            checks.positive("alpha", usual_alpha if alpha is None else alpha),
            checks.positive("beta", usual_beta if beta is None else beta),
        ]
        self._prior = np.column_stack([self._prior, prior])
        self._shapes = np.column_stack([self._shapes, prior])

    def _best_of_one_draw(self, rng: np.random.Generator) -> Hashable:
        """Thompson's choice in one compiled call."""
        return self._arms.names[_best_draw(self._shapes, self._arms.on_offer, new_key(rng))]


def success(outcome: Any) -> int:
    try:
        return _OUTCOMES[outcome]
    except (KeyError, TypeError):
        raise InputError(
            f"The outcome must be 0 or 1, not {outcome!r}. For others, use Gaussian or Linear."
        ) from None


@njit(cache=True, error_model="numpy")
def _best_draw(shapes: np.ndarray, on_offer: np.ndarray, key: int) -> int:
    best, highest = on_offer[0], -np.inf
    for arm in on_offer:
        draw = beta_logit(shapes[0, arm], shapes[1, arm], stream(key, arm))
        if draw > highest:
            best, highest = arm, draw
    return best
