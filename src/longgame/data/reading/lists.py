"""Logs that hold a list of items in a cell. Each entry becomes a row."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace

import polars as pl

from longgame.core.errors import InputError
from longgame.data.reading import usual_names as usual
from longgame.data.reading.contents import share_filled
from longgame.data.reading.options import GivenColumns
from longgame.io.column_names import find_column, matching, plain_name
from longgame.io.formats.json_records import as_text
from longgame.io.messages import listed, quoted
from longgame.io.table import Table, flatten
from longgame.io.times import looks_like_times

Step = Callable[[pl.LazyFrame], pl.LazyFrame]

LIST_POSITION = "list.position"

_ITEM_NAMES = [name for group in usual.ITEM_NAMES for name in group]
_ID_NAMES = [name for group in usual.ITEM_NAMES[:5] for name in group]
_TIME_NAMES = [name for group in usual.TIME_NAMES for name in group]
_LABELLED = r"^\s*(\S+-[01]\s+)*\S+-[01]\s*$"  # as MIND writes it: N12-0 N7-1
_BRACKETED = r"(?s)^\s*(\[.*\]|\{[^:]*\}|\(.*,.*\))\s*$"  # JSON, Python, NumPy and PostgreSQL
_ENTRY = r""""[^"]*"|'[^']*'|[^\s,\[\]{}()]+"""
_SHOWN = re.compile(r"(?i)impress|shown|slate|rec(ommend|s)|in_?view|display|served|rank|result")
_RESPONSE = re.compile(r"click|chosen|taken|selected|purchased|bought|played|watched")


def list_steps(table: Table, given: GivenColumns) -> tuple[list[Step], GivenColumns]:
    """The steps that give each entry a row, and the columns that they settle."""
    steps: list[Step] = []
    for plan in (_json_as_columns, _keys_as_columns, _records_as_rows):
        if step := plan(table, given):
            steps.append(step)
            table = table.then(step)
    item = _list_of_items(table, given)
    if item is None:
        return steps, given
    step, feedback = _entries_as_rows(table, item, given)
    given = replace(given, item=item, feedback=given.feedback or feedback)
    names = table.then(step).names
    if _SHOWN.search(item) and given.position is None:
        given = replace(given, position=next(iter(matching(names, usual.POSITION_NAMES)), None))
    return [*steps, step], given


def _json_as_columns(table: Table, given: GivenColumns) -> Step | None:
    """JSON objects in a column of text, as a database exports them, where they are needed."""
    named = [*given.named(table.names).values(), *given.context, *given.metrics]
    lacks_item = given.item is None and not matching(table.names, _ID_NAMES)
    decoded = []
    for name, kind in table.schema.items():
        if kind == pl.String and (lacks_item or any(str(n).startswith(f"{name}.") for n in named)):
            cells = table.head[name].drop_nulls()
            if cells.str.contains(r'^\s*\[?\s*\{\s*"').sum() > len(cells) / 2:
                with contextlib.suppress(pl.exceptions.PolarsError):
                    found = cells.str.json_decode(infer_schema_length=None).dtype
                    decoded.append(pl.col(name).str.json_decode(as_text(found)))
    return (lambda rows: flatten(rows.with_columns(decoded))) if decoded else None


def _fields(kind: pl.DataType) -> list[str]:
    """The fields of a list of records."""
    if isinstance(kind, pl.List) and isinstance(kind.inner, pl.Struct):
        return [field.name for field in kind.inner.fields]
    return []


def _keys_as_columns(table: Table, given: GivenColumns) -> Step | None:
    """A list of keys and values, such as GA4's event_params, gives `parent.key` where needed."""
    named = [*given.named(table.names).values(), *given.context, *given.metrics]
    wanted = [*map(str, named), *([] if matching(table.names, _ID_NAMES) else _ID_NAMES)]
    columns = {}
    for parent, kind in table.schema.items():
        if _fields(kind) != ["key", "value"]:
            continue
        entries = table.head[parent].explode().struct
        key, value = (pl.element().struct.field(name) for name in ("key", "value"))
        if (typed := entries.field("value")).dtype == pl.Struct:  # string_value, int_value, ...
            value = pl.coalesce(value.struct.field(n).cast(pl.String) for n in typed.struct.fields)
        keys = {f"{parent}.{key}": key for key in entries.field("key").drop_nulls().unique().sort()}
        for name in keys:
            if name not in table.names and matching([name], wanted):
                found = pl.col(parent).list.eval(value.filter(key == keys[name]))
                columns[name] = found.list.first()
    return (lambda rows: rows.with_columns(**columns)) if columns else None


