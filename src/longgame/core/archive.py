"""The save format: one safetensors file of arrays, with a JSON header and a SHA-256 checksum.

Nothing in it is code, so opening a stranger's file cannot run anything.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from longgame.core.atomic import replacing
from longgame.core.errors import StorageError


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
    with replacing(Path(path)) as scratch:
        # safetensors makes its files private; a touched file has the mode that the user expects.
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            save_file(arrays, scratch, {"longgame": header, "sha256": checksum(header, arrays)})
        except SafetensorError as error:
            raise StorageError(f"Cannot write {path}: {error}.") from error
        scratch.chmod(mode)


def read_archive(
    path: str | Path,
    kind: str,
    newest_version: int,
    migrations: Mapping[int, Callable[[Archive], Archive]] | None = None,
) -> Archive:
    """Open a file of the given kind, or say whether it is missing, damaged, other or too new.

    `migrations[n]` turns an archive of version n into a later one. The file is left as it is.
    """
    if not Path(path).is_file():
        raise StorageError(f"There is no saved {kind} at {path}. Check the path.")
    damaged = f"{path} is damaged or is not a Longgame {kind}"
    remedy = "Restore it from a copy, or make it again."
    try:
        with safe_open(path, framework="numpy") as file:
            stored = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError) as error:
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


def checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of a text and of named arrays, their types and shapes included."""
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name}:{array.dtype}:{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
