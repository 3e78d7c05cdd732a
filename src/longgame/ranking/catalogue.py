"""The items that can be recommended at some moment, and what is known of them by then."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from longgame.core.errors import InputError


class Tags(NamedTuple):
    """The values of one column of the item table. "a|b" is two of them."""

    names: dict[str, int]
    items: sparse.csr_array  # (tags, items + 1); the last item stands for any unknown one


@dataclass(frozen=True, eq=False)
class Catalogue:
    """A vector is [embedding, features, effect]; `effect` is the same in the reward's units.

    `attributes` are the item table's columns as text, one row an item, for rules and summaries.
    """

    ids: pl.Series
    vectors: np.ndarray
    effect: np.ndarray
    popularity: np.ndarray
    attributes: pl.DataFrame = field(default_factory=pl.DataFrame)

    def __len__(self) -> int:
        return len(self.vectors)

    @cached_property
    def keys(self) -> np.ndarray:
        """One column an item: what a query multiplies, as in `offline.catalogue.item_keys`."""
        half_square = 0.5 * (self.vectors**2).sum(axis=1)
        return np.vstack([self.vectors.T, self.popularity.T, -half_square]).astype("f4", order="C")

    @cached_property
    def positions(self) -> dict[str, int]:
        return {item: position for position, item in enumerate(self.names)}

    @cached_property
    def names(self) -> list[str]:
        return self.ids.to_list()

    def find(self, ids: Sequence[str] | pl.Series) -> np.ndarray:
        """Positions, with −1 for an unknown id."""
        return np.array([self.positions.get(item, -1) for item in ids], np.int32)

    @cached_property
    def _tags(self) -> dict[str, Tags]:
        return {}

    def tags(self, column: str) -> Tags:
        if column not in self.attributes.columns:
            has = ", ".join(self.attributes.columns)
            cure = f"It has: {has}." if has else "Fit again with an item table (--items)."
            raise InputError(f"The model's items have no column {column!r}. {cure}")
        if column not in self._tags:
            cells = self.attributes[column].str.split("|").to_frame("tag").with_row_index()
            cells = cells.explode("tag").select("index", pl.col("tag").str.strip_chars())
            item, tag = cells.drop_nulls().unique(maintain_order=True).get_columns()
            names = {name: code for code, name in enumerate(tag.unique().sort())}
            where = tag.replace_strict(names, return_dtype=pl.Int64).to_numpy(), item.to_numpy()
            marks = sparse.csr_array((np.ones(len(item)), where), (len(names), len(self) + 1))
            self._tags[column] = Tags(names, marks)
        return self._tags[column]

    def with_new(
        self,
        ids: Sequence[str],
        vectors: np.ndarray | None = None,
        attributes: pl.DataFrame | None = None,
    ) -> "Catalogue":
        """New items have no effect yet, and the least popularity there is."""
        count, table = len(ids), self.attributes
        if vectors is None:
            vectors = np.zeros((count, self.vectors.shape[1]), np.float32)
        if table.width:
            table = pl.concat([table, table.clear(count) if attributes is None else attributes])
        return Catalogue(
            pl.concat([self.ids, pl.Series(self.ids.name, ids, pl.String)]),
            np.vstack([self.vectors, vectors]),
            np.append(self.effect, np.zeros(count, np.float32)),
            np.vstack([self.popularity, np.tile(self.popularity.min(axis=0), (count, 1))]),
            table,
        )


def as_text(table: pl.DataFrame) -> pl.DataFrame:
    """Attributes as rules compare them: 1999.0 is "1999", and true is "true"."""
    numbers = [name for name, kind in table.schema.items() if kind.is_float()]
    return table.cast(pl.String).with_columns(pl.col(numbers).str.strip_suffix(".0"))
