"""The one loop (Russo et al. 2018): take a θ from the belief, act best for it, learn the outcome.

Greedy takes the belief's mean, and Thompson sampling a draw. ε-greedy is greedy with a random
action at rate ε.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.base import Belief, ListedBelief
from longgame.explore.beliefs.beta_bernoulli import BetaBernoulli
from longgame.explore.saving import Learner

Candidates = Iterable[Hashable] | None


class Choice(NamedTuple):
    action: Any
    probability: float


def first_and_its_share(actions: Sequence[Any]) -> Choice:
    """The first of several independent choices, which is as good as one picked at random.

    So its share is exactly its probability given these draws: it is never zero, and weighting
    logged rewards by its inverse is unbiased over the actions that were drawn.
    """
    first = actions[0]
    same = np.array_equal if isinstance(first, np.ndarray) else lambda a, b: a == b
    return Choice(first, sum(bool(same(first, action)) for action in actions) / len(actions))


def kept_per_update(half_life: float | None) -> float:
    return 1.0 if half_life is None else 0.5 ** (1 / checks.positive("half_life", half_life))


class Bandit(Learner, ABC):
    """Joins a belief to an optimiser.

    `optimiser(theta)`, or `optimiser(theta, context)`, returns the best action for a θ. The
    beliefs over arms need none; nor does one of your own whose θ is a vector of the arms' values.
    With `half_life`, evidence loses half its weight over that many updates.
    """

    def __init__(
        self,
        belief: Belief,
        optimiser: Callable[..., Any] | None = None,
        *,
        half_life: float | None = None,
        seed: int | None = None,
    ) -> None:
        for method in ["mean", "sample", "update"] + ["fade"] * (half_life is not None):
            if not callable(getattr(belief, method, None)):
                raise InputError(f"The belief, a {type(belief).__name__}, has no {method} method.")
        self.belief: Any = belief
        self.optimiser = optimiser
        self._keep = kept_per_update(half_life)
        self._rng = checks.generator(seed)

    def choose(self, context: Any = None, candidates: Candidates = None) -> Any:
        """The next action, from among the `candidates` if they are given."""
        if self.optimiser is not None:
            if candidates is not None:
                raise InputError("With your own optimiser, pass candidates to it in the context.")
            return self._optimise(self.optimiser, () if context is None else (context,))
        return self._draw_listed(context, candidates, draws=1).action

    def choose_with_probability(
        self, context: Any = None, candidates: Candidates = None, *, draws: int = 1000
    ) -> Choice:
        """The next action and the probability that it had, to log for later evaluation.

        Where there is no closed form, it is the action's share among `draws` choices.
        """
        draws = checks.whole("draws", draws)
        if self.optimiser is not None:
            return first_and_its_share([self.choose(context, candidates) for _ in range(draws)])
        return self._draw_listed(context, candidates, draws)

    def probabilities(
        self, context: Any = None, candidates: Candidates = None, *, draws: int = 10_000
    ) -> dict[Hashable, float]:
        """Each arm's chance of being chosen next. Asking does not change the coming choices."""
        if self.optimiser is not None:
            raise InputError(
                "An optimiser's actions cannot be listed: use choose_with_probability."
            )
        rng = copy.deepcopy(self._rng)
        arms, allowed, chances = self._chances(
            context, candidates, checks.whole("draws", draws), rng
        )
        return {arms.names[i]: float(p) for i, p in zip(allowed, chances, strict=True)}

    def update(self, action: Any, outcome: Any, context: Any = None) -> None:
        """Learn an action's outcome. It may come at any time after the choice, in any order."""
        if context is None:
            self.belief.update(action, outcome)
        else:
            self.belief.update(action, outcome, context)
        if self._keep < 1:
            self.belief.fade(self._keep)

    def update_batch(
        self, actions: Iterable[Any], outcomes: Iterable[Any], contexts: Iterable[Any] | None = None
    ) -> None:
        """Learn many outcomes: all of them or, if one is refused, none."""
        columns = [list(column) for column in (actions, outcomes, contexts) if column is not None]
        if len(set(map(len, columns))) > 1:
            raise InputError(f"The batch's lists differ in length: {list(map(len, columns))}.")
        before = copy.deepcopy(vars(self.belief))
        for position, row in enumerate(zip(*columns, strict=True)):
            try:
                self.update(*row)
            except Exception as error:
                self.belief.__dict__ = before
                if isinstance(error, InputError):
                    raise InputError(f"At position {position} of the batch: {error}") from error
                raise

    def add_arm(self, name: Hashable, **prior: Any) -> None:
        """Offer a new arm, which starts from the prior, or a retired one with what it had."""
        self._listed_belief().add_arm(name, **prior)

    def retire_arm(self, name: Hashable) -> None:
        """Stop choosing an arm. Its late outcomes still count."""
        self._listed_belief().retire_arm(name)

    @abstractmethod
    def _optimise(self, optimiser: Callable[..., Any], context: tuple[Any, ...]) -> Any: ...

    @abstractmethod
    def _chances(
        self, context: Any, candidates: Candidates, draws: int, rng: np.random.Generator
    ) -> tuple[Arms, np.ndarray, np.ndarray]:
        """The arms, the positions of those allowed, and the chance of each of those."""

    def _draw_listed(self, context: Any, candidates: Candidates, draws: int) -> Choice:
        arms, allowed, chances = self._chances(context, candidates, draws, self._rng)
        cumulative = chances.cumsum()
        chosen = cumulative.searchsorted(self._rng.random() * cumulative[-1], side="right")
        return Choice(arms.names[allowed[chosen]], float(chances[chosen]))

    def _shares_of_wins(
        self, thetas: Any, context: Any, candidates: Candidates
    ) -> tuple[Arms, np.ndarray, np.ndarray]:
        """How often each allowed arm is best for these θs. Arms that tie share a win."""
        if isinstance(self.belief, ListedBelief):
            arms, values = self.belief._values(thetas, context)
        else:
            values = checks.array("Without an optimiser, the belief's θ", thetas)
            if values.ndim != 2 or context is not None:
                raise InputError("Give an optimiser, unless θ is simply a value for each arm.")
            arms = Arms(values.shape[1])
        allowed = arms.allowed(candidates)
        values = values.take(allowed, axis=1)
        wins = values == values.max(axis=1, keepdims=True)
        return arms, allowed, (1 / wins.sum(axis=1)) @ wins / len(wins)

    def _listed_belief(self) -> ListedBelief:
        if not isinstance(self.belief, ListedBelief):
            raise InputError(f"The belief, a {type(self.belief).__name__}, keeps no list of arms.")
        return self.belief


