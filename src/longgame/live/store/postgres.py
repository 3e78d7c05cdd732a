"""Connections to PostgreSQL that assume none of the server's defaults, and never hang."""

import re
import time
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.adapt import Dumper, Loader

ANSWER_SECONDS = 30.0
_WAIT_SECONDS = 5
_SESSION = "SET synchronous_commit = on; SET extra_float_digits = 3; "
_LIMITS = f"SET lock_timeout = '{_WAIT_SECONDS}s'; SET idle_in_transaction_session_timeout = '5min'"
_NO_LIMITS = (
    "SET lock_timeout = 0; SET statement_timeout = 0; "
    "SET idle_in_transaction_session_timeout = '1h'"
)
_ESCAPE = "\x1b"
_ESCAPED = re.compile(f"{_ESCAPE}([0-9a-f]{{1,6}});")


class _NoAnswerError(psycopg.OperationalError, TimeoutError):
    pass


class _Impatient(psycopg.Connection[Any]):
    """A frozen server keeps its sockets open, so only the client can give up on it."""

    def wait(self, gen: Any, *more: Any, **options: Any) -> Any:
        return super().wait(self._in_time(gen), *more, **options)

    def _in_time(self, steps: Any) -> Any:
        # psycopg wakes these steps ten times a second, whether or not the socket is ready.
        deadline = time.monotonic() + ANSWER_SECONDS
        try:
            wanted = next(steps)
            while (ready := (yield wanted)) or time.monotonic() < deadline:
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value
        self.pgconn.finish()
        raise _NoAnswerError(f"It gave no answer in {ANSWER_SECONDS:g} seconds.")


def engine(url: str, patient: bool) -> sa.Engine:
    def connect() -> psycopg.Connection[Any]:
        connection = (psycopg.Connection if patient else _Impatient).connect(
            url,
            autocommit=True,  # transactions are begun by hand, each with its own isolation
            client_encoding="utf8",
            connect_timeout=_WAIT_SECONDS,
            tcp_user_timeout=30_000,
        )
        connection.execute(_SESSION + (_NO_LIMITS if patient else _LIMITS))
        # SQL_ASCII keeps any bytes as they come.
        if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            _escape_what_it_lacks(connection)
        return connection

    return sa.create_engine(
        "postgresql+psycopg://",
        creator=connect,
        paramstyle="format",
        use_native_hstore=False,
        pool_use_lifo=True,
        pool_timeout=ANSWER_SECONDS,
    )


def _escape_what_it_lacks(connection: psycopg.Connection[Any]) -> None:
    """A LATIN1 database, say, keeps other characters as ESC, their number and a semicolon."""
    connection.execute("SELECT set_config('client_encoding', getdatabaseencoding(), false)")
    codec = connection.info.encoding

    def written(character: str) -> bytes:
        encoded = b"" if character == _ESCAPE else character.encode(codec, "ignore")
        is_exact = encoded.decode(codec) == character
        return encoded if is_exact else f"{_ESCAPE}{ord(character):x};".encode()

    class Escaping(Dumper):
        def dump(self, text: str) -> bytes:
            is_plain = text.isascii() and _ESCAPE not in text
            return text.encode() if is_plain else b"".join(map(written, text))

    class Unescaping(Loader):
        def load(self, data: Any) -> str:
            return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), bytes(data).decode(codec))

    connection.adapters.register_dumper(str, Escaping)
    connection.adapters.register_loader("text", Unescaping)
