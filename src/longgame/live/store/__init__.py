"""The service's only state, in SQLite or PostgreSQL."""

from longgame.live.store.database import IN_MEMORY
from longgame.live.store.schema import DecisionRow, Marks, Phase
from longgame.live.store.store import Records, Store, wall_clock

__all__ = ["IN_MEMORY", "DecisionRow", "Marks", "Phase", "Records", "Store", "wall_clock"]