class Thompson(Bandit):
    """Acts best for a draw from the belief. See `Bandit` for the arguments."""

    def choose(self, context: Any = None, candidates: Candidates = None) -> Any:
        plain = context is None and candidates is None and self.optimiser is None
        if plain and type(self.belief) is BetaBernoulli:
            return self.belief._best_of_one_draw(self._rng)
        return super().choose(context, candidates)

    def _optimise(self, optimiser: Callable[..., Any], context: tuple[Any, ...]) -> Any:
        return optimiser(self.belief.sample(self._rng), *context)

    def _chances(
        self, context: Any, candidates: Candidates, draws: int, rng: np.random.Generator
    ) -> tuple[Arms, np.ndarray, np.ndarray]:
        if isinstance(self.belief, ListedBelief):
            return self._shares_of_wins(self.belief.sample(rng, draws), context, candidates)
        thetas = [self.belief.sample(rng) for _ in range(draws)]
        return self._shares_of_wins(thetas, context, candidates)


class Greedy(Bandit):
    """Acts best for the belief's mean, breaking ties at random. See `Bandit` for the arguments."""

    def _optimise(self, optimiser: Callable[..., Any], context: tuple[Any, ...]) -> Any:
        return optimiser(self.belief.mean(), *context)

    def _chances(
        self, context: Any, candidates: Candidates, draws: int, rng: np.random.Generator
    ) -> tuple[Arms, np.ndarray, np.ndarray]:
        return self._shares_of_wins(np.array([self.belief.mean()]), context, candidates)


class EpsilonGreedy(Bandit):
    """Greedy, but a share `epsilon` of its actions are random. See `Bandit` for the rest.

    An optimiser needs `random_action(rng)`, or `random_action(rng, context)`, beside it.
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
        if self.random_action and self._rng.random() < self.epsilon:
            return self.random_action(self._rng, *context)
        return optimiser(self.belief.mean(), *context)

    def _chances(
        self, context: Any, candidates: Candidates, draws: int, rng: np.random.Generator
    ) -> tuple[Arms, np.ndarray, np.ndarray]:
        thetas = np.array([self.belief.mean()])
        arms, allowed, greedy = self._shares_of_wins(thetas, context, candidates)
        return arms, allowed, (1 - self.epsilon) * greedy + self.epsilon / len(allowed)
