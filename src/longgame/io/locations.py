"""From a path, folder, glob or address to the files that it names, those in archives included."""

import glob
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import polars as pl
from fsspec.compression import compr

from longgame.core.errors import InputError
from longgame.core.resource_checks import require_memory
from longgame.io.table import unreadable_file

StorageOptions = Mapping[str, str] | None

MAX_FILES = 100_000
DELTA_LOG = "_delta_log"

_SCHEMES = ("s3://", "s3a://", "gs://", "gcs://")
_PARTITION = re.compile(r"([A-Za-z_]\w*)=(.*)")
_NO_PARTITION = ("", "__HIVE_DEFAULT_PARTITION__")
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True)
class Location:
    """One file or Delta table: on disk, in object storage, or unpacked into `data`."""

    name: str
    is_delta: bool = False
    storage_options: Any = field(default=None, repr=False)
    data: bytes | None = field(default=None, repr=False)

    @property
    def is_remote(self) -> bool:
        return self.name.startswith(_SCHEMES)

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that folders such as event_type=view stand for."""
        pairs = (_PARTITION.fullmatch(folder) for folder in Path(self.name).parent.parts)
        keys = {pair[1]: unquote(pair[2]) for pair in pairs if pair}
        if {"year", "month", "day"} <= keys.keys():
            keys.setdefault("date", f"{keys['year']}-{keys['month']:0>2}-{keys['day']:0>2}")
        return {key: None if value in _NO_PARTITION else value for key, value in keys.items()}

    @property
    def size(self) -> int:
        return Path(self.name).stat().st_size if self.data is None else len(self.data)

    @cached_property
    def codec(self) -> str | None:
        with self._open_raw() as file:
            start = file.read(8)
        return next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)

    @cached_property
    def start(self) -> bytes:
        with self.open() as file:
            return file.read(tarfile.BLOCKSIZE)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, decompressed."""
        try:
            with self._open_raw() as raw, compr[self.codec](raw, mode="rb") as file:
                yield file
        except Exception as error:
            if isinstance(error, _DAMAGE) or type(error).__name__ == "ZstdError":
                raise unreadable_file(self.name, error) from error
            raise

    def for_polars(self) -> Path | bytes:
        """The path where Polars can read the file itself, else its bytes."""
        if self.data is None and self.codec is None:
            return Path(self.name).absolute()
        with self.open() as file:
            return file.read()

    def members(self) -> list["Location"]:
        """The files of a zip or tar archive, read into memory; or else this file alone."""
        if self.is_remote or self.is_delta:
            return [self]
        is_zip = self.start.startswith(b"PK\x03\x04")
        if not (is_zip or self.start[257:262] == b"ustar"):
            return [self]
        with self.open() as file:
            try:
                kind = "zip" if is_zip else "tar"
                archive = fsspec.filesystem(kind, fo=file, skip_instance_cache=True)
                files = archive.find("", detail=True)
                if files.keys() & _WORKBOOK_PARTS:
                    return [self]
                size = sum(about["size"] for about in files.values())
                require_memory(size, f"Unpacking {self.name}", "Unpack it to a folder first.")
                return [
                    Location(f"{self.name}/{name}", data=archive.cat_file(name))
                    for name, about in sorted(files.items())
                    if about["size"] and all(map(_is_data, Path(name).parts))
                ]
            except (zipfile.BadZipFile, RuntimeError) as error:  # the latter for a password
                raise InputError(
                    f"Cannot open {self.name} as a zip archive or a workbook. If it is damaged or "
                    "has a password, save it again without one."
                ) from error

    def _open_raw(self) -> IO[bytes]:
        return Path(self.name).open("rb") if self.data is None else io.BytesIO(self.data)


def locate(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    storage_options: StorageOptions = None,
) -> list[Location]:
    """Each file once, in order of name. A Delta table counts as one file."""
    found: dict[str, Location] = {}
    for part in [source] if isinstance(source, str | os.PathLike) else source:
        name = os.fspath(part)
        files = _remote(name, storage_options) if "://" in name else _local(name)
        for number, location in enumerate(files):
            if number == MAX_FILES:
                raise InputError(
                    f"{name} holds more than {MAX_FILES:,} files. Name fewer, or merge them."
                )
            found.setdefault(os.path.realpath(location.name), location)
    if not found:
        raise InputError(f"There are no files in {source}. Check the path.")
    return sorted(found.values(), key=lambda location: location.name)


def _local(name: str) -> Iterator[Location]:
    name = os.path.expanduser(name)  # noqa: PTH111
    matches = [name] if os.path.exists(name) else glob.glob(name, recursive=True)  # noqa: PTH110, PTH207
    if not matches:
        raise InputError(f"There is no file or folder {name!r}. Check the path.")

    for match in map(Path, matches):
        if match.is_file():
            yield Location(str(match))
        elif not match.is_dir():
            raise InputError(f"{match} is not a regular file. Save its contents to one first.")
        elif matches == [name] or _is_data(match.name):
            yield from _walk(match)


def _walk(top: Path) -> Iterator[Location]:
    def refuse(error: OSError) -> None:
        raise unreadable_file(error.filename, error) from error

    seen = set()
    for folder, inner, names in os.walk(top, onerror=refuse, followlinks=True):
        is_delta, is_new = DELTA_LOG in inner, os.path.realpath(folder) not in seen
        seen.add(os.path.realpath(folder))
        inner[:] = filter(_is_data, inner) if is_new and not is_delta else []
        if is_delta:
            yield Location(folder, is_delta=True)
            continue
        for path in (Path(folder, name) for name in filter(_is_data, names)):
            if path.is_file() or not path.exists():  # a broken link is a part that is missing
                yield Location(str(path))


def _remote(address: str, options: StorageOptions) -> Iterator[Location]:
    # Polars lists objects only through this function, which it has not yet made public.
    from polars.io._expand_paths import _expand_paths

    if not address.startswith(_SCHEMES):
        raise InputError(
            f"{address} is a URL that cannot be read. Download the file and give its path, or "
            "give an s3:// or gs:// address."
        )
    settings: Any = dict(options) if options else None
    is_pattern = "*" in address
    top = address.partition("*")[0].rpartition("/")[0] if is_pattern else address.rstrip("/")
    try:
        pattern = address if is_pattern else f"{top}/**/*"
        names = _expand_paths(pattern, storage_options=settings).collect()["path"].to_list()
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        if is_pattern or not Path(top).suffix:
            raise unreadable_file(address, error) from error
        names = []  # one may be allowed to read an object and not to list its bucket
    tables = {name.partition(f"/{DELTA_LOG}/")[0] for name in names if f"/{DELTA_LOG}/" in name}
    yield from (Location(table, True, settings) for table in tables)
    for name in names or ([] if is_pattern or address.endswith("/") else [address]):
        is_in_table = name.startswith(tuple(f"{table}/" for table in tables))
        if not is_in_table and all(map(_is_data, name.removeprefix(top).split("/"))):
            yield Location(name, storage_options=settings)


def _is_data(name: str) -> bool:
    """Hidden files, Spark's markers and Excel's locks are not."""
    return not name.startswith((".", "_", "~$")) or bool(_PARTITION.fullmatch(name))
