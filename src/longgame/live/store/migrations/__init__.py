"""Bringing a store to the current format. Each format is an Alembic revision in `versions/`.

A migration is one transaction, under the writers' lock. A process that is killed in it leaves the
old format whole, and a second process waits and then finds nothing left to do.
"""

import threading
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from longgame.core.errors import StorageError
from longgame.live.store.database import IN_MEMORY, Database
from longgame.live.store.schema import STORE_VERSION, state

VERSION_TABLE = "longgame_alembic"  # the database may hold an application's own migrations
_ONE_AT_A_TIME = threading.Lock()  # Alembic keeps its context in module globals


def open_to_write(url: str) -> Database:
    """Create the store or migrate it, as needed."""
    database = Database(url, writable=True)
    try:
        if url == IN_MEMORY:  # which a second connection would not share
            database.write(lambda connection: upgrade(connection, url))
        else:
            with closing(Database(url, writable=True, patient=True)) as patient:
                if patient.read(lambda each: format_of(each, patient.label)) < STORE_VERSION:
                    patient.write(lambda connection: upgrade(connection, patient.label))
    except BaseException:
        database.close()
        raise
    return database


def format_of(connection: sa.Connection, label: str) -> int:
    """0 where there is no store yet."""
    if not sa.inspect(connection).has_table(state.name):
        return 0
    version: int = connection.execute(sa.select(state.c.version)).scalar_one()
    if version > STORE_VERSION:
        raise StorageError(
            f"{label} has store format {version}, from a newer Longgame; this one "
            f"reads formats up to {STORE_VERSION}. Upgrade Longgame."
        )
    return version


def upgrade(connection: sa.Connection, label: str) -> None:
    from alembic import command
    from alembic.config import Config

    if (version := format_of(connection, label)) == STORE_VERSION:
        return
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _ONE_AT_A_TIME:
        # The format's own number is the truth: format 1 was not written by Alembic.
        command.stamp(config, f"format{version}" if version else "base", purge=True)
        command.upgrade(config, "head")
    connection.execute(state.update().values(version=STORE_VERSION))
