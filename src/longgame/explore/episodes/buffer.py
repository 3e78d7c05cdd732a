"""A store of distinct transitions. A repeat takes no more room, and costs nothing more to fit."""

import hashlib
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from longgame.explore.saving import Part


def fingerprint(*parts: Any) -> int:
    """63 bits that stand for these numbers, or tuples of them, and these arrays."""
    text = b"|".join(p.tobytes() if isinstance(p, np.ndarray) else repr(p).encode() for p in parts)
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


class Buffer(Part):
    """Named columns with a row for each key. When it is full, a new key replaces the oldest.

    A column grows to fit the rows that it is given, padding the others with zeros.
    """

    _derived = ("_rows",)

    def __init__(self, capacity: int | None) -> None:
        self._capacity = capacity
        self._added = 0
        self._columns: dict[str, Any] = {"key": np.empty(0, np.int64)}
        self._rebuild()

    def _rebuild(self) -> None:
        self._rows = {key: row for row, key in enumerate(self["key"].tolist())}

    def __len__(self) -> int:
        return min(self._added, self._capacity or self._added)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name][: len(self)]

    def find(self, key: int) -> int | None:
        return self._rows.get(key)

    def add(self, key: int, **cells: Any) -> int:
        row = self._added % self._capacity if self._capacity else self._added
        if row < len(self):
            del self._rows[int(self._columns["key"][row])]
        for name, cell in {"key": key, **cells}.items():
            self._store(name, row, np.asarray(cell))
        self._rows[key] = row
        self._added += 1
        return row

    def increase(self, row: int, **amounts: Any) -> None:
        for name, amount in amounts.items():
            self._columns[name][row] += amount

    def _store(self, name: str, row: int, cell: np.ndarray) -> None:
        column = self._columns.get(name, np.zeros((0, *cell.shape), cell.dtype))
        longer = max(row, 16) if row == len(column) else 0
        wider = [max(new - old, 0) for new, old in zip(cell.shape, column.shape[1:], strict=True)]
        if longer or any(wider):
            column = self._columns[name] = np.pad(column, [(0, more) for more in (longer, *wider)])
        column[row] = 0
        column[(row, *map(slice, cell.shape))] = cell


def pack(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places and values of each row's non-zero entries, padded with zeros to one width."""
    rows, places = np.nonzero(vectors)
    ranks = np.arange(len(rows)) - rows.searchsorted(rows)
    shape = (len(vectors), ranks.max(initial=0) + 1)
    packed_places, values = np.zeros(shape, np.int32), np.zeros(shape, vectors.dtype)
    packed_places[rows, ranks], values[rows, ranks] = places, vectors[rows, places]
    return packed_places, values


def is_sparse(places: np.ndarray, size: int) -> bool:
    return 8 * places.shape[-1] < size


def unpack(places: np.ndarray, values: np.ndarray, size: int) -> Any:
    """Packed vectors as the rows of a matrix, which is sparse where that is quicker."""
    starts = np.arange(0, places.size + 1, places.shape[-1])
    matrix = csr_array((values.ravel(), places.ravel(), starts), shape=(len(starts) - 1, size))
    return matrix if is_sparse(places, size) else matrix.toarray()
