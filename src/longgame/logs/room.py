"""Refusing, before it is read, a log that cannot fit."""

import psutil

from longgame.core.errors import InputError
from longgame.logs.event_log import Columns

MAX_ROWS = 2_000_000_000  # positions are 32-bit

# Below the peak that benchmarks/reading.py measures, so that no log that would fit is refused.
_BYTES_A_ROW = 60
_BYTES_A_CONTEXT_CELL = 16


def require_room(rows: int, columns: Columns) -> None:
    needed = rows * (_BYTES_A_ROW + _BYTES_A_CONTEXT_CELL * len(columns.context))
    memory = psutil.virtual_memory().total
    fix = "Use a sample of the users, or a shorter period."
    if rows > MAX_ROWS:
        raise InputError(f"The log has about {rows:,} rows, and the limit is {MAX_ROWS:,}. {fix}")
    if needed > memory:
        raise InputError(
            f"The log has about {rows:,} rows, and reading them needs at least "
            f"{needed / 2**30:.1f} GiB of memory. This machine has {memory / 2**30:.1f} GiB. {fix}"
        )
