"""What a fit needs of memory and disk. The figures are a little under benchmarks/scale.py's."""

from pathlib import Path

from longgame.core.resource_checks import require_disk, require_memory
from longgame.data.event_log import EventLog
from longgame.model.fitting.training_data import POOL_ROWS
from longgame.model.settings import LogSettings

_MEMORY_AN_EVENT, _MEMORY_AN_ITEM_DIMENSION = 90, 30
_MEMORY_A_POOL_DIMENSION = 100  # five memories, in a state and a next state, in several copies
_DISK_AN_EVENT, _DISK_AN_ITEM_DIMENSION = 24, 4
_SHARD_DISK_AN_EVENT = 8


def disk_for_shards(is_saved: bool) -> int:
    """Bytes a row: the shards, the histories that are merged from them, and the model's copy."""
    return _SHARD_DISK_AN_EVENT + _DISK_AN_EVENT * (1 + is_saved)


def require_room_to_fit(log: EventLog, settings: LogSettings, folder: Path | None) -> None:
    events, items = len(log), len(log.item_ids)
    dims = min(settings.item_dims, items)
    job = f"Fitting {events:,} events on {items:,} items"
    by_dimension = _MEMORY_AN_ITEM_DIMENSION * items
    by_dimension += _MEMORY_A_POOL_DIMENSION * min(events, POOL_ROWS)
    fix = "Use a sample of the users, a shorter period or fewer item_dims."
    require_memory(_MEMORY_AN_EVENT * events + by_dimension * dims, job, fix)
    if folder is not None:
        require_disk(_DISK_AN_EVENT * events + _DISK_AN_ITEM_DIMENSION * items * dims, folder, job)
