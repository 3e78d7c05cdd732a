"""The one loop (Russo et al. 2018): take a θ from the belief, act best for it, learn the outcome.

This is what the rules in `rules` share: choosing, reporting probabilities, and learning.
"""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.base import Belief, Candidates, ListedBelief
from longgame.explore.beliefs.dictionaries import Contextual
from longgame.explore.beliefs.laws import pick, shares_of_wins
from longgame.explore.saving import Learner

# The allowed actions, and the chance of each.
Chances = tuple[Sequence[Hashable], np.ndarray]


class Choice(NamedTuple):
    """An action, with what to log beside it.

    Attributes:
        action: The action chosen.
        probability: The chance that it had.
    """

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
    """Joins a belief to an optimiser."""

    _format_1: ClassVar = {"_counts_wins": True}

    def __init__(
        self,
        belief: Belief,
        optimiser: Callable[..., Any] | None = None,
        *,
        half_life: float | None = None,
        seed: int | None = None,
    ) -> None:
        if isinstance(belief, type):
            raise InputError(f"The belief is the class itself. Make one: {belief.__name__}(...).")
        if not (optimiser is None or callable(optimiser)):
            raise InputError(f"optimiser must be a function of θ, not {optimiser!r}.")
        for method in ["mean", "sample", "update"] + ["fade"] * (half_life is not None):
            if not callable(getattr(belief, method, None)):
                raise InputError(f"The belief, a {type(belief).__name__}, has no {method} method.")
        if optimiser is not None and isinstance(belief, Contextual):
            raise InputError("Contextual takes no optimiser. Give choose the candidates instead.")
        self.belief: Any = belief
        self.optimiser = optimiser
        self._keep = kept_per_update(half_life)
        self._rng = checks.generator(seed)
        # Whether probabilities are shares of wins. They must be for a belief of the user's own.
        self._counts_wins = not (
            isinstance(belief, ListedBelief)
            and type(belief).sample.__module__.startswith("longgame.")
        )

    def choose(self, context: Any = None, candidates: Candidates = None) -> Any:
        """Choose the next action.

        Args:
            context: What is known before the choice, if the belief takes one.
            candidates: The actions to choose among. By default, all the arms on offer. With
                `Contextual` it may be a dictionary from each action to its features.

        Returns:
            The action.
        """
        if self.optimiser is not None:
            if candidates is not None:
                raise InputError("With your own optimiser, pass candidates to it in the context.")
            return self._optimise(self.optimiser, () if context is None else (context,))
        if candidates is None:
            return self._choose(context, None)
        action = self._choose(context, candidates := _kept(candidates))
        self._note_offer(candidates)
        return action

    def choose_with_probability(
        self, context: Any = None, candidates: Candidates = None, *, draws: int = 1000
    ) -> Choice:
        """Choose the next action, and give the probability to log for later evaluation.

        Args:
            context: As for `choose`.
            candidates: As for `choose`.
            draws: How many draws to use where the probability has no exact form.

        Returns:
            The action and the chance that it had.
        """
        draws = checks.whole("draws", draws)
        if self.optimiser is not None:
            return first_and_its_share([self.choose(context, candidates) for _ in range(draws)])
        choice = self._draw(context, candidates := _kept(candidates), draws)
        self._note_offer(candidates)
        return choice

    def choose_slate(
        self, k: int, context: Any = None, candidates: Candidates = None, *, draws: int = 1000
    ) -> list[Choice]:
        """Fill a list from the top, each position by a new choice among the actions left.

        Args:
            k: The list's length. It is shorter if there are fewer actions.
            context: As for `choose`.
            candidates: As for `choose`.
            draws: As for `choose_with_probability`.

        Returns:
            For each position, the action and its chance there, given those above it.
        """
        k, draws = checks.whole("k", k), checks.whole("draws", draws)
        self._refuse_optimiser("let it return the whole slate")
        candidates = _kept(candidates)
        left = list(self._greedy(context, candidates)[0])
        slate = []
        for _ in range(min(k, len(left))):
            offer = {a: candidates[a] for a in left} if isinstance(candidates, Mapping) else left
            slate.append(self._draw(context, offer, draws))
            left.remove(slate[-1].action)
        self._note_offer(candidates)
        return slate

    def probabilities(
        self, context: Any = None, candidates: Candidates = None, *, draws: int = 10_000
    ) -> dict[Hashable, float]:
        """Each action's chance of being chosen next. Asking does not change the coming choices.

        Args:
            context: As for `choose`.
            candidates: As for `choose`.
            draws: As for `choose_with_probability`.

        Returns:
            A dictionary from each allowed action to its probability.
        """
        self._refuse_optimiser("use choose_with_probability")
        state, draws = self._rng.bit_generator.state, checks.whole("draws", draws)
        try:
            names, chances = self._chances(context, _kept(candidates), draws)
        finally:
            self._rng.bit_generator.state = state
        return dict(zip(names, chances.tolist(), strict=True))

    def update(
        self,
        action: Any,
        outcome: Any,
        context: Any = None,
        *,
        weight: float = 1.0,
        features: Any = None,
    ) -> None:
        """Learn an action's outcome. It may come at any time after the choice, in any order.

        Args:
            action: The action that was taken.
            outcome: What it gave.
            context: The context of the choice.
            weight: How many outcomes this one counts for.
            features: For `Contextual`, the action's features if they have changed since.
        """
        if weight.__class__ is not float:
            weight = checks.weight(weight)
        if weight != 1 or features is not None:
            given = (
                {"weight": weight} if features is None else {"weight": weight, "features": features}
            )
            self._update_with(action, outcome, context, given)
        elif context is None:
            self.belief.update(action, outcome)
        else:
            self.belief.update(action, outcome, context)
        if self._keep < 1:
            self.belief.fade(self._keep)
        self._count_update()

    def update_batch(
        self,
        actions: Iterable[Any],
        outcomes: Iterable[Any],
        contexts: Iterable[Any] | None = None,
        *,
        weights: Iterable[float] | None = None,
        features: Iterable[Any] | None = None,
    ) -> None:
        """Learn many outcomes: all of them or, if one is refused, none.

        Args:
            actions: The actions that were taken.
            outcomes: What each gave.
            contexts: The context of each choice, or a frame with a row for each.
            weights: How many outcomes each counts for.
            features: For `Contextual`, each action's features, likewise.
        """
        columns = {"action": checks.rows("actions", actions)}
        columns["outcome"] = checks.rows("outcomes", outcomes)
        for key, name, column in [
            ("context", "contexts", contexts),
            ("weight", "weights", weights),
            ("features", "features", features),
        ]:
            if column is not None:
                columns[key] = checks.rows(name, column)
        if len(set(lengths := list(map(len, columns.values())))) > 1:
            raise InputError(f"The batch's lists differ in length: {lengths}.")
        before = copy.deepcopy(vars(self.belief)), vars(self).copy()
        for position, row in enumerate(zip(*columns.values(), strict=True)):
            try:
                cells = dict(zip(columns, row, strict=True))
                plain = [
                    cells.pop(name) for name in ("action", "outcome", "context") if name in cells
                ]
                self.update(*plain, **cells)
            except Exception as error:
                self.belief.__dict__, self.__dict__ = before
                if isinstance(error, InputError):
                    raise InputError(f"At position {position} of the batch: {error}") from error
                raise

    def add_arm(self, name: Hashable, **prior: Any) -> None:
        """Offer a new arm, which starts from the prior, or a retired one with what it had.

        Args:
            name: The arm's name.
            **prior: A new arm's own prior or features, as its belief describes.
        """
        self._listed_belief().add_arm(name, **prior)

    def retire_arm(self, name: Hashable) -> None:
        """Stop choosing an arm. Its late outcomes still count.

        Args:
            name: The arm's name.
        """
        self._listed_belief().retire_arm(name)

    @abstractmethod
    def _optimise(self, optimiser: Callable[..., Any], context: tuple[Any, ...]) -> Any: ...

    @abstractmethod
    def _chances(self, context: Any, candidates: Candidates, draws: int) -> Chances: ...

    def _choose(self, context: Any, candidates: Candidates) -> Any:
        return self._draw(context, candidates, draws=1).action

    def _draw(self, context: Any, candidates: Candidates, draws: int) -> Choice:
        return self._pick(self._chances(context, candidates, draws))

    def _pick(self, chances: Chances) -> Choice:
        place, chance = pick(chances[1], self._rng)
        return Choice(chances[0][place], chance)

    def _count_update(self) -> None:
        """For a rule that depends on how many outcomes there have been."""

    def _greedy(self, context: Any, candidates: Candidates) -> Chances:
        if getattr(self.belief, "_chooses_by_law", False):
            law = self.belief._law(context, candidates)
            return law.names, shares_of_wins(law.mean[None])
        return self._shares_of_wins(np.array([self.belief.mean()]), context, candidates)

    def _shares_of_wins(self, thetas: Any, context: Any, candidates: Candidates) -> Chances:
        """How often each allowed arm is best for these θs."""
        if isinstance(self.belief, ListedBelief):
            arms, values = self.belief._values(thetas, context)
        else:
            values = checks.array("Without an optimiser, the belief's θ", thetas)
            if values.ndim != 2 or context is not None:
                raise InputError("Give an optimiser, unless θ is simply a value for each arm.")
            arms = Arms(values.shape[1])
        names, allowed = arms.named(candidates)
        return names, shares_of_wins(values.take(allowed, axis=1))

    def _best_on_offer(
        self, optimiser: Callable[..., Any], theta: Any, context: tuple[Any, ...]
    ) -> Any:
        """The optimiser's action, for a θ in which retired arms lose, whichever way it looks."""
        belief = self.belief
        if not isinstance(belief, ListedBelief) or not (retired := belief._arms.retired()):
            return optimiser(theta, *context)
        positions = np.array([belief._arms.position(name) for name in retired])
        for sign in (1, -1):
            outranked = belief._outranked(theta.copy(), positions, next(iter(context), None), sign)
            if not self._names_a_retired_arm(action := optimiser(outranked, *context)):
                return action
        raise InputError(
            f"The optimiser chose {action!r}, which is retired or holds a retired arm. Let it "
            "choose among belief.arms, which lists those on offer."
        )

    def _names_a_retired_arm(self, action: Any) -> bool:
        if not isinstance(self.belief, ListedBelief):
            return False
        arms = self.belief._arms
        if action not in arms:
            action = action.tolist() if isinstance(action, np.ndarray) else action
            parts = list(action) if isinstance(action, list | tuple | set | frozenset) else [action]
            names = {part for part in parts if part in arms}
            # Anything but a set of different arms, such as a vector of flags, names none.
            return len(names) == len(parts) and bool(names & arms.retired())
        return action in arms.retired()

    def _update_with(self, action: Any, outcome: Any, context: Any, given: dict[str, Any]) -> None:
        if not isinstance(self.belief, Contextual):
            try:
                inspect.signature(self.belief.update).bind_partial(**given)
            except TypeError:
                kind = type(self.belief).__name__
                raise InputError(f"The belief, a {kind}, takes no {list(given)[-1]}.") from None
        self.belief.update(action, outcome, *(() if context is None else (context,)), **given)

    def _note_offer(self, candidates: Candidates) -> None:
        if isinstance(self.belief, ListedBelief):
            self.belief._note_offer(candidates)

    def _refuse_optimiser(self, cure: str) -> None:
        if self.optimiser is not None:
            raise InputError(f"An optimiser's actions cannot be listed: {cure}.")

    def _listed_belief(self) -> ListedBelief:
        if not isinstance(self.belief, ListedBelief):
            raise InputError(f"The belief, a {type(self.belief).__name__}, keeps no list of arms.")
        return self.belief


def _kept(candidates: Candidates) -> Any:
    """The candidates in a form that can be read twice."""
    if not (candidates is None or isinstance(candidates, Iterable)):
        raise InputError(f"candidates must hold the actions' names, not {candidates!r}.")
    return list(candidates) if isinstance(candidates, Iterator) else candidates
