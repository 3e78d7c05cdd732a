"""A table that has been opened and not yet read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import polars as pl

from longgame.core.errors import InputError
from longgame.io.header import distinct_names

HEAD_ROWS = 200
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Table:
    """`reread` gives the rows by a slower way that forgives more, or says which line is wrong.

    `rough_height` is an estimate of the rows still on disk. `partitions` are the columns that came
    from the file's path.
    """

    label: str
    rows: pl.LazyFrame
    has_header: bool = True
    reread: Callable[[], pl.LazyFrame] | None = None
    rough_height: int = 0
    partitions: tuple[str, ...] = ()

    @cached_property
    def schema(self) -> pl.Schema:
        return self.rows.collect_schema()

    @cached_property
    def names(self) -> list[str]:
        return self.schema.names()

    @cached_property
    def head(self) -> pl.DataFrame:
        return self.collect(lambda rows: rows.head(HEAD_ROWS))

    def then(self, step: Callable[[pl.LazyFrame], pl.LazyFrame]) -> "Table":
        """The same table after one more step, whichever way it comes to be read."""
        reread = self.reread
        return replace(self, rows=step(self.rows), reread=reread and (lambda: step(reread())))

    def collect(
        self, query: Callable[[pl.LazyFrame], pl.LazyFrame] = pl.LazyFrame.lazy
    ) -> pl.DataFrame:
        return self.read(lambda rows: query(rows).collect(engine="streaming"))

    def read(self, action: Callable[[pl.LazyFrame], Result]) -> Result:
        """`action` on the rows. It is started again if they have to be read the slower way."""
        try:
            try:
                return action(self.rows)
            except pl.exceptions.PolarsError:
                if self.reread is None:
                    raise
                return action(self.reread())
        except (pl.exceptions.PolarsError, OSError) as error:
            raise unreadable_file(self.label, error) from error


def unreadable_file(label: str, error: BaseException) -> InputError:
    if "matching element counts" in str(error):
        return InputError(
            f"A row of {label} has lists of different lengths. Give each item that was shown one "
            "entry in each list."
        )
    cause = ascii(str(error).strip().partition("\n")[0][:200])[1:-1]
    return InputError(
        f"Cannot read {label}: {cause.rstrip('.')}. Check that it is whole and may be read, "
        "or export it again."
    )


def without_empty_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Drop the rows of a table of text that hold nothing but spaces."""
    others = (~pl.selectors.first()).as_expr()
    return rows.filter(pl.any_horizontal(pl.nth(0).str.contains(r"\S"), others.str.len_bytes() > 0))


def flatten(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Give each nested field a column of its own, called `parent.field`. Maps become lists."""
    maps = {
        name: pl.List(pl.Struct({"key": kind.key, "value": kind.value}))
        for name, kind in rows.collect_schema().items()
        if isinstance(kind, pl.Map)
    }
    rows = rows.cast(maps) if maps else rows  # type: ignore[arg-type]
    while nested := [name for name, kind in rows.collect_schema().items() if kind == pl.Struct]:
        rows = rows.unnest(nested, separator=".")
    schema = rows.collect_schema()
    # Polars can hold a zone such as +05:30, and cannot compute with it.
    if zoned := [n for n in schema if ":" in (getattr(schema[n], "time_zone", None) or "")]:
        rows = rows.with_columns(pl.col(zoned).dt.convert_time_zone("UTC"))
    names = schema.names()
    return rows.rename(dict(zip(names, distinct_names(names), strict=True)))
