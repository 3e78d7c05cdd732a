"""A belief about rewards that depend on dictionaries of features, of the context and of actions."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.beliefs.arms import Arms
from longgame.explore.beliefs.base import Candidates, ListedBelief
from longgame.explore.beliefs.laws import Law
from longgame.explore.features.kalman import UNTRIED
from longgame.explore.features.model import Actions, Inputs, RewardModel, actions_of
from longgame.explore.features.tokens import FIELD_SHIFT, NO_TOKENS, Tokens, field_of, tokens_of

MOST_BLOCKS = 256
MOST_COLUMNS = 4096
OUTCOMES_TO_MEET_A_KEY = 200


class Contextual(ListedBelief):
    """Rewards that depend on features of the context and of each action, in any units.

    Features are a dictionary. A number is standardised, a word is a category, and a string with
    spaces is text. A list of strings is a set of tags, a list of numbers is a vector, and None is
    a missing value. Write an id or a code as a string.

    Actions may come and go: `choose(context, candidates)` takes a list of any names, or a
    dictionary from each name to its features. `update` uses the features that the action last had,
    unless it is given `features`.

    Args:
        arms: The actions on offer when there are no candidates: their names, or a dictionary from
            each name to its features. `add_arm(name, features={...})` adds one.
        interactions: The pairs of keys whose features are multiplied together. By default, every
            feature of the context is paired with every feature of the action.
        nonlinear: Whether rewards may bend, by a weight for each cell of many random partitions.
        bits: The sparse weights share a table of 2^bits rows, of 24 bytes each.
    """

    _derived = ("_latest_context", "_latest_offer")
    _chooses_by_law = True

    def __init__(
        self,
        arms: Iterable[Hashable] | Mapping[Hashable, Any] | None = None,
        *,
        interactions: Iterable[tuple[str, str]] | None = None,
        nonlinear: bool = True,
        bits: int = 18,
    ) -> None:
        bits = checks.whole("bits", bits, 8, 26)
        columns = min(2 ** (bits - 2), 2 * MOST_COLUMNS)
        pairs = _pairs(interactions)
        fields = [sorted(map(field_of, pair)) for pair in pairs or ()]
        crossed = np.array(fields, np.int64).reshape(len(fields), 0 if pairs is None else 2)
        self._model = RewardModel(bits, columns, MOST_BLOCKS, crossed, bool(nonlinear))
        # The keys in `interactions` that no outcome has had yet, by field.
        self._unmet = {field_of(key): str(key) for pair in pairs or () for key in pair}
        self._patience = OUTCOMES_TO_MEET_A_KEY
        if isinstance(arms, int | np.integer):
            arms = range(checks.whole("arms", arms))
        names = [] if arms is None else _names("arms", arms)
        self._arms = Arms(None, names) if names else Arms.none()
        # Every action ever offered has its latest features. One with an outcome has a number too.
        self._features: dict[Hashable, Tokens] = dict.fromkeys(names, NO_TOKENS)
        self._numbers: dict[Hashable, int] = {}
        self._rebuild()
        self._note_offer(arms)

    def _rebuild(self) -> None:
        # Most calls repeat the last one's context or actions, and are spared encoding them again.
        self._latest_context: tuple[Any, Any, Tokens] = (None, None, NO_TOKENS)
        self._latest_offer: tuple[Any, list[Hashable], Actions] | None = None

    def add_arm(self, name: Hashable, **prior: Any) -> None:
        """Offer an action when there are no candidates, or offer a retired one again.

        Args:
            name: The action's name.
            **prior: Its `features`, a dictionary, if it has any.
        """
        if unknown := set(prior) - {"features"}:
            raise InputError(f"A Contextual arm takes features=, and not {sorted(unknown)}.")
        tokens = self._action_tokens(_names("name", [name])[0], prior.get("features"))
        self._arms.offer(name)
        self._features[name], self._latest_offer = tokens, None

    def retire_arm(self, name: Hashable) -> None:
        """Stop choosing an action, even as a candidate. Its late outcomes still count.

        Args:
            name: The action's name.
        """
        if _names("name", [name])[0] in self._features and name not in self._arms:
            self._arms.offer(name)
        self._arms.on_offer = self._arms.on_offer[self._arms.on_offer != self._arms.position(name)]
        self._latest_offer = None

    def predict(self, context: Any = None, candidates: Candidates = None) -> dict[Hashable, float]:
        """The reward expected of each action.

        Args:
            context: The context's features.
            candidates: The actions, as for `choose`. By default, the arms on offer.

        Returns:
            A dictionary from each action to its expected reward.
        """
        law = self._law(context, candidates)
        return dict(zip(law.names, law.mean.tolist(), strict=True))

    def mean(self) -> np.ndarray:
        """The expected rewards with no context.

        Returns:
            A value for each arm on offer.
        """
        return self._law(None, None).mean

    def sample(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        """Draw the expected reward of each arm on offer, with no context.

        Args:
            rng: The source of randomness.
            size: If given, the number of draws, which make a first axis.

        Returns:
            A value for each arm.
        """
        law = self._law(None, None)
        return rng.normal(law.mean, law.sd, None if size is None else (size, len(law.names)))

    def update(
        self,
        action: Hashable,
        outcome: float,
        context: Any = None,
        *,
        weight: float = 1.0,
        features: Any = None,
    ) -> None:
        """Learn one outcome.

        Args:
            action: The action's name.
            outcome: Its reward.
            context: The context's features, as they were at the choice.
            weight: How many outcomes this one counts for.
            features: The action's features at the choice. An action that was never offered needs
                them, if only as `{}`.
        """
        if not _is_name(action) or (features is None and action not in self._features):
            raise InputError(
                f"Unknown action {action!r}: it has never been offered. If it is real, give its "
                "features as well, or features={} if it has none."
            )
        reward, weight = checks.number("The outcome", outcome), checks.weight(weight)
        context_tokens, tokens = self._context(context), self._action_tokens(action, features)
        if self._unmet:
            self._meet_keys(np.append(context_tokens[0], tokens[0]))
        self._features.setdefault(action, tokens)
        if not weight:
            return
        if action not in self._numbers:
            self._numbers[action], self._latest_offer = len(self._numbers), None
        self._model.learn(context_tokens, self._numbers[action], tokens, reward, weight)

    def fade(self, keep: float) -> None:
        """Forget part of the evidence. Small steps are saved up until they come to a tenth.

        Args:
            keep: The share of its weight that the evidence so far keeps.
        """
        self._model.fade(checks.number("keep", keep, 0, 1))

    def _law(self, context: Any, candidates: Candidates) -> Law:
        names, tokens, actions = self._model_inputs(context, candidates)
        return Law(names, *self._model.predict(tokens, actions))

    def _model_inputs(self, context: Any, candidates: Candidates) -> Inputs:
        if candidates is not None and isinstance(candidates, Mapping):
            names = self._not_retired(list(candidates))
            actions = self._actions(names, [self._action_tokens(n, candidates[n]) for n in names])
        else:
            wanted = None if candidates is None else _names("candidates", candidates)
            if self._latest_offer is None or self._latest_offer[0] != wanted:
                names = self._not_retired(self.arms if wanted is None else wanted)
                features = [self._features.get(name, NO_TOKENS) for name in names]
                self._latest_offer = (wanted, names, self._actions(names, features))
            _, names, actions = self._latest_offer
        return names, self._context(context), actions

    def _meet_keys(self, hashes: np.ndarray) -> None:
        for field in (hashes >> FIELD_SHIFT).tolist():
            self._unmet.pop(field, None)
        self._patience -= 1
        if self._unmet and not self._patience:
            keys, self._unmet = sorted(self._unmet.values()), {}
            warnings.warn(
                f"interactions names {keys}, which none of the first {OUTCOMES_TO_MEET_A_KEY} "
                "outcomes had among its features. Check the spelling.",
                stacklevel=4,
            )

    def _note_offer(self, candidates: Any) -> None:
        if isinstance(candidates, Mapping):
            self._features |= {n: self._action_tokens(n, f) for n, f in candidates.items()}
            self._latest_offer = None
        elif candidates is not None:
            for name in candidates:
                self._features.setdefault(name, NO_TOKENS)

    def _actions(self, names: Sequence[Hashable], features: list[Tokens]) -> Actions:
        untried = UNTRIED - len(self._numbers)
        return actions_of([self._numbers.get(name, untried) for name in names], features)

    def _action_tokens(self, name: Hashable, features: Any) -> Tokens:
        if features is None:
            return self._features.get(name, NO_TOKENS)
        return tokens_of(features, f"the action {name!r}")

    def _context(self, context: Any) -> Tokens:
        latest, copy, tokens = self._latest_context
        if context is latest and (copy is None or _same_items(context, copy)):
            return tokens
        tokens = tokens_of(context, "the context")
        if type(context) is dict and _PLAIN.issuperset(map(type, context.values())):
            self._latest_context = (context, context.copy(), tokens)
        return tokens

    def _not_retired(self, names: list[Hashable]) -> list[Hashable]:
        retired = self._arms.retired()
        if not (allowed := [name for name in dict.fromkeys(names) if name not in retired]):
            raise InputError(
                "There is no action to choose: candidates is empty, or holds only retired arms."
                if names
                else "There is no action to choose. Give candidates, or arms to Contextual."
            )
        return allowed

    def _grow(self) -> None:
        """There is nothing to do, since an action gets its weights with its first outcome."""


_PLAIN = {float, int, str, bool, type(None), np.float64, np.float32, np.int64}


def _same_items(context: dict[Any, Any], copy: dict[Any, Any]) -> bool:
    try:
        return context == copy
    except ValueError:  # an array has taken a number's place
        return False


def _is_name(action: Any) -> bool:
    try:
        hash(action)
    except TypeError:
        return False
    return True


def _names(argument: str, names: Any) -> list[Hashable]:
    try:
        listed = list(names)
        hash(tuple(listed))
    except TypeError:
        raise InputError(
            f"{argument} must hold the actions' names, or be a dictionary from each name to its "
            f"features. It is {str(names)[:80]}."
        ) from None
    return listed


def _pairs(interactions: Iterable[tuple[str, str]] | None) -> list[Any] | None:
    if interactions is None:
        return None
    pairs = list(interactions) if isinstance(interactions, Iterable) else [interactions]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError(
            f"interactions must be pairs of keys, as in [('country', 'genre')], not {pairs!r}."
        )
    return pairs
