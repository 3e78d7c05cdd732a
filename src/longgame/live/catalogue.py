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

MOST_NEW_ITEMS = 200_000
_RARE_BELOW = 20  # events in the log


class LiveCatalogue:
    """An item met only in an event or a list of candidates is learnt about, but not offered."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self.modelled = count = len(fitted.ranker.catalogue)
        self.ids: list[str] = fitted.ranker.catalogue.ids.to_list()
        self.positions = dict(fitted.ranker.catalogue.positions)
        self.names = _noise_names(self.ids)
        self.logged = np.bincount(fitted.histories.timeline.item, minlength=count)
        self.retired, self.offered = np.zeros(count, bool), np.ones(count, bool)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_unfamiliar(self) -> np.ndarray:
        return self.logged < _RARE_BELOW

    def meet(self, ids: Sequence[str]) -> np.ndarray:
        """Positions, after making room for unknown ids. Past the limit they are −1."""
        unknown = [id for id in ids if id not in self.positions]
        if new := sorted(set(unknown))[: self.modelled + MOST_NEW_ITEMS - len(self)]:
            self.positions.update(zip(new, range(len(self), len(self) + len(new)), strict=True))
            self.ids += new
            self.names = np.append(self.names, _noise_names(new))
            self.logged, self.retired, self.offered = (
                np.pad(column, (0, len(new)))
                for column in (self.logged, self.retired, self.offered)
            )
            self._restock(self.fitted.ranker.catalogue.with_new(new))
        return np.array([self.positions.get(id, -1) for id in ids], np.int32)

    def change(self, rows: Sequence[tuple[str, int, str | None]]) -> None:
        """Apply the store's rows: id, whether retired, and features as JSON."""
        encoder, described = self.fitted.encoders.item, {}
        for position, (_, retired, text) in zip(self.meet([r[0] for r in rows]), rows, strict=True):
            if position >= 0:
                self.retired[position], self.offered[position] = retired, not retired
            if text and encoder.size and position >= self.modelled:
                with suppress(InputError):  # they were checked against another model's columns
                    described[position] = encode_features(encoder, json.loads(text))
        if described:
            catalogue = self.fitted.ranker.catalogue
            vectors = catalogue.vectors.copy()
            vectors[list(described), -1 - encoder.size : -1] = list(described.values())
            self._restock(replace(catalogue, vectors=vectors))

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
