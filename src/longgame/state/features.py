"""Turning the columns that describe users, items or requests into a few numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from longgame.core.errors import InputError

FEATURE_DIMS = 24
_WORDS_A_COLUMN = 200
_OUTLIER = 4.0


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """Numbers are standardised, words marked ("a|b" is two), and the lot cut down by PCA.

    A missing value or column gives the average; an unseen word marks nothing.
    """

    numbers: Mapping[str, Sequence[float]]  # centre and unit
    words: Mapping[str, Sequence[str]]
    centre: np.ndarray
    projection: np.ndarray

    @classmethod
    def of(cls, table: pl.DataFrame | None) -> "FeatureEncoder":
        numbers, words = {}, {}
        for column in () if table is None else table.iter_columns():
            if column.dtype.is_numeric():
                values = column.cast(pl.Float64).to_numpy()
                if len(values := values[np.isfinite(values)]) and values.std() > 0:
                    numbers[column.name] = [float(values.mean()), float(values.std())]
            else:
                counts = _split(column)["word"].value_counts().filter(pl.col("count") > 1)
                common = counts.sort("count", "word", descending=[True, False])["word"]
                if len(common):
                    words[column.name] = common.head(_WORDS_A_COLUMN).to_list()
        raw = cls(numbers, words, np.empty(0, np.float32), np.empty((0, 0), np.float32))
        if table is None or not (numbers or words):
            return raw
        marks = raw._marks(table)
        centre = marks.mean(axis=0)
        variance, axes = np.linalg.eigh((marks.T @ marks) / table.height - np.outer(centre, centre))
        kept = np.flatnonzero(variance > 1e-6)[::-1][:FEATURE_DIMS]
        projection = axes[:, kept] / np.sqrt(variance[kept].sum() or 1)
        return cls(numbers, words, centre.astype("f4"), projection.astype("f4"))

    @property
    def size(self) -> int:
        return self.projection.shape[1]

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.words]

    def encode(self, table: pl.DataFrame | None, rows: int) -> np.ndarray:
        """Vectors of length about 1."""
        if table is None or not self.size:
            return np.zeros((rows, self.size), np.float32)
        marks = self._marks(table)
        encoded = marks @ self.projection - self.centre @ self.projection
        encoded[np.diff(marks.indptr) == 0] = 0
        return encoded.astype(np.float32)

    def encode_ids(self, table: pl.DataFrame | None, ids: pl.Series) -> np.ndarray:
        """The vectors of `ids`, from a table with an `id` column."""
        if table is not None and self.size:
            table = ids.to_frame("id").join(table, "id", "left", maintain_order="left")
        return self.encode(table, len(ids))

    def _marks(self, table: pl.DataFrame) -> sparse.csr_array:
        parts = []
        for name, (centre, unit) in self.numbers.items():
            values = _numbers(table[name]) if name in table else np.full(table.height, np.nan)
            standard = np.nan_to_num((values - centre) / unit).clip(-_OUTLIER, _OUTLIER)
            parts.append(sparse.csr_array(0.5 * standard[:, None]))
        for name, known in self.words.items():
            found = _split(table[name] if name in table else pl.Series([], dtype=pl.String))
            places = found.select("row", pl.col("word").cast(pl.Enum(known), strict=False))
            row, word = places.drop_nulls().get_columns()
            cells = row.to_numpy(), word.to_physical().to_numpy()
            parts.append(sparse.csr_array((np.ones(len(row)), cells), (table.height, len(known))))
        return sparse.hstack(parts, format="csr")

    def to_saved(self, prefix: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {f"{prefix}.centre": self.centre, f"{prefix}.projection": self.projection}
        return {"numbers": self.numbers, "words": self.words}, arrays

    @classmethod
    def from_saved(
        cls, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray], prefix: str
    ) -> "FeatureEncoder":
        centre, projection = arrays[f"{prefix}.centre"], arrays[f"{prefix}.projection"]
        return cls(meta["numbers"], meta["words"], centre, projection)


def _split(column: pl.Series) -> pl.DataFrame:
    words = column.cast(pl.String).str.split("|").to_frame("word").with_row_index("row")
    stripped = words.explode("word").with_columns(pl.col("word").str.strip_chars())
    return stripped.drop_nulls().unique(maintain_order=True)


def _numbers(column: pl.Series) -> np.ndarray:
    values = column.cast(pl.Float64, strict=False)
    wrong = column.filter(column.is_not_null() & ~values.is_finite().fill_null(False))
    if len(wrong):
        raise InputError(
            f"The feature {column.name!r} must be a finite number, not {wrong[0]!r}. "
            "Leave it out where it is unknown."
        )
    return values.to_numpy()
