"""The items that can be recommended at some moment, and what is known of them by then."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl


@dataclass(frozen=True, eq=False)
class Catalogue:
    """A vector is [taste, features, effect]; `effect` is the same effect in the reward's units."""

    ids: pl.Series
    vectors: np.ndarray
    effect: np.ndarray
    popularity: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)

    @cached_property
    def keys(self) -> np.ndarray:
        """One column an item: what a query multiplies, as in `offline.catalogue.item_keys`."""
        half_square = 0.5 * (self.vectors**2).sum(axis=1)
        return np.vstack([self.vectors.T, self.popularity.T, -half_square]).astype("f4", order="C")

    @cached_property
    def positions(self) -> dict[str, int]:
        return {item: position for position, item in enumerate(self.ids)}

    def find(self, ids: Sequence[str] | pl.Series) -> np.ndarray:
        """Positions, with −1 for an unknown id."""
        return np.array([self.positions.get(item, -1) for item in ids], np.int32)

    def select(self, positions: np.ndarray) -> "Catalogue":
        parts = self.vectors[positions], self.effect[positions], self.popularity[positions]
        return Catalogue(self.ids.gather(positions), *parts)

    @cached_property
    def least_popularity(self) -> np.ndarray:
        return self.popularity.min(axis=0)

    def with_new(
        self, ids: Sequence[str], vectors: np.ndarray | None = None, least: np.ndarray | None = None
    ) -> "Catalogue":
        """New items start from the prior: no taste or effect, and the least popularity there is."""
        count, least = len(ids), self.least_popularity if least is None else least
        if vectors is None:
            vectors = np.zeros((count, self.vectors.shape[1]), np.float32)
        return Catalogue(
            pl.concat([self.ids, pl.Series(self.ids.name, ids, pl.String)]),
            np.vstack([self.vectors, vectors]),
            np.append(self.effect, np.zeros(count, np.float32)),
            np.vstack([self.popularity, np.tile(least, (count, 1))]),
        )
