"""Tables that describe items or users."""

import re
from typing import Literal

import polars as pl

from longgame.core.errors import InputError
from longgame.core.stages import logger
from longgame.data.reading.contents import PLACEHOLDERS, share_filled
from longgame.data.reading.lists import as_list
from longgame.data.reading.usual_names import ITEM_NAMES, TIME_NAMES, USER_NAMES
from longgame.io.column_names import find_column, matching
from longgame.io.header import distinct_names
from longgame.io.ids import to_ids
from longgame.io.locations import StorageOptions
from longgame.io.messages import listed, option, quoted
from longgame.io.numbers import as_feature, to_numbers, unreadable
from longgame.io.sources import Source
from longgame.io.tables import read_table
from longgame.io.times import TimeStyle, to_times

_NOUNS = "item product movie film book track song video prod article game news business recipe"
_TITLE_NAMES = [
    *(noun + kind for kind in ("title", "name") for noun in ("", *_NOUNS.split())),
    *("primary_title", "display_name", "original_title", "headline", "description"),
]
_KEY_NAMES = ["property", "attribute", "key", "feature", "field", "property_name", "attribute_name"]
_VALUE_NAMES = ["value", "property_value", "attribute_value", "feature_value"]
_MOST_PROPERTIES = 100
_UNNAMED = re.compile(r"column_\d+|Unnamed: \d+|index")
_RECBOLE_TYPE = re.compile(r"(?<=.):(token|float)(_seq)?$")
_SEVERAL = re.compile(r"(?i)(genres?|tags|categories|keywords)$")
_TOTAL = re.compile(r"(?i)((grand|sub)\W?)?(totals?|sum|summe|gesamt\w*|average|mean)\W*")
_UNITS = re.compile(r"(?i)\W*(units?|text|string|id|code)?\W*")


def read_side_table(
    source: Source,
    role: Literal["item", "user"],
    *,
    id_column: str | None = None,
    log_column: str | None = None,
    encoding: str = "utf-8",
    logged_ids: pl.Series | None = None,
    storage_options: StorageOptions = None,
) -> pl.DataFrame:
    """Read a table of items or users, and log what it gave.

    Where an id has several rows, each column takes its commonest value, so that a log can serve for
    its own titles. A table of id, property and value gives a column for each property.

    Args:
        source: A file, folder or frame.
        role: What the table describes.
        id_column: The column of ids, if the user named it.
        log_column: What the log calls this id. It is tried before the usual names.
        encoding: The encoding of text files.
        logged_ids: The log's ids. They help to find the column of ids, and some must match.
        storage_options: Settings for object storage.

    Returns:
        One row an id, sorted: `id`, `title` if there is one, then Float32 and String features.
    """
    table = read_table(source, encoding=encoding, storage_options=storage_options)
    has_header = not all(map(_UNNAMED.fullmatch, table.columns))
    key = _find_id(table, role, id_column, log_column if has_header else None, logged_ids)
    table = _without_summary_rows(table, key, logged_ids)
    table = _properties_as_columns(table, key)
    rest = [name for name in table.columns if name != key]
    if has_header:
        title = _title_by_name(table, rest)
        rest = [name for name in rest if not _is_padding(table, name, key)]
    else:
        title = _title_by_contents(table, rest) if role == "item" else None
    features = [part for name in rest if name != title for part in _features(table[name])]
    if not has_header and title and len(features) == 1 and features[0].dtype == pl.String:
        features = [features[0].alias("genres")]

    titles = [table[title].cast(pl.String).alias("title")] if title else []
    columns = [to_ids(table[key]).alias("id"), *titles, *features]
    names = distinct_names([column.name for column in columns])
    rows = pl.DataFrame(dict(zip(names, columns, strict=True))).drop_nulls("id")
    if rows.is_empty():
        raise InputError(f"The {role} table has no rows with an id. Check the export.")
    rows = (_one_row_each(rows) if rows["id"].n_unique() < rows.height else rows).sort("id")
    _say_what_it_gave(rows, role, key, title, [n for n in names if n not in rows])
    if logged_ids is not None:
        _say_how_many_match(rows["id"], logged_ids, role, key)
    return rows


