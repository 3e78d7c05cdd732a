"""A folder for a job's working files, which are kept only for as long as they can be of use."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from longgame.core.atomic import PARTIAL_SUFFIX, replacing
from longgame.core.errors import LonggameError, StorageError

IDENTITY = "identity"
_PREFIX, _LOCK = "longgame-scratch-", "lock"


@contextmanager
def scratch(folder: Path | None, identity: str) -> Iterator[Path]:
    """`folder`, with what an interrupted job of the same `identity` left there; or a temporary one.

    The caller must have `folder` to itself. It is removed on success, and on an error that the
    user has to put right, such as a full disk.
    """
    if folder is None:
        with _temporary() as made:
            _mark(made, identity)
            yield made
        return
    marker = folder / IDENTITY
    if not (marker.is_file() and marker.read_bytes() == identity.encode()):
        remove(folder)
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
        leftover.unlink()
    try:
        _mark(folder, identity)
        yield folder
    except LonggameError:
        remove(folder)
        raise
    remove(folder)


def remove(folder: Path) -> None:
    with suppress(OSError):  # first, so that a kill part of the way leaves nothing to trust
        (folder / IDENTITY).unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _mark(folder: Path, identity: str) -> None:
    with replacing(folder / IDENTITY) as file:
        file.write_bytes(identity.encode())


@contextmanager
def _temporary() -> Iterator[Path]:
    """Also clears away those of jobs that were killed: they are marked, and no longer locked."""
    for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{IDENTITY}"):
        with suppress(OSError), FileLock(marker.with_name(_LOCK), timeout=0):
            remove(marker.parent)
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    except OSError as error:
        raise StorageError(f"Cannot write to {tempfile.gettempdir()}: {error.strerror}.") from error
    try:
        with FileLock(folder / _LOCK):
            yield folder
    finally:
        remove(folder)
