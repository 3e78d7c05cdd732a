"""The rules that turn a belief into a choice: Thompson sampling, and three baselines."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.bandit import Bandit, Chances, Choice
from longgame.explore.beliefs.base import Belief, Candidates, ListedBelief
from longgame.explore.beliefs.beta_bernoulli import BetaBernoulli
from longgame.explore.beliefs.laws import Law, shares_of_wins

MOST_REDRAWS = 10_000


class Thompson(Bandit):
    """Acts best for a draw from the belief, so an action is tried as often as it may be the best.

    Args:
        belief: What is known, such as `BetaBernoulli`, `Gaussian` or `Contextual`.
        optimiser: `optimiser(theta)`, or `optimiser(theta, context)`, returns the best action for
            a θ. The beliefs over arms need none; nor does one of your own whose θ is a vector of
            the arms' values.
        half_life: If given, evidence loses half its weight over this many updates.
        seed: Makes the choices repeatable.
    """

    def _choose(self, context: Any, candidates: Candidates) -> Any:
        belief = self.belief
        if type(belief) is BetaBernoulli and context is None and candidates is None:
            return belief._best_of_one_draw(self._rng)
        if getattr(belief, "_chooses_by_law", False):
            names, tokens, actions = belief._model_inputs(context, candidates)
            return names[belief._model.best_draw(tokens, actions, self._rng)]
        return self._pick(self._wins(context, candidates, 1)).action

    def _draw(self, context: Any, candidates: Candidates, draws: int) -> Choice:
        if self._counts_wins:
            return super()._draw(context, candidates, draws)
        law = self._law(context, candidates)
        place, chance = law.choose(self._rng, draws)
        return Choice(law.names[place], chance)

    def _chances(self, context: Any, candidates: Candidates, draws: int) -> Chances:
        if self._counts_wins:
            return self._wins(context, candidates, draws)
        law = self._law(context, candidates)
        return law.names, law.chances(self._rng, draws)

    def _law(self, context: Any, candidates: Candidates) -> Law:
        if not self.belief._chooses_by_law:
            return self.belief._law(context, candidates)
        names, tokens, actions = self.belief._model_inputs(context, candidates)
        return Law(names, *self.belief._model.predict(tokens, actions, to_draw=True))

    def _wins(self, context: Any, candidates: Candidates, draws: int) -> Chances:
        if isinstance(self.belief, ListedBelief):
            return self._shares_of_wins(self.belief.sample(self._rng, draws), context, candidates)
        thetas = [self.belief.sample(self._rng) for _ in range(draws)]
        return self._shares_of_wins(thetas, context, candidates)

    def _optimise(self, optimiser: Callable[..., Any], context: tuple[Any, ...]) -> Any:
        return self._best_on_offer(optimiser, self.belief.sample(self._rng), context)


class Greedy(Bandit):
    """Acts best for the belief's mean, breaking ties at random. It never explores.

    Args:
        belief: What is known, as for `Thompson`.
        optimiser: The best action for a θ, as for `Thompson`.
        half_life: If given, evidence loses half its weight over this many updates.
        seed: Makes the choices repeatable.
    """

    def _optimise(self, optimiser: Callable[..., Any], context: tuple[Any, ...]) -> Any:
        return self._best_on_offer(optimiser, self.belief.mean(), context)

    def _chances(self, context: Any, candidates: Candidates, draws: int) -> Chances:
        return self._greedy(context, candidates)


class EpsilonGreedy(Bandit):
    """Greedy, but a share of its actions are random.

    Args:
        belief: What is known, as for `Thompson`.
        optimiser: The best action for a θ, as for `Thompson`.
        epsilon: The share of actions that are random.
        random_action: `random_action(rng)`, or `random_action(rng, context)`, which an optimiser
            needs beside it.
        half_life: If given, evidence loses half its weight over this many updates.
        seed: Makes the choices repeatable.
    """

    def __init__(
        self,
        belief: Belief,
        optimiser: Callable[..., Any] | None = None,
        *,
        epsilon: float = 0.1,
        random_action: Callable[..., Any] | None = None,
        half_life: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(belief, optimiser, half_life=half_life, seed=seed)
        if (optimiser is None) != (random_action is None):
            raise InputError(
                "EpsilonGreedy takes optimiser and random_action together, or neither."
            )
        self.epsilon = checks.number("epsilon", epsilon, 0, 1)
        self.random_action = random_action

    def _optimise(self, optimiser: Callable[..., Any], context: tuple[Any, ...]) -> Any:
        if not (self.random_action and self._rng.random() < self.epsilon):
            return self._best_on_offer(optimiser, self.belief.mean(), context)
        for _ in range(MOST_REDRAWS):
            if not self._names_a_retired_arm(action := self.random_action(self._rng, *context)):
                return action
        raise InputError("random_action gives only retired arms. Let it choose among belief.arms.")

    def _chances(self, context: Any, candidates: Candidates, draws: int) -> Chances:
        names, greedy = self._greedy(context, candidates)
        return names, (1 - self.epsilon) * greedy + self.epsilon / len(names)


class UCB(Bandit):
    """Takes the action with the highest upper bound, mean + width × sd, breaking ties at random.

    With `Linear(n_features, n_arms, prior_sd=1, noise_sd=1)` and a `width`, it is LinUCB. Its
    probabilities are 0 or 1, so its logs cannot be used to judge other policies.

    Args:
        belief: One of Longgame's beliefs over listed actions.
        width: The number of sds. By default it is √(2 ln t) at the t-th update, as in UCB1.
        half_life: If given, evidence loses half its weight over this many updates.
        seed: Decides ties.
    """

    def __init__(
        self,
        belief: Belief,
        *,
        width: float | None = None,
        half_life: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(belief, half_life=half_life, seed=seed)
        self._listed_belief()
        self.width = None if width is None else checks.number("width", width, low=0)
        self._updates = 0.0

    def _count_update(self) -> None:
        self._updates = self._keep * (self._updates + 1)

    def _optimise(self, optimiser: Callable[..., Any], context: tuple[Any, ...]) -> Any:
        raise InputError("UCB takes no optimiser, since it needs a bound for every action.")

    def _chances(self, context: Any, candidates: Candidates, draws: int) -> Chances:
        law = self.belief._law(context, candidates)
        width = math.sqrt(2 * math.log(2 + self._updates)) if self.width is None else self.width
        return law.names, shares_of_wins(np.array([law.mean + width * law.sd]))