def _find_id(
    table: pl.DataFrame,
    role: str,
    given: str | None,
    log_column: str | None,
    logged: pl.Series | None,
) -> str:
    """The likeliest name, unless another column holds far more of the log's ids."""
    likeliest, *others = ITEM_NAMES if role == "item" else USER_NAMES
    own = [log_column] if log_column and not _UNNAMED.fullmatch(log_column) else []
    # An unnamed first column is that of a file with no header, or a saved index of ids.
    usual = [*own, likeliest, "id", *others[:3], "column_1", *others[3:]]
    if given is None and logged is not None:
        groups = ([group] if isinstance(group, str) else group for group in usual)
        named = [name for group in groups for name in matching(table.columns, group)]
        found = {name: _matches(table[name], logged) for name in named}
        if not any(found.values()):
            counts = {name: _matches(table[name], logged) for name in table.columns}
            found = {name: count for name, count in counts.items() if count > len(logged) / 2}
            found = found if len(found) == 1 else {}
        if most := max(found.values(), default=0):
            return next(name for name, count in found.items() if count >= 0.9 * most)
    return find_column(table, f"{role} id", usual, given=given, flag=f"--{role}-id-column")


def _matches(column: pl.Series, logged: pl.Series) -> int:
    try:
        return int(logged.is_in(to_ids(column).drop_nulls().implode()).sum())
    except InputError:
        return 0


def _without_summary_rows(table: pl.DataFrame, key: str, logged: pl.Series | None) -> pl.DataFrame:
    """Leave out a row of units below the header, a header said again, and totals at either end."""
    if table[key].dtype != pl.String or table.height < 3:
        return table
    ids = table[key].fill_null("")
    edges = {0, 1, table.height - 2, table.height - 1}
    are_codes = ids[2:-2].str.contains(r"\d|^$").all() and table.height > 4

    def is_units(row: int) -> bool:
        """Every column of numbers has a word in this row."""
        cells = [column.head(100) for column in table.drop(key) if column.dtype == pl.String]
        numbers = [to_numbers(column, decimal_mark=".", strict=False) for column in cells]
        pairs = [(c, n) for c, n in zip(cells, numbers, strict=True) if n.count() > len(n) / 2]
        has_word = any(unreadable(*pair)[row] for pair in pairs)
        return has_word and all(n[row] is None for _, n in pairs)

    def is_summary(row: int) -> bool:
        name = ids[row]
        if logged is not None and name in logged:
            return False
        is_odd = are_codes and not re.search(r"\d", name)
        if _TOTAL.fullmatch(name) or (is_odd and re.search("(?i)total", name)):
            return True
        if is_odd and row > 1 and table.width > 2 and not any(table.drop(key).row(row)):
            return True  # a footnote
        is_label = is_odd or _UNITS.fullmatch(name) or name.lower() in PLACEHOLDERS
        return row < 2 and bool(is_label) and is_units(row)

    is_kept = (ids != key).scatter([row for row in edges if is_summary(row)], False)
    return table.filter(is_kept)


def _properties_as_columns(table: pl.DataFrame, key: str) -> pl.DataFrame:
    """From a row for each property to a column for each. Where rows have times, the latest wins."""
    names, values = matching(table.columns, _KEY_NAMES), matching(table.columns, _VALUE_NAMES)
    if len(names) != 1 or len(values) != 1 or key in names or table[key].is_unique().all():
        return table
    times = matching(table.columns, [name for group in TIME_NAMES for name in group])
    if times:
        table = table.sort(to_times(table[times[0]], TimeStyle())[0], maintain_order=True)
    name, value = pl.col(names[0]).cast(pl.String), values[0]
    cells = table.select(id=key, name=name, value=value).drop_nulls()
    counts = cells.group_by("name").len().sort("len", "name", descending=[True, False])
    wide = table.drop(*names, *values, *times).unique()
    for (kept,), own in sorted(
        cells.join(counts.head(_MOST_PROPERTIES), "name", "semi", maintain_order="left")
        .partition_by("name", as_dict=True)
        .items()
    ):
        # With no times, several values of one property are all true, as genres are.
        several = pl.col("value").cast(pl.String).unique().sort().str.join("|")
        column = own.group_by("id").agg((pl.last("value") if times else several).alias("value"))
        wide = wide.join(
            column.rename({"id": key, "value": distinct_names([*wide.columns, kept])[-1]}),
            key,
            "left",
        )
    return wide


def _title_by_name(table: pl.DataFrame, names: list[str]) -> str | None:
    found = [name for wanted in _TITLE_NAMES for name in matching(names, [wanted])]
    shares = {name: share_filled(table[name]) for name in found}
    return next((n for n in found if shares[n] > max(shares.values()) / 2), None)


