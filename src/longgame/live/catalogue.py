"""The model's catalogue, with the items that have been added, retired or merely met since."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.model.fitted import Fitted
from longgame.ranking.catalogue import Catalogue
from longgame.state.features import FeatureEncoder

MOST_NEW_ITEMS = 200_000  # added; as many again may be met in events, and as candidates
_STRANGERS_KEPT = 20_000
_RARE_BELOW = 20  # events in the log


class LiveCatalogue:
    """An item met only in an event is learnt about, but not offered.

    A stranger, which has only ever been a candidate, borrows a row that is later lent again.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self.modelled = count = len(fitted.ranker.catalogue)
        self.ids: list[str] = fitted.ranker.catalogue.ids.to_list()
        self.positions = dict(fitted.ranker.catalogue.positions)
        self.names = _noise_names(self.ids)
        self.logged = np.bincount(fitted.histories.timeline.item, minlength=count)
        self.retired, self.offered = np.zeros(count, bool), np.ones(count, bool)
        self.added: set[str] = set()  # new to the model, and added or retired by name
        self.strangers: dict[str, int] = {}
        self._lent: list[int] = []

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_unfamiliar(self) -> np.ndarray:
        return self.logged < _RARE_BELOW

    def meet(self, ids: Sequence[str]) -> np.ndarray:
        """Positions, after making room for unknown ids. Past the limit they are −1."""
        met = len(self.positions) - self.modelled - len(self.added)
        self._admit(sorted({id for id in ids if id not in self.positions})[: MOST_NEW_ITEMS - met])
        return np.array([self.positions.get(id, -1) for id in ids], np.int32)

    def place(self, candidates: Sequence[str]) -> np.ndarray:
        """Positions that hold until `forget_strangers`. Past the limit they are −1."""
        new = sorted({id for id in candidates if id not in self.positions} - self.strangers.keys())
        if new and (start := len(self.strangers)) + len(new) <= MOST_NEW_ITEMS:
            self._lent += self._extend([""] * (start + len(new) - len(self._lent)))
            rows = self._lent[start : start + len(new)]
            self.names[rows] = _noise_names(new)
            for id, row in zip(new, rows, strict=True):
                self.ids[row], self.strangers[id] = id, row
        rows = [self.positions.get(id, self.strangers.get(id, -1)) for id in candidates]
        return np.array(rows, np.int32)

    def forget_strangers(self) -> None:
        """Call between batches."""
        if len(self.strangers) > _STRANGERS_KEPT:
            self.strangers.clear()

    def change(self, rows: Sequence[tuple[str, int, str | None]]) -> None:
        """Apply the store's rows: id, whether retired, and features as JSON."""
        encoder, described = self.fitted.encoders.item, {}
        new = {id for id, _, _ in rows if self.positions.get(id, self.modelled) >= self.modelled}
        self.added |= new
        self._admit(sorted(new - self.positions.keys()))
        for position, (_, retired, text) in zip(self.meet([r[0] for r in rows]), rows, strict=True):
            self.retired[position], self.offered[position] = retired, not retired
            if text and encoder.size and position >= self.modelled:
                with suppress(InputError):  # they were checked against another model's columns
                    described[position] = encode_features(encoder, json.loads(text))
        if described:
            catalogue = self.fitted.ranker.catalogue
            vectors = catalogue.vectors.copy()
            vectors[list(described), -1 - encoder.size : -1] = list(described.values())
            self._restock(replace(catalogue, vectors=vectors))

    def _admit(self, ids: list[str]) -> None:
        self.positions.update(zip(ids, self._extend(ids), strict=True))

    def _extend(self, ids: list[str]) -> range:
        if ids:
            self.ids += ids
            self.names = np.append(self.names, _noise_names(ids))
            self.logged, self.retired, self.offered = (
                np.pad(column, (0, len(ids)))
                for column in (self.logged, self.retired, self.offered)
            )
            self._restock(self.fitted.ranker.catalogue.with_new(ids))
        return range(len(self) - len(ids), len(self))

    def _restock(self, catalogue: Catalogue) -> None:
        self.fitted = replace(self.fitted, ranker=replace(self.fitted.ranker, catalogue=catalogue))


def encode_features(encoder: FeatureEncoder, values: Mapping[str, Any] | None) -> np.ndarray:
    """Names that this model lacks are passed over, so that callers outlive a change of model."""
    cells = {
        name: [str(values[name])]
        for name in encoder.columns
        if values and values.get(name) is not None
    }
    return encoder.encode(pl.DataFrame(cells) if cells else None, 1)[0]


def _noise_names(ids: Iterable[str]) -> np.ndarray:
    """Unlike positions, these are the same in every process and under every model."""
    return np.array([zlib.crc32(id.encode()) for id in ids], np.int64)
