"""The store's tables.

Every row has a `position` from one counter, in order of commit. A process that remembers a
position can therefore ask for exactly what it has not seen. Times are microseconds since 1970.
"""

from typing import NamedTuple

from longgame.core.errors import StorageError
from longgame.live.database import Database

STORE_VERSION = 1

_TABLES = """
CREATE TABLE longgame_store (
    version INTEGER NOT NULL, position BIGINT NOT NULL,
    activity BIGINT NOT NULL, items BIGINT NOT NULL, erasures BIGINT NOT NULL);
CREATE TABLE longgame_decisions (
    position {key}, id TEXT NOT NULL UNIQUE, user_id TEXT NOT NULL, time BIGINT NOT NULL,
    request TEXT NOT NULL, model TEXT NOT NULL, draw TEXT, arm TEXT NOT NULL,
    holdout DOUBLE PRECISION NOT NULL, first_item TEXT, shown TEXT NOT NULL, shadow TEXT,
    context TEXT);
CREATE INDEX longgame_decisions_by_user ON longgame_decisions (user_id);
CREATE TABLE longgame_events (
    position {key}, id TEXT NOT NULL UNIQUE, user_id TEXT NOT NULL, item TEXT NOT NULL,
    time BIGINT NOT NULL, feedback DOUBLE PRECISION, decision TEXT, received BIGINT NOT NULL);
CREATE INDEX longgame_events_by_user ON longgame_events (user_id);
CREATE INDEX longgame_events_by_time ON longgame_events (time);
CREATE TABLE longgame_rewards (
    position {key}, id TEXT NOT NULL UNIQUE, user_id TEXT NOT NULL, decision TEXT NOT NULL,
    value DOUBLE PRECISION NOT NULL);
CREATE INDEX longgame_rewards_by_user ON longgame_rewards (user_id);
CREATE TABLE longgame_items (
    id TEXT PRIMARY KEY, position BIGINT NOT NULL, retired INTEGER NOT NULL, features TEXT);
CREATE INDEX longgame_items_by_position ON longgame_items (position);
CREATE TABLE longgame_erased (digest TEXT PRIMARY KEY)
"""


class Marks(NamedTuple):
    """The latest position of anything; of an event or reward; of an item; and of an erasure."""

    position: int = 0
    activity: int = 0
    items: int = 0
    erasures: int = 0


class DecisionRow(NamedTuple):
    """`request` is a digest of what was asked. `shown` and `shadow` are JSON [[item, chance]]."""

    id: str
    user_id: str
    time: int
    request: str
    model: str
    draw: str | None
    arm: str
    holdout: float
    first_item: str | None
    shown: str
    shadow: str | None
    context: str | None


def open_database(url: str, *, create: bool) -> Database:
    database = Database(url, create)
    listing = (
        "SELECT 1 FROM sqlite_master WHERE name = 'longgame_store'"
        if database.is_sqlite
        else "SELECT 1 WHERE to_regclass('longgame_store') IS NOT NULL"
    )
    try:
        with database.transaction(writing=create):
            if not database.rows(listing):
                if not create:
                    raise StorageError(f"{database.label} is not a Longgame store. Check the URL.")
                _create(database)
            [(version,)] = database.rows("SELECT version FROM longgame_store")
        if version > STORE_VERSION:
            raise StorageError(
                f"{database.label} has store format {version}, from a newer Longgame; this one "
                f"reads formats up to {STORE_VERSION}. Upgrade Longgame."
            )
    except StorageError:
        database.close()
        raise
    return database


def _create(database: Database) -> None:
    # Only under the name INTEGER is a key SQLite's own row number.
    key = "INTEGER PRIMARY KEY" if database.is_sqlite else "BIGINT PRIMARY KEY"
    for statement in _TABLES.format(key=key).split(";"):
        database.rows(statement)
    database.rows("INSERT INTO longgame_store VALUES (?, 0, 0, 0, 0)", STORE_VERSION)
