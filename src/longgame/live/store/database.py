"""Transactions that mean the same on SQLite and PostgreSQL. A failure becomes a `StorageError`."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from longgame.core.errors import InputError, MissingExtraError, StorageError
from longgame.live.store.sqlite import SQLiteFile

IN_MEMORY = "sqlite:///:memory:"
_VALUES_AT_ONCE = 2_000
_PASSWORD = re.compile(r"(?<=://)[^/]*@|\?.*")
_DEADLOCK = "40P01"

# "ordered" writers go one at a time, across all processes, so they may take positions. On
# PostgreSQL "unordered" ones wait for nobody. A "snapshot" sees one moment throughout.
Kind = Literal["ordered", "unordered", "snapshot"]
_BEGIN_SQLITE = {"ordered": "BEGIN IMMEDIATE", "unordered": "BEGIN IMMEDIATE", "snapshot": "BEGIN"}
_BEGIN_POSTGRES = {
    "ordered": "BEGIN ISOLATION LEVEL READ COMMITTED; "
    "SELECT pg_advisory_xact_lock(hashtext('longgame'))",
    "unordered": "BEGIN ISOLATION LEVEL READ COMMITTED",
    "snapshot": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
}

T = TypeVar("T")


class Database:
    """A commit is on disk before it returns.

    A `patient` one is for migrations and long readings, and waits for as long as they take.
    """

    def __init__(self, url: str, *, writable: bool, patient: bool = False) -> None:
        self.label, self._url = _PASSWORD.sub("", url), url
        self.file: SQLiteFile | None = None
        self._turn: AbstractContextManager[Any] = nullcontext()
        self._inserts: dict[tuple[object, ...], str] = {}
        if url.startswith("sqlite:///"):
            self.file = SQLiteFile(url.removeprefix("sqlite:///"), writable, patient)
            self._engine, self._begin = self.file.engine(), _BEGIN_SQLITE
            self._turn = threading.RLock()  # threads share its one connection
        elif url.startswith(("postgresql://", "postgres://")):
            try:
                from longgame.live.store.postgres import engine
            except ImportError:
                raise MissingExtraError("A PostgreSQL store", "serve") from None
            self._engine, self._begin = engine(url, patient), _BEGIN_POSTGRES
        else:
            raise InputError(
                f"A store's URL is sqlite:///PATH or postgresql://HOST/NAME, not {self.label!r}."
            )

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        """Each of the statements sees what had been committed when it began."""
        return self._attempt(work, None)

    def write(self, work: Callable[[sa.Connection], T], kind: Kind = "ordered") -> T:
        """One transaction, undone if `work` raises. `work` may be run a second time."""
        return self._attempt(work, kind)

    @contextmanager
    def transaction(self, kind: Kind | None) -> Iterator[sa.Connection]:
        try:
            with self._turn, self._engine.connect() as connection:
                if kind:
                    connection.exec_driver_sql(self._begin[kind])
                try:
                    yield connection
                    connection.commit()
                except BaseException:
                    # A commit that failed can leave SQLite's transaction open.
                    if not connection.invalidated and self.file:
                        connection.connection.rollback()
                    raise
        except SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).replace(self._url, self.label)
            cause = " ".join(cause.split())
            raise StorageError(f"Cannot use the store {self.label}: {cause}") from error

    def insert(self, table: sa.Table) -> Any:
        """An INSERT that has this database's `on_conflict` methods."""
        return (sqlite if self.file else postgresql).insert(table)

    def append(
        self,
        connection: sa.Connection,
        table: sa.Table,
        columns: tuple[str, ...],
        rows: Sequence[tuple[Any, ...]],
        unique: str | None = None,
    ) -> int:
        """Insert rows, less those whose `unique` column is taken. Gives how many went in.

        The driver gets the tuples as they are: a mapping a row would cost more than the write.
        """
        if not rows:
            return 0
        if (key := (table, columns, unique)) not in self._inserts:
            insert = self.insert(sa.table(table.name, *map(sa.column, columns)))  # type: ignore[arg-type]
            insert = insert.on_conflict_do_nothing(index_elements=[unique]) if unique else insert
            self._inserts[key] = str(insert.compile(dialect=self._engine.dialect))
        return connection.exec_driver_sql(self._inserts[key], list(rows)).rowcount

    def close(self) -> None:
        with self._turn:
            self._engine.dispose()
        if self.file:
            self.file.close()

    def _attempt(self, work: Callable[[sa.Connection], T], kind: Kind | None) -> T:
        try:
            with self.transaction(kind) as connection:
                return work(connection)
        except StorageError as error:
            if not _deserves_another_try(error.__cause__):
                raise
        with self.transaction(kind) as connection:
            return work(connection)


def among(
    connection: sa.Connection, statement: Any, wanted: Sequence[object], **values: object
) -> list[Any]:
    """Run a statement that has `WANTED` in it, for any number of values. Gives its rows."""
    found: list[Any] = []
    for start in range(0, len(wanted), _VALUES_AT_ONCE):
        some = {"wanted": wanted[start : start + _VALUES_AT_ONCE]}
        result = connection.execute(statement, values | some)
        found += map(tuple, result.all()) if result.returns_rows else []
    return found


WANTED: sa.BindParameter[Any] = sa.bindparam("wanted", expanding=True)


def _deserves_another_try(error: BaseException | None) -> bool:
    """A server that has restarted leaves dead connections; two batches of ids can cross."""
    if not isinstance(error, DBAPIError) or isinstance(error.orig, TimeoutError):
        return False
    return error.connection_invalidated or getattr(error.orig, "sqlstate", None) == _DEADLOCK
