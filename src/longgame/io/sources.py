"""From whatever the user names (a file, folder, glob, list or frame) to files or a table."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.io.header import distinct_names
from longgame.io.table import Table, flatten

# A path, a list of paths or a frame. pandas may be absent, so its frames have no type to name.
Source: TypeAlias = Any

MAX_FILES = 100_000

_PARTITION = re.compile(r"([A-Za-z_]\w*)=(.*)")
_NO_PARTITION = ("", "__HIVE_DEFAULT_PARTITION__")


@dataclass(frozen=True)
class Location:
    """One file, or one Delta table, on disk or in object storage."""

    name: str
    storage_options: Mapping[str, str] | None = None

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that folders such as event_type=view stand for."""
        pairs = (_PARTITION.fullmatch(folder) for folder in Path(self.name).parent.parts)
        keys = {pair[1]: unquote(pair[2]) for pair in pairs if pair}
        if {"year", "month", "day"} <= keys.keys():
            keys.setdefault("date", f"{keys['year']}-{keys['month']:0>2}-{keys['day']:0>2}")
        return {key: None if value in _NO_PARTITION else value for key, value in keys.items()}


def names_files(source: Source) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and all(isinstance(part, str | os.PathLike) for part in source)
    return isinstance(source, str | os.PathLike)


def split_source(source: Source) -> list[Source]:
    """The paths and frames of a list, or else the source alone. A list of records is one frame."""
    is_several = isinstance(source, list | tuple) and all(
        names_files(part) or hasattr(part, "collect_schema") or hasattr(part, "shape")
        for part in source
    )
    return list(source) if is_several and source and not _are_rows(source) else [source]


def _are_rows(source: Source) -> bool:
    return any(isinstance(part, list | tuple | np.ndarray) for part in source)


def locate(source: Source, storage_options: Mapping[str, str] | None = None) -> list[Location]:
    """Each file of a path, folder, glob or list once, in order of name."""
    files: dict[Path, Path] = {}
    for part in source if isinstance(source, list | tuple) else [source]:
        for path in _expand(os.fspath(part)):
            files.setdefault(path.resolve(), path)
    return [Location(str(path)) for path in sorted(files.values())]


def list_files(source: Source) -> list[Path]:
    return [Path(location.name) for location in locate(source)]


def _expand(name: str) -> list[Path]:
    if "://" in name:
        raise InputError(f"{name} is a URL. Download the file, and give its path.")
    name = os.path.expanduser(name)  # noqa: PTH111
    matches = [name] if os.path.exists(name) else glob.glob(name, recursive=True)  # noqa: PTH110, PTH207
    if not matches:
        raise InputError(f"There is no file or folder {name!r}. Check the path.")
    files: list[Path] = []
    for match in map(Path, matches):
        if match.is_file():
            files.append(match)
        elif not match.is_dir():
            raise InputError(f"{match} is not a regular file. Save its contents to one first.")
        for folder, inner, names in os.walk(match):
            inner[:] = filter(_is_data, inner)
            files += filter(Path.is_file, (Path(folder, file) for file in filter(_is_data, names)))
            if len(files) > MAX_FILES:
                raise InputError(
                    f"{name} holds more than {MAX_FILES:,} files. Name fewer, or merge them."
                )
    if not files:
        raise InputError(f"There are no files in {name}. Check the path.")
    return files


def _is_data(name: str) -> bool:
    """Hidden files, Spark's markers and Excel's locks are not."""
    return not name.startswith((".", "_", "~$")) or bool(_PARTITION.fullmatch(name))


def open_frame(source: Source) -> Table:
    """A Polars, pandas or Arrow frame, a dictionary of columns or a list of records."""
    try:
        if isinstance(source, pl.DataFrame | pl.LazyFrame):
            frame = source
        elif hasattr(source, "iloc") and hasattr(source, "columns"):
            frame = _from_pandas(source)
        elif isinstance(source, Mapping | list | tuple) or hasattr(source, "__arrow_c_stream__"):
            frame = pl.DataFrame(source, strict=False, infer_schema_length=None)
        else:
            raise TypeError(f"it is a {type(source).__name__}")
        rows = flatten(frame.lazy())
    except InputError:
        raise
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"Cannot read the source as a table: {error}. "
            "Give a path, a list of paths, or a Polars or pandas frame."
        ) from error
    names = rows.collect_schema().names()
    if names and names == [str(position) for position in range(len(names))]:
        # pandas numbers the columns of a file that has no header.
        renamed = dict(zip(names, distinct_names([""] * len(names)), strict=True))
        return Table("the frame", rows.rename(renamed), has_header=False)
    return Table("the frame", rows)


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Unlike `polars.from_pandas`, this needs no PyArrow and takes columns of mixed types."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    columns = []
    for name, (_, column) in zip(
        distinct_names([str(name) for name in frame.columns]), frame.items(), strict=True
    ):
        if getattr(column.dtype, "tz", None) is not None:
            column = column.dt.tz_convert(None)
        if not isinstance(column.dtype, np.dtype) or column.dtype.kind not in "biufmM":
            texts = column.astype("string").to_numpy(dtype=object, na_value=None)
            columns.append(pl.Series(name, texts.tolist(), dtype=pl.String))
        elif column.dtype.kind in "mM":
            columns.append(pl.Series(name, column.dt.as_unit("us").to_numpy()))
        else:
            columns.append(pl.Series(name, column.to_numpy(), nan_to_null=True))
    return pl.DataFrame(columns)