def _records_as_rows(table: Table, given: GivenColumns) -> Step | None:
    """A list of records that name items. Their fields become `parent.field`."""
    named = [str(given.item)] if given.item else []
    outer = next(iter(matching(table.names, named or _ID_NAMES)), None)
    wanted = named if named and outer is None else _ITEM_NAMES
    for parent, kind in table.schema.items():
        if not _fields(kind) or _fields(kind) == ["key", "value"]:
            continue
        inner = flatten(table.head.lazy().select(pl.col(parent).explode())).collect_schema().names()
        item = next((found[0] for name in wanted if (found := matching(inner, [name]))), None)
        may_be_id = wanted is _ITEM_NAMES or wanted == [f"{parent}.item_id"]
        if item is None and may_be_id and matching([parent], usual.LIST_NAMES):
            item = next(iter(matching(inner, ["id"])), None)
        if item is None:
            continue
        # Beside a column of items, a list counts only if it stands in for that column.
        has_list = table.head[parent].list.len() > 0
        if outer is None or (outer != parent and not table.head[outer].filter(has_list).count()):
            return _exploding(parent, item, outer, inner)
    return None


def _exploding(parent: str, item: str, outer: str | None, inner: list[str]) -> Step:
    is_shown_together = not matching(inner, [*_TIME_NAMES, *usual.POSITION_NAMES])

    def step(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = flatten(_explode(rows, [parent], LIST_POSITION if is_shown_together else None))
        if outer:
            either = pl.coalesce(pl.col(outer).cast(pl.String), pl.col(item).cast(pl.String))
            return rows.with_columns(either).drop(item)
        is_known = matching([item], _ITEM_NAMES) or not item.endswith(".id")
        return rows if is_known else rows.with_columns(pl.col(item).alias(f"{parent}.item_id"))

    return step


def _explode(rows: pl.LazyFrame, names: list[str], position: str | None) -> pl.LazyFrame:
    if position:
        length = pl.col(names[0]).list.len()
        rows = rows.with_columns(pl.int_ranges(1, length + 1, dtype=pl.Int32).alias(position))
    return rows.explode([*names, *filter(None, [position])], empty_as_null=True, keep_nulls=True)


def _list_of_items(table: Table, given: GivenColumns) -> str | None:
    if given.item:
        names = [find_column(table.names, "item", [], given=given.item, flag="--item-column")]
    elif table.has_header:
        names = matching(table.names, _ID_NAMES)[:1]
        if not names or share_filled(table.head[names[0]]) < 0.9:
            names += [n for name in usual.LIST_NAMES for n in matching(table.names, [name])]
    else:
        names = [name for name in table.names if _is_labelled(table.head[name])]
    for name in names:
        is_plural = bool(matching([name], usual.LIST_NAMES))
        if as_list(table.head[name], is_plural) is not None:
            return name
    return None


def _is_labelled(cells: pl.Series) -> bool:
    if cells.dtype != pl.String or not (cells := cells.drop_nulls()).len():
        return False
    return cells.str.contains(_LABELLED).all() and cells.str.contains(r"\S\s+\S").any()


def as_list(cells: pl.Series, is_likely: bool) -> pl.Expr | None:
    """The column as lists of text, if it holds lists.

    Text with separators could be a title or a compound id. Unless a list `is_likely`, its entries
    must all have one shape, with digits.
    """
    column = pl.col(cells.name)
    if isinstance(cells.dtype, pl.List | pl.Array):
        return None if cells.dtype.inner.is_nested() else column.cast(pl.List(pl.String))
    if cells.dtype != pl.String or not (cells := cells.drop_nulls()).len():
        return None
    if cells.str.contains(_BRACKETED).all():
        entries = column.str.extract_all(_ENTRY)
        if not (is_likely or (cells.str.count_matches(_ENTRY) > 1).any()):
            return None  # such as a GUID in braces
        return entries.list.eval(pl.element().str.strip_chars("\"'"))
    for separator in ("|", ";", ",", "^", " "):
        entries = column.str.split(separator).list.eval(
            pl.element().str.strip_chars().filter(pl.element().str.strip_chars() != "")
        )
        lists = cells.to_frame().select(entries).to_series()
        lengths = lists.list.len()
        if not (lengths > 1).any():
            continue
        shapes = lists.explode().drop_nulls().str.replace_all(r"\d+", "0").unique()
        is_regular = len(shapes) == 1 and "0" in shapes[0] and (lengths > 1).sum() > len(cells) / 4
        varies = lengths.n_unique() > 1 or (separator == " " and (lengths > 2).all())
        is_likely = is_likely and (separator != " " or shapes.str.contains("0").all())
        if separator == "," and cells.str.contains(", ").any() and shapes.str.contains(" ").any():
            return None  # titles, such as "Lion King, The"
        return entries if is_likely or _is_labelled(cells) or (is_regular and varies) else None
    return None


def _entries_as_rows(table: Table, item: str, given: GivenColumns) -> tuple[Step, str | None]:
    """Lists as long as the items' go with them. Also gives the column that says what was taken."""
    head = table.head
    items = as_list(head[item], is_likely=True)
    assert items is not None
    lengths = head.select(items.list.len()).to_series()
    named = [*given.named(table.names).values(), *given.context, *given.metrics]
    named = matching(table.names, [*map(str, named), *(f"column_{name}" for name in named)])
    lists, responses = {item: items}, {}
    for name in table.names:
        if name == item or _fields(table.schema[name]):
            continue
        if name == LIST_POSITION or looks_like_times(head[name]):
            continue
        entries = as_list(head[name], is_likely=True)
        is_feedback = bool(matching([name], [f"{given.feedback}", f"column_{given.feedback}"]))
        is_likely = is_feedback or bool(_RESPONSE.search(plain_name(name)))
        if is_likely or (_SHOWN.search(item) and entries is None):
            response = _response(head, name, entries, item, items, is_likely)
            if response is not None:
                responses[name] = response
                continue
        if entries is None:
            continue
        own = head.select(entries.list.len()).to_series()
        if ((own == lengths) | (own == 0)).all():
            nothing = pl.lit(None, pl.String).repeat_by(items.list.len())
            lists[name] = pl.when(entries.list.len() > 0).then(entries).otherwise(nothing)
        elif name in named and (is_feedback or matching([name], [f"{given.score}"])):
            raise InputError(
                f"The lists in {quoted(name)} are not as long as those in {quoted(item)}. Give "
                f"each item one entry, or name another of {listed(table.names)}."
            )
    if _is_labelled(head[item]):
        responses = {"list.clicked": pl.col(item).str.ends_with("-1").cast(pl.Int8)} | responses
        responses[item] = pl.col(item).str.replace(r"-[01]$", "")
    is_shown_together = not matching(list(lists), _TIME_NAMES)

    def step(rows: pl.LazyFrame) -> pl.LazyFrame:
        position = LIST_POSITION if is_shown_together or responses else None
        return _explode(rows.with_columns(**lists), list(lists), position).with_columns(**responses)

    return step, next(iter(responses), None)


def _response(
    head: pl.DataFrame,
    name: str,
    entries: pl.Expr | None,
    item: str,
    items: pl.Expr,
    is_likely: bool,
) -> pl.Expr | None:
    """1 or 0 for each entry, if the column names the items or the positions that were taken."""
    if entries is None:
        if head[name].dtype.is_nested() or head[name].dtype in (pl.Binary, pl.Object):
            return None
        entries = pl.concat_list(pl.col(name).cast(pl.String))
    entries = entries.list.eval(pl.element().drop_nulls().str.strip_suffix(".0"))
    pairs = head.select(taken=entries, shown=items).filter(pl.col("taken").list.len() > 0)
    taken = pairs["taken"].explode()
    if is_likely and re.search("pos|rank|index|idx|slot", plain_name(name)):
        counts_from_zero = (taken == "0").any() or re.search("index|idx", plain_name(name))
        entry = pl.col(LIST_POSITION) - int(bool(counts_from_zero))
    else:
        was_shown = pl.col("taken").list.set_intersection("shown").list.len() > 0
        are_flags = len(taken) and taken.is_in(["0", "1"]).all()
        fewest = pairs.height / 2 if is_likely else max(0.9 * pairs.height, 10)
        if are_flags or pairs.select(was_shown.sum()).item() < fewest:
            return None
        entry = pl.col(item).str.strip_suffix(".0")
    return entries.list.contains(entry.cast(pl.String)).fill_null(False).cast(pl.Int8)
