"""A file of text, compressed or not, in the encoding that the user names."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

from longgame.core.errors import InputError
from longgame.io.messages import option, quoted
from longgame.io.table import unreadable_file

HEAD_CHARACTERS = 1 << 16
MAX_LINE_CHARACTERS = 1 << 24

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_USUAL_COMPRESSION = 3


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @cached_property
    def is_utf8(self) -> bool:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(
                f"There is no text encoding {quoted(self.encoding)}. "
                f"Give {option('--encoding')} a name such as utf-8, cp1252 or utf-16."
            ) from None
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @cached_property
    def opener(self) -> Callable[..., Any]:
        with self.path.open("rb") as file:
            start = file.read(8)
        return next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), open)

    @contextmanager
    def open(self, newline: str | None = None) -> Iterator[TextIO]:
        encoding = "utf-8-sig" if self.is_utf8 else self.encoding
        try:
            with self.opener(self.path, "rt", encoding=encoding, newline=newline) as text:
                yield text
        except UnicodeError as error:
            raise self._not_text() from error
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise unreadable_file(str(self.path), error) from error

    @cached_property
    def head(self) -> str:
        """The first whole lines, with their line ends as written."""
        with self.open(newline="") as text:
            start = text.read(HEAD_CHARACTERS)
            rest = text.readline(MAX_LINE_CHARACTERS)
        if start.count("\0") > len(start) / 10:
            raise self._not_text()
        if len(rest) == MAX_LINE_CHARACTERS and not start.lstrip().startswith("["):
            raise InputError(
                f"{self.path} has a line of more than {MAX_LINE_CHARACTERS:,} characters. "
                "Save it with one row a line."
            )
        return start + rest

    def rough_lines(self) -> int:
        size = self.path.stat().st_size * (1 if self.opener is open else _USUAL_COMPRESSION)
        return size * self.head.count("\n") // max(1, len(self.head.encode(self.encoding)))

    def for_polars(self) -> Path | bytes:
        """The path where Polars can stream the file itself, else the text as UTF-8."""
        has_bare_returns = "\r" in self.head.replace("\r\n", "")
        if self.is_utf8 and self.opener in (open, gzip.open) and not has_bare_returns:
            return self.path.absolute()
        return self.as_utf8()

    def as_utf8(self) -> bytes:
        with self.open() as text:
            return text.read().encode()

    def _not_text(self) -> InputError:
        return InputError(
            f"{self.path} is not {self.encoding} text. Name its encoding with "
            f"{option('--encoding')}, such as cp1252 or utf-16, or save it as UTF-8 CSV or Parquet."
        )
