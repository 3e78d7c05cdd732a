"""A file of text, compressed or not, in the encoding that the user names."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

from longgame.core.errors import InputError
from longgame.io.locations import Location
from longgame.io.messages import option, quoted

HEAD_CHARACTERS = 1 << 16
MAX_LINE_CHARACTERS = 1 << 24

_USUAL_COMPRESSION = 3


@dataclass(frozen=True)
class TextFile:
    location: Location
    encoding: str

    @property
    def name(self) -> str:
        return self.location.name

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

    @contextmanager
    def open(self, newline: str | None = None) -> Iterator[TextIO]:
        encoding = "utf-8-sig" if self.is_utf8 else self.encoding
        try:
            with self.location.open() as file:
                yield io.TextIOWrapper(file, encoding, newline=newline)
        except UnicodeError as error:
            raise self._not_text() from error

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
                f"{self.name} has a line of more than {MAX_LINE_CHARACTERS:,} characters. "
                "Save it with one row a line."
            )
        return start + rest

    def rough_lines(self) -> int:
        size = self.location.size * (_USUAL_COMPRESSION if self.location.codec else 1)
        return size * self.head.count("\n") // max(1, len(self.head.encode(self.encoding)))

    def for_polars(self) -> Path | bytes:
        """The path where Polars can stream the file itself, else the text as UTF-8."""
        has_bare_returns = "\r" in self.head.replace("\r\n", "")
        if self.is_utf8 and self.location.codec in (None, "gzip", "zstd") and not has_bare_returns:
            return self.location.data or Path(self.name).absolute()
        return self.as_utf8()

    def as_utf8(self) -> bytes:
        with self.open() as text:
            return text.read().encode()

    def _not_text(self) -> InputError:
        return InputError(
            f"{self.name} is not {self.encoding} text. Name its encoding with "
            f"{option('--encoding')}, such as cp1252 or utf-16, or save it as UTF-8 CSV or Parquet."
        )