def _title_by_contents(table: pl.DataFrame, names: list[str]) -> str | None:
    """The first column of text that differs from item to item, preferring one with spaces."""
    texts = [table[name] for name in names if as_feature(table[name]).dtype == pl.String]
    distinct = [column for column in texts if column.n_unique() > table.height * 0.7]
    wordy = [column for column in distinct if column.str.contains(" ").sum() > table.height / 4]
    first = [column for column in distinct if column.name == names[0]]
    return next((column.name for column in (*wordy, *first)), None)


def _is_padding(table: pl.DataFrame, name: str, key: str) -> bool:
    """A saved index, which comes before the ids, or a spreadsheet's empty column."""
    is_early = table.get_column_index(name) < table.get_column_index(key)
    return bool(_UNNAMED.fullmatch(name)) and (is_early or not table[name].count())


def _features(column: pl.Series) -> list[pl.Series]:
    """The column typed, or a column for each place of a vector."""
    name = _RECBOLE_TYPE.sub("", column.name)
    if column.dtype == pl.String and column.count():
        if column.name.endswith("_seq") and name != column.name:
            column = column.str.extract_all(r"\S+")
        elif column.str.contains(r"(?s)^\[[^{]*\]$").all():
            column = column.to_frame().select(as_list(column, is_likely=True)).to_series()
        elif _SEVERAL.search(name) and not column.str.contains("|", literal=True).any():
            is_text = column.str.contains(r"\p{L}").any()
            column = column.str.replace_all(r"\s*[,;]\s*", "|") if is_text else column
    if column.dtype in (pl.List, pl.Array) and not column.dtype.inner.is_nested():  # type: ignore[attr-defined]
        vectors = column.cast(pl.List(pl.Float32), strict=False)
        lengths = vectors.list.len().drop_nulls().unique()
        if len(lengths) == 1 and lengths[0] > 1 and vectors.drop_nulls().explode().count():
            return [
                as_feature(vectors.list.get(place)).alias(f"{name}_{place}")
                for place in range(lengths[0])
            ]
    return [as_feature(column).alias(name)]


def _one_row_each(rows: pl.DataFrame) -> pl.DataFrame:
    merged = rows.select("id").unique()
    for name in rows.columns[1:]:
        cells = rows.select("id", value=pl.col(name)).drop_nulls().group_by("id", "value").len()
        by_id = cells.sort("len", "value", descending=[True, False]).group_by("id")
        if _SEVERAL.search(name) and rows[name].dtype == pl.String:  # a row for each genre
            values = by_id.agg(pl.col("value").sort().str.join("|"), varies=False)
        else:
            values = by_id.agg(pl.first("value"), varies=pl.len() > 1)
        # A column that varies within most ids describes events, not the item or user.
        if name == "title" or values["varies"].sum() <= merged.height / 2:
            merged = merged.join(values.select("id", pl.col("value").alias(name)), "id", "left")
    return merged


def _say_what_it_gave(
    rows: pl.DataFrame, role: str, key: str, title: str | None, varying: list[str]
) -> None:
    features = [name for name in rows.columns if name not in ("id", "title")]
    text = f"The {role} table gives {rows.height:,} ids from {quoted(key)}, "
    text += f"titles from {quoted(title)}, " if title else "no titles, " * (role == "item")
    text += f"and the features {listed(features)}." if features else "and no features."
    if varying:
        text += f" Left out, as they vary within most ids: {listed(varying)}."
    (logger.info if features or title else logger.warning)("%s", text)


def _say_how_many_match(ids: pl.Series, logged: pl.Series, role: str, key: str) -> None:
    count = int(logged.is_in(ids.implode()).sum())
    fix = (
        f"Name the table's ids with {option(f'--{role}-id-column')}, or the log's with "
        f"--{role}-column."
    )
    if not count:
        raise InputError(
            f"No id in the {role} table (such as {quoted(ids[0])}, in {quoted(key)}) is in the log "
            f"(such as {quoted(logged[0])}). {fix}"
        )
    text = f"It has {count:,} of the log's {len(logged):,} {role}s."
    if count > 0.5 * len(logged):
        logger.info("%s", text)
    else:
        lacking = logged.filter(~logged.is_in(ids.implode()))[0]
        logger.warning(
            "Most of the log's %ss, such as %s, are not in the %s table. %s %s",
            *(role, quoted(lacking), role, text, fix),
        )
