"""The model's catalogue, with the items that have been added, retired or merely met since."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.live.draws import noise_names
from longgame.live.messages import FieldError, ItemChanges
from longgame.model.fitted import Fitted
from longgame.state.features import FeatureEncoder

MOST_NEW_ITEMS = 200_000
RARE_BELOW = 20  # events in the log, below which an item is unfamiliar


class LiveCatalogue:
    """An item met only in an event is learnt about, but not offered.

    One that has only ever been a candidate has no place here, and is scored as any unknown item.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = self._original = fitted
        catalogue = fitted.scorer.catalogue
        self.modelled = count = len(catalogue)
        self.names = noise_names(catalogue.names)
        self.logged = fitted.histories.item_events(count)
        self.retired, self.offered = np.zeros(count, bool), np.ones(count, bool)
        self.added: set[str] = set()  # new to the model, and added or retired by name
        self.strangers: set[str] = set()  # the latest unknown candidates, which may be retired
        self._new: list[str] = []
        self._described, self._vectors, self._attributes = self._describe([])

    def __len__(self) -> int:
        return len(self.names)

    @property
    def positions(self) -> Mapping[str, int]:
        return self.fitted.scorer.catalogue.positions

    def find(self, ids: Sequence[str]) -> np.ndarray:
        return self.fitted.scorer.catalogue.find(ids)

    def meet(self, ids: Sequence[str]) -> None:
        """Make room for those of the items that are unknown."""
        self._restock({id: {} for id in ids if id not in self.positions})

    def notice(self, candidates: Iterable[str]) -> None:
        if len(self.strangers) > MOST_NEW_ITEMS:
            self.strangers.clear()
        self.strangers.update(candidates)

    def check(self, changes: ItemChanges) -> None:
        added = {entry.item for entry in changes.add}
        named = added | {entry.item for entry in changes.retire}
        new = {id for id in named if self.positions.get(id, self.modelled) >= self.modelled}
        if len(new | self.added) > MOST_NEW_ITEMS:
            raise FieldError("add", f"A model takes {MOST_NEW_ITEMS:,} new items at most. Refit.")
        for index, entry in enumerate(changes.add):
            try:
                encode_features(self.fitted.encoder.item, entry.features)
            except InputError as error:
                raise FieldError(f"add.{index}.features", str(error)) from None
        for index, entry in enumerate(changes.retire):
            if entry.item in added:
                raise FieldError(f"retire.{index}", f"{entry.item!r} is also being added.")
            if entry.item not in self.positions and entry.item not in self.strangers:
                raise FieldError(f"retire.{index}", f"There is no item {entry.item!r}.")

    def change(self, rows: Sequence[tuple[str, int, str | None]]) -> None:
        """Apply the store's rows: id, whether retired, and features as JSON."""
        new = {
            id: json.loads(text or "{}")
            for id, _, text in rows
            if self.positions.get(id, self.modelled) >= self.modelled
        }
        self.added.update(new)
        self._restock(new)
        positions, retired = self.find([row[0] for row in rows]), [bool(row[1]) for row in rows]
        self.retired[positions], self.offered[positions] = retired, np.logical_not(retired)

    def _restock(self, features: Mapping[str, Mapping[str, Any]]) -> None:
        """Give items that the model lacks their places, or describe them anew."""
        if not features:
            return
        unknown = [id for id in features if id not in self.positions]
        self._new += unknown
        self.names = np.append(self.names, noise_names(unknown))
        self.logged, self.retired, self.offered = (
            np.pad(column, (0, len(unknown)))
            for column in (self.logged, self.retired, self.offered)
        )
        # The latest description of each item, among the earlier ones and these.
        count = len(self._vectors)
        latest = {id: count + row for row, id in enumerate(features)}
        rows = [latest.get(id, row) for row, id in enumerate(self._new)]
        described, vectors, attributes = self._describe(list(features.values()))
        self._described = np.vstack([self._described, described])[rows]
        self._vectors = np.vstack([self._vectors, vectors])[rows]
        if attributes.width:
            self._attributes = pl.concat([self._attributes, attributes])[rows]
        scorer = self._original.scorer
        catalogue = scorer.catalogue.with_new(self._new, self._vectors, self._attributes)
        scorer = scorer.with_new_items(catalogue, self._described)
        self.fitted = replace(self._original, scorer=scorer)

    def _describe(
        self, items: Sequence[Mapping[str, Any]]
    ) -> tuple[np.ndarray, np.ndarray, pl.DataFrame]:
        """For the sequence model, for the catalogue, and for the rules."""
        encoder, catalogue = self._original.encoder, self._original.scorer.catalogue
        attributes, numbers = catalogue.attributes.columns, encoder.item.numbers
        names = dict.fromkeys(["title", "description", *encoder.item.columns, *attributes])
        # One row more, since the encoders need not take an empty table.
        cells = {
            name: [as_cell(item.get(name), name in numbers) for item in (*items, {})]
            for name in names
        }
        table = pl.DataFrame(cells, dict.fromkeys(names, pl.String))
        vectors = np.zeros((table.height, catalogue.vectors.shape[1]), np.float32)
        vectors[:, -1 - encoder.item.size : -1] = encoder.item.encode(table, table.height)
        described = encoder.described(table).astype(np.float32)
        return described[:-1], vectors[:-1], table.head(len(items)).select(attributes)


def encode_features(encoder: FeatureEncoder, values: Mapping[str, Any] | None) -> np.ndarray:
    """Names that this model lacks are passed over, so that callers outlive a change of model."""
    cells = {
        name: [str(values[name])]
        for name in encoder.columns
        if values and values.get(name) is not None
    }
    return encoder.encode(pl.DataFrame(cells) if cells else None, 1)[0]


def as_cell(value: Any, is_number: bool = False) -> str | None:
    """As an item table would have it. The value was checked against another model, perhaps."""
    if value is None:
        return None
    text = value if isinstance(value, str) else str(value).lower().removesuffix(".0")
    if not is_number:
        return text
    try:
        return str(number).removesuffix(".0") if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
