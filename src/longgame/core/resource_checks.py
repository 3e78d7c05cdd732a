"""Refusing a job that cannot fit, before it starts. Callers' figures err on the low side."""

import shutil
from pathlib import Path

import psutil

from longgame.core.errors import InputError, StorageError

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def memory_size() -> int:
    """The machine's memory, or its container's share of it."""
    limits = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if Path(name).exists()]
    return min([psutil.virtual_memory().total, *(int(each) for each in limits if each.isdigit())])


def require_memory(needed: float, job: str, fix: str) -> None:
    if needed > (memory := memory_size()):
        raise InputError(
            f"{job} needs at least {_size(needed)} of memory, and this machine has "
            f"{_size(memory)}. {fix}"
        )


def require_disk(needed: float, folder: Path, job: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise StorageError(
            f"{job} needs at least {_size(needed)} of disk, and {folder} has {_size(free)} free. "
            "Free some space, or choose a folder on another disk."
        )


def _size(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"
