"""Refusing, before it is read, a log that cannot fit."""

from longgame.core.errors import InputError
from longgame.core.resource_checks import require_memory
from longgame.data.event_log import Columns

MAX_ROWS = 2_000_000_000  # positions are 32-bit

# Below the peak that benchmarks/reading.py measures, so that no log that would fit is refused.
_BYTES_A_ROW = 60
_BYTES_A_CONTEXT_CELL = 16


def require_room(rows: int, columns: Columns) -> None:
    needed = rows * (_BYTES_A_ROW + _BYTES_A_CONTEXT_CELL * len(columns.context))
    fix = "Use a sample of the users, or a shorter period."
    if rows > MAX_ROWS:
        raise InputError(f"The log has about {rows:,} rows, and the limit is {MAX_ROWS:,}. {fix}")
    require_memory(needed, f"Reading this log of about {rows:,} rows", fix)
