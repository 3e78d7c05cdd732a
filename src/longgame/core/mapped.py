"""Arrays that stay on disk, of which only the pages in use take memory."""

import mmap
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

SMALLEST_MAPPED = 2**24  # bytes
_BLOCK = 2**21  # entries


class _Mapping(mmap.mmap):
    """Read-only, so its pages can be dropped at any time."""


def map_array(file: BinaryIO, offset: int, dtype: DTypeLike, shape: tuple[int, ...]) -> np.ndarray:
    """Part of a file. The array outlives the file's closing, replacement and deletion.

    A small one is simply read. So is any on Windows, where a mapped file cannot be replaced.
    """
    count = int(np.prod(shape))
    if count * np.dtype(dtype).itemsize < max(SMALLEST_MAPPED, 1) or os.name != "posix":
        file.seek(offset)
        return np.fromfile(file, dtype, count).reshape(shape)
    mapping = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(mapping, dtype, count, offset).reshape(shape)


def blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """An array's entries, a block at a time. Going through a mapped one leaves none resident."""
    flat = np.ascontiguousarray(array).reshape(-1)
    for start in range(0, len(flat), _BLOCK):
        yield flat[start : start + _BLOCK]
        release(flat)


def release(array: np.ndarray) -> None:
    """Give back the pages of a mapped array that have been read. Any other is left as it is."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Mapping):
        owner.madvise(mmap.MADV_DONTNEED)
