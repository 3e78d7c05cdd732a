"""Numbers as people and spreadsheets write them."""

import polars as pl

from longgame.core.errors import InputError
from longgame.io.messages import option, quoted

MISSING_WORDS = [
    *("", "-", "?", "na", "n/a", "nan", "<na>", "nat", "null", "none", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
]

_SHARE_OF_SLIPS = 0.02
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_NUMBER = {
    ".": r"^[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?(e[+-]?\d+)?$",
    ",": r"^[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?(e[+-]?\d+)?$",
}


def to_numbers(
    column: pl.Series,
    *,
    decimal_mark: str | None = None,
    strict: bool = True,
    flag: str | None = None,
) -> pl.Series:
    """Float64 values, null where a cell is empty, NaN or NA.

    Decimal commas and thousands separators are settled by the column as a whole, unless
    `decimal_mark` is given; `flag` is the option by which the user can give it. Other text is an
    error, or null if not `strict`.
    """
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64).fill_nan(None)
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if column.dtype.is_nested():
        raise InputError(f"Column {quoted(column.name)} holds lists. It needs one number a row.")
    texts = column.cast(pl.String)
    numbers = texts.cast(pl.Float64, strict=False)
    if decimal_mark != "," and numbers.null_count() == texts.null_count():
        return numbers.fill_nan(None)

    distinct = texts.drop_nulls().unique()
    mark = decimal_mark or find_decimal_mark(distinct, flag) or "."
    tidy = _tidy(distinct)
    bare = tidy.str.replace_all("," if mark == "." else ".", "", literal=True)
    values = bare.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    values = values.set(~tidy.str.contains(_NUMBER[mark] + "|^[+-]?inf(inity)?$"), None)
    numbers = texts.replace_strict(distinct, values, default=None, return_dtype=pl.Float64)
    numbers = numbers.fill_nan(None)
    if strict and len(rows := unreadable(texts, numbers).arg_true()):
        raise InputError(
            f"Column {quoted(column.name)} should hold numbers, but row {rows[0] + 1:,} has "
            f"{quoted(texts[rows[0]])}. Correct that cell or leave it empty."
        )
    return numbers


def find_decimal_mark(column: pl.Series, flag: str | None = None) -> str | None:
    """The mark that the column's text shows to be the decimal one, if it shows either."""
    if column.dtype != pl.String or not column.str.contains(",", literal=True).any():
        return None
    tidy = _tidy(column.drop_nulls().unique().sort())
    point, comma = (tidy.str.contains(_NUMBER[mark]) for mark in ".,")
    only_point, only_comma = tidy.filter(point & ~comma), tidy.filter(comma & ~point)
    either = tidy.filter(point & comma & tidy.str.contains(",", literal=True))
    fix = f"Give {option(flag)}." if flag else "Save it with decimal points and no grouping."
    if len(only_point) and len(only_comma):
        raise InputError(
            f"Column {quoted(column.name)} mixes decimal marks, as in {quoted(only_point[0])} and "
            f"{quoted(only_comma[0])}. {fix}"
        )
    if len(only_point) or len(only_comma):
        return "." if len(only_point) else ","
    if len(either):
        raise InputError(
            f"Column {quoted(column.name)} has {quoted(either[0])}, where the comma could mark "
            f"decimals or thousands. {fix}"
        )
    return None


def unreadable(cells: pl.Series, values: pl.Series) -> pl.Series:
    """True where a cell says something and yet gave no value."""
    if values.null_count() == cells.null_count():
        return pl.Series([False]).new_from_index(0, len(cells))
    lost = values.is_null() & cells.is_not_null()
    words = cells.filter(lost).cast(pl.String).str.strip_chars().str.to_lowercase()
    return lost.scatter(lost.arg_true(), ~words.is_in(MISSING_WORDS))


def as_feature(column: pl.Series, decimal_mark: str | None = None) -> pl.Series:
    """Float32 if the cells are numbers, but for a word or two; else text, as are codes like 007."""
    if column.dtype in (pl.List, pl.Array):
        try:
            return column.cast(pl.List(pl.String)).list.join("|")
        except pl.exceptions.PolarsError:
            return column.to_frame().select(pl.struct(pl.all()).struct.json_encode()).to_series()
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Duration):
        return finite_float32(to_numbers(column))
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    texts = column.cast(pl.String).str.strip_chars().replace("", None)
    if texts.str.contains(r"^0\d+$").any():
        return texts
    try:
        numbers = to_numbers(texts, decimal_mark=decimal_mark, strict=False)
    except InputError:
        return texts  # numbers whose decimal mark is unclear still serve as categories
    words, count = texts.filter(unreadable(texts, numbers)), numbers.count()
    is_one_word = words.n_unique() == 1 and len(words) <= count / 2  # such as "free" or "TBD"
    are_slips = len(words) <= max(_SHARE_OF_SLIPS * count, min(2, count // 5))
    return finite_float32(numbers) if is_one_word or are_slips else texts


def finite_float32(numbers: pl.Series) -> pl.Series:
    narrow = numbers.cast(pl.Float32)
    return narrow.set(~narrow.is_finite().fill_null(True), None)


def _tidy(texts: pl.Series) -> pl.Series:
    return (
        texts.str.normalize("NFKC")
        .str.strip_chars()
        .str.to_lowercase()
        .str.replace("−", "-", literal=True)
        .str.replace(r"\s?[$€£¥₹]\s?", "")
        .str.replace(r"^\((\d.*)\)$|^(\d.*)-$", "-${1}${2}")  # as accountants write a minus
        .str.replace_all(r"[ '’](\d{3})\b", "$1")
        .replace(_TRUTH)
    )
