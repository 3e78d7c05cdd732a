"""The save format: one safetensors file of arrays, with a JSON header and a SHA-256 checksum.

Nothing in it is code, so opening a stranger's file cannot run anything.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open

from longgame.core.atomic import replacing
from longgame.core.errors import StorageError
from longgame.core.mapped import blocks, map_array

_TYPES = {
    np.dtype(bool): "BOOL",
    **{np.dtype(f"{k}{size}"): f"{k.upper()}{8 * size}" for k in "iu" for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): f"F{8 * size}" for size in (2, 4, 8)},
}


@dataclass(frozen=True)
class Archive:
    """What one saved file holds. `kind` says what it is, and `version` which layout it has."""

    kind: str
    version: int
    meta: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]


def write_archive(path: str | Path, archive: Archive) -> None:
    """Save atomically: a crash leaves whatever was at `path` whole."""
    arrays = {name: np.asarray(array, order="C") for name, array in archive.arrays.items()}
    header = json.dumps({"kind": archive.kind, "version": archive.version, "meta": archive.meta})
    with replacing(Path(path)) as scratch, scratch.open("wb") as file:
        _write(file, arrays, {"longgame": header, "sha256": checksum(header, arrays)})


def _write(file: BinaryIO, arrays: Mapping[str, np.ndarray], metadata: dict[str, str]) -> None:
    """Safetensors' layout. Its own writer would bring all of a mapped array into memory."""
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))  # keeps each aligned
    index: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        array, start, end = arrays[name], end, end + arrays[name].nbytes
        index[name] = {
            "dtype": _TYPES[array.dtype],
            "shape": array.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for name in names:
        for block in blocks(arrays[name]):
            file.write(block.view(np.uint8).data)


def read_archive(
    path: str | Path,
    kind: str,
    newest_version: int,
    migrations: Mapping[int, Callable[[Archive], Archive]] | None = None,
    mapped: tuple[str, ...] = (),
) -> Archive:
    """Open a file of the given kind, or say whether it is missing, damaged, other or too new.

    `migrations[n]` turns an archive of version n into a later one. The file is left as it is.
    Arrays whose names start with one of `mapped` stay on disk if they are large.
    """
    if not Path(path).is_file():
        raise StorageError(f"There is no saved {kind} at {path}. Check the path.")
    damaged = f"{path} is damaged or is not a Longgame {kind}"
    remedy = "Restore it from a copy, or make it again."
    try:
        stored, arrays = _read(Path(path), mapped)
    except (SafetensorError, OSError, TypeError, KeyError) as error:
        raise StorageError(f"{damaged} ({error}). {remedy}") from error
    header = stored.get("longgame", "")
    if stored.get("sha256") != checksum(header, arrays):
        raise StorageError(f"{damaged}: its checksum does not match. {remedy}")
    archive = Archive(**json.loads(header), arrays=arrays)
    if archive.kind != kind:
        raise StorageError(f"{path} holds a {archive.kind}, not a {kind}.")
    if archive.version > newest_version:
        raise StorageError(
            f"{path} has {kind} format {archive.version}, from a newer Longgame; this one reads "
            f"formats up to {newest_version}. Upgrade Longgame."
        )
    while migrations and archive.version in migrations:
        archive = migrations[archive.version](archive)
    return archive


def _read(path: Path, mapped: tuple[str, ...]) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    with path.open("rb") as raw, safe_open(path, framework="numpy") as file:
        if not os.path.samestat(os.fstat(raw.fileno()), path.stat()):  # it has just been replaced
            return _read(path, mapped)
        index = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))
        start, types = raw.tell(), {name: dtype for dtype, name in _TYPES.items()}

        def array(name: str) -> np.ndarray:
            if not name.startswith(mapped):
                return file.get_tensor(name)
            entry = index[name]
            offset = start + entry["data_offsets"][0]
            return map_array(raw, offset, types[entry["dtype"]], tuple(entry["shape"]))

        return file.metadata() or {}, {name: array(name) for name in file.keys()}  # noqa: SIM118


def checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of a text and of named arrays, their types and shapes included."""
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name}:{array.dtype}:{array.shape}".encode())
        for block in blocks(array):
            digest.update(block.view(np.uint8).data)
    return digest.hexdigest()
