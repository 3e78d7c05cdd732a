"""Opening a SQLite file, and keeping deleted rows out of its journal."""

import os
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

from longgame.core.errors import StorageError

_OLDEST = 3, 35, 0
_WAIT_SECONDS, _PATIENT_SECONDS, _POLL_SECONDS = 5, 3_600, 0.05


class SQLiteFile:
    def __init__(self, path: str, writable: bool, patient: bool) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            found = ".".join(map(str, sqlite3.sqlite_version_info))
            raise StorageError(
                f"A SQLite store needs SQLite 3.35 or later, and this Python has {found}. "
                "Use a newer Python, or a PostgreSQL store."
            )
        self._path, self._writable = Path(path).expanduser(), writable
        self.in_memory = path == ":memory:"
        self._wait = _PATIENT_SECONDS if patient else _WAIT_SECONDS
        self._closing, self._wiper_lock = threading.Event(), threading.Lock()
        self._wiper: threading.Thread | None = None
        if not writable and not self._path.is_file():
            raise StorageError(f"There is no store at {self._path}. Check the URL.")
        if not self.in_memory:
            self._path = self._path.absolute()

    def engine(self) -> sa.Engine:
        connect = self._to_write if self._writable else self._to_read
        return sa.create_engine("sqlite://", creator=connect, poolclass=sa.StaticPool)

    def wipe_journal(self, seconds: float) -> bool:
        """Empty the journal, which holds deleted rows for as long as a reader may need them.

        Gives whether that was done in time. If not, a thread does it when the reader has gone.
        """
        if self.in_memory or self._wipe_by(time.monotonic() + seconds):
            return True
        with self._wiper_lock:
            if self._wiper is None or not self._wiper.is_alive():
                self._wiper = threading.Thread(target=self._wipe_by, args=[None], daemon=True)
                self._wiper.start()
        return False

    def close(self) -> None:
        self._closing.set()
        if self._wiper:
            self._wiper.join()

    def _wipe_by(self, deadline: float | None) -> bool:
        while True:
            is_last = self._closing.is_set() or (deadline and time.monotonic() >= deadline)
            # A checkpoint that waited for the reader would hold up every writer meanwhile.
            with suppress(sqlite3.Error), closing(self._open("mode=rw", 0)) as connection:
                if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    return True
            if is_last:
                return False
            self._closing.wait(_POLL_SECONDS)

    def _to_write(self) -> sqlite3.Connection:
        connection, deadline = self._open("mode=rwc", self._wait), time.monotonic() + self._wait
        while True:
            try:
                connection.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
                    "PRAGMA secure_delete = ON"
                )
                return connection
            except sqlite3.Error as error:
                # Of two processes that turn a new file to WAL, SQLite refuses one at once.
                if "locked" not in str(error) or time.monotonic() > deadline:
                    connection.close()
                    raise
                time.sleep(_POLL_SECONDS)

    def _to_read(self) -> sqlite3.Connection:
        """The file may be anybody's, so no byte of it changes and nothing is left beside it."""
        if any(Path(f"{self._path}-{end}").exists() for end in ("wal", "journal")):
            mode = "mode=ro"
        else:  # only a connection that could write removes the journal that reading makes
            mode = "mode=rw" if os.access(self._path.parent, os.W_OK) else "immutable=1"
        connection = self._open(mode, _WAIT_SECONDS)
        connection.execute("PRAGMA query_only = ON")
        return connection

    def _open(self, mode: str, wait: float) -> sqlite3.Connection:
        uri = ":memory:" if self.in_memory else f"{self._path.as_uri()}?{mode}"
        return sqlite3.connect(uri, wait, isolation_level=None, check_same_thread=False, uri=True)
