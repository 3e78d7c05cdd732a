"""The named actions of a bandit, and which of them are on offer."""

from collections.abc import Hashable, Iterable

import numpy as np

from longgame.core.errors import InputError
from longgame.explore import checks
from longgame.explore.saving import Part

MOST_ARMS = 10_000_000


class Arms(Part):
    """An arm keeps its position for ever, so a retired arm can still take late outcomes."""

    _derived = ("_positions",)

    def __init__(self, n_arms: int | None, names: Iterable[Hashable] | None = None) -> None:
        if names is None:
            if n_arms is None:
                raise InputError("Give n_arms, or the arms' names as arms=[...].")
            names = range(checks.whole("n_arms", n_arms, high=MOST_ARMS))
        self.names = list(names)
        if not self.names or n_arms not in (None, len(self.names)):
            raise InputError(f"arms must name {n_arms or 'one or more'} arms: it is {self.names}.")
        self.on_offer = np.arange(len(self.names))
        self._rebuild()
        for position, name in enumerate(self.names):
            if self._positions[name] != position:
                raise InputError(f"The arm {name!r} is named twice.")

    @classmethod
    def none(cls) -> "Arms":
        arms = cls.__new__(cls)
        arms.names, arms.on_offer = [], np.arange(0)
        arms._rebuild()
        return arms

    def _rebuild(self) -> None:
        self._positions = {name: position for position, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: Hashable) -> bool:
        try:
            return name in self._positions
        except TypeError:
            return False

    def position(self, name: Hashable) -> int:
        try:
            return self._positions[name]
        except (KeyError, TypeError):
            some = ", ".join(map(repr, self.names[:8])) + (", …" if len(self) > 8 else "")
            raise InputError(f"Unknown arm {name!r}. The arms are {some}.") from None

    def allowed(self, candidates: Iterable[Hashable] | None) -> np.ndarray:
        """The positions of the candidates that are on offer."""
        if candidates is None:
            return self.on_offer
        allowed = np.intersect1d(np.fromiter(map(self.position, candidates), int), self.on_offer)
        if not len(allowed):
            raise InputError("candidates is empty, or holds only retired arms.")
        return allowed

    def named(self, candidates: Iterable[Hashable] | None) -> tuple[list[Hashable], np.ndarray]:
        """The names and positions of the candidates that are on offer."""
        allowed = self.allowed(candidates)
        if len(allowed) == len(self.names):
            return self.names, allowed
        return [self.names[position] for position in allowed.tolist()], allowed

    def retired(self) -> set[Hashable]:
        if len(self.on_offer) == len(self.names):
            return set()
        return {self.names[position] for position in np.delete(range(len(self)), self.on_offer)}

    def offer(self, name: Hashable) -> None:
        if name not in self:
            self._positions[name] = len(self.names)
            self.names.append(name)
        elif self._positions[name] in self.on_offer:
            raise InputError(f"The arm {name!r} is already on offer.")
        self.on_offer = np.union1d(self.on_offer, [self._positions[name]])

    def retire(self, name: Hashable) -> None:
        remaining = self.on_offer[self.on_offer != self.position(name)]
        if not len(remaining):
            raise InputError(f"Cannot retire {name!r}, the last arm. Add another first.")
        self.on_offer = remaining
