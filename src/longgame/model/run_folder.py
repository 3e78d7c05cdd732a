"""A run's folder: which files are ours, and who may write there.

The model is one file, replaced atomically. The others describe it and can be made again from it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from longgame.core.atomic import PARTIAL_SUFFIX
from longgame.core.errors import InputError, StorageError

MODEL = "longgame-model.safetensors"
CHECKPOINTS = "policy.checkpoint", "behaviour.checkpoint"
SHARDS = "longgame-shards"
DEMO_LOG = "longgame-demo-log.csv"
_LOCK = ".longgame.lock"


@contextmanager
def claimed(path: str | Path | None) -> Iterator[Path | None]:
    """The folder, locked for writing: new, empty, or an earlier run's. Anything else is refused."""
    if path is None:
        yield None
        return
    folder = Path(path).expanduser()
    refuse_others(folder)
    is_new = not folder.exists()
    lock = FileLock(folder / _LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise StorageError(
            f"Another process is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise StorageError(f"Cannot write to {folder}: {error.strerror or error}.") from error
    try:
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield folder
        for name in CHECKPOINTS:
            (folder / name).unlink(missing_ok=True)
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        if is_new:
            with suppress(OSError):  # which leaves it, unless it is empty
                folder.rmdir()


def refuse_others(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, and a run needs a folder. Choose another path.")
    names = sorted(entry.name for entry in folder.iterdir())
    others = [name for name in names if name != _LOCK and not name.endswith(PARTIAL_SUFFIX)]
    if others and not {MODEL, DEMO_LOG, SHARDS, *CHECKPOINTS} & set(others):
        raise InputError(
            f"{folder} already holds something else ({others[0]}), so nothing was written. "
            "Choose a new or empty folder, or that of an earlier run."
        )
