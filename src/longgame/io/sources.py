"""What the user can name as a source, and opening those that are frames."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.io.header import distinct_names
from longgame.io.table import Table, flatten

# A path, a list of paths or a frame. pandas may be absent, so its frames have no type to name.
Source: TypeAlias = Any
FRAME = "the frame"  # as a table's label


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
        return Table(FRAME, rows.rename(renamed), has_header=False)
    return Table(FRAME, rows)


def _plain(cell: Any) -> Any:
    """A nested cell without NumPy's arrays, which Polars would keep as opaque objects."""
    if isinstance(cell, dict):
        return {str(key): _plain(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple | np.ndarray):
        return list(map(_plain, cell))
    return cell.item() if isinstance(cell, np.generic) else cell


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
        if isinstance(next(iter(column.dropna()), None), list | tuple | dict | np.ndarray | bytes):
            cells = column.astype(object).where(column.notna(), None)
            records = [{name: _plain(cell)} for cell in cells]
            with contextlib.suppress(TypeError, pl.exceptions.PolarsError):  # else it is text
                columns.append(pl.from_dicts(records, strict=False, infer_schema_length=None)[name])
                continue
        if not isinstance(column.dtype, np.dtype) or column.dtype.kind not in "biufmM":
            texts = column.astype("string").to_numpy(dtype=object, na_value=None)
            columns.append(pl.Series(name, texts.tolist(), dtype=pl.String))
        elif column.dtype.kind in "mM":
            columns.append(pl.Series(name, column.dt.as_unit("us").to_numpy()))
        else:
            columns.append(pl.Series(name, column.to_numpy(), nan_to_null=True))
    return pl.DataFrame(columns)
