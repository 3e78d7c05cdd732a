"""One way to run SQL on SQLite and on PostgreSQL. Any failure becomes a `StorageError`."""

import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from longgame.core.errors import InputError, MissingExtraError, StorageError

IN_MEMORY = "sqlite:///:memory:"
_WAIT_SECONDS = 5
_VALUES_AT_ONCE = 2_000
_PASSWORD = re.compile(r"(?<=://)[^/]*@|\?.*")


class Database:
    """Threads take turns at one connection, which is opened again after any failure.

    Statements mark their parameters with `?`. A commit is on disk before it returns.
    """

    def __init__(self, url: str, create: bool) -> None:
        self.label = _PASSWORD.sub("", url)
        self.is_sqlite = url.startswith("sqlite:///")
        self._url, self._lock = url, threading.RLock()
        self._connection: Any = None
        self._in_transaction = False
        if self.is_sqlite:
            self._driver: Any = sqlite3
            self._path = Path(url.removeprefix("sqlite:///")).expanduser()
            if not create and not self._path.is_file():
                raise StorageError(f"There is no store at {self._path}. Check the URL.")
        elif url.startswith(("postgresql://", "postgres://")):
            try:
                import psycopg
            except ImportError:
                raise MissingExtraError("A PostgreSQL store", "serve") from None
            self._driver = psycopg
        else:
            raise InputError(
                f"A store's URL is sqlite:///PATH or postgresql://HOST/NAME, not {self.label!r}."
            )

    def rows(self, statement: str, *values: object) -> list[Any]:
        with self._connected() as connection:
            # A server that has restarted leaves a dead connection, which deserves one more try.
            if not (self.is_sqlite or self._in_transaction):
                with suppress(self._driver.OperationalError):
                    return self._fetch(connection, statement, values)
                connection = self._connection = self._connect()
            return self._fetch(connection, statement, values)

    def rows_among(self, statement: str, wanted: Sequence[object], *values: object) -> list[Any]:
        """For a statement whose last parameter is written `IN (…)`."""
        found = []
        for start in range(0, len(wanted), _VALUES_AT_ONCE):
            some = wanted[start : start + _VALUES_AT_ONCE]
            found += self.rows(statement.replace("…", ",".join("?" * len(some))), *values, *some)
        return found

    def each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._connected() as connection:
            connection.cursor().executemany(self._dialect(statement), rows)

    @contextmanager
    def transaction(self, *, writing: bool) -> Iterator[None]:
        """Writers go one at a time, across all processes. A reader sees one moment throughout."""
        if self.is_sqlite:
            begin = "BEGIN IMMEDIATE" if writing else "BEGIN"
        elif writing:
            begin = "BEGIN; SELECT pg_advisory_xact_lock(hashtext('longgame'))"
        else:
            begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with self._lock:
            self.rows(begin)
            self._in_transaction = True
            try:
                yield
                self.rows("COMMIT")
            except BaseException:
                with suppress(StorageError):
                    self.rows("ROLLBACK")
                raise
            finally:
                self._in_transaction = False

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    def _fetch(self, connection: Any, statement: str, values: Sequence[object]) -> list[Any]:
        cursor = connection.execute(self._dialect(statement), values)
        return cursor.fetchall() if cursor.description else []

    def _dialect(self, statement: str) -> str:
        return statement if self.is_sqlite else statement.replace("?", "%s")

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        with self._lock:
            try:
                if self._connection is None:
                    if self._in_transaction:
                        raise StorageError(f"The connection to {self.label} was lost.")
                    self._connection = self._connect()
                yield self._connection
            except self._driver.Error as error:
                if not self.is_sqlite:
                    self.close()
                cause = " ".join(str(error).replace(self._url, self.label).split())
                raise StorageError(f"Cannot use the store {self.label}: {cause}") from error

    def _connect(self) -> Any:
        if self.is_sqlite:
            connection = sqlite3.connect(
                self._path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
            )
            return connection
        connection = self._driver.connect(
            self._url, autocommit=True, connect_timeout=_WAIT_SECONDS, tcp_user_timeout=30_000
        )
        connection.execute(
            f"SET synchronous_commit = on; SET lock_timeout = '{_WAIT_SECONDS}s'; "
            "SET idle_in_transaction_session_timeout = '5min'"
        )
        return connection
