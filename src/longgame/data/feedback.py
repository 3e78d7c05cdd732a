"""Feedback and propensities as numbers."""

from collections.abc import Mapping

import polars as pl

from longgame.core.errors import InputError
from longgame.io.column_names import plain_name
from longgame.io.messages import listed, option, quoted
from longgame.io.numbers import finite_float32, to_numbers, unreadable

_WORDS_BY_VALUE = {
    -1: "dislike disliked thumbsdown hate hide",
    0: "f n impression shown skip skipped removefromcart",
    1: "t y view viewed pv pageview viewitem productview productviewed detail click clicked play "
    "played listen watch watched read open",
    2: "like liked thumbsup fav favorite favourite bookmark save share comment follow wishlist "
    "addtowishlist",
    3: "cart addtocart addedtocart productadded checkout begincheckout",
    4: "buy purchase purchased transaction order ordercompleted conversion",
}
_USUAL_WORDS = {word: value for value, words in _WORDS_BY_VALUE.items() for word in words.split()}
_MOST_WORDS = 1_000


def to_feedback(
    column: pl.Series, values: Mapping[str, float], decimal_mark: str | None
) -> tuple[pl.Series, dict[str, float], pl.Series]:
    """Float32 feedback, the value given to each word, and the cells that could not be read."""
    if column.dtype in (pl.Categorical, pl.Enum) or (values and not column.dtype.is_nested()):
        column = column.cast(pl.String)
    numbers = to_numbers(column, decimal_mark=decimal_mark, strict=False, flag="--decimal-mark")
    if column.dtype != pl.String:
        return finite_float32(numbers), {}, pl.Series(dtype=pl.String)
    lost = column.filter(unreadable(column, numbers))
    words = (column.drop_nulls() if values else lost).unique().sort()
    # A stray word among ratings is a slip, not a kind of event.
    usual = _USUAL_WORDS if len(lost) > numbers.count() or values else {}
    known = usual | {_key(word): value for word, value in values.items()}
    found = {word: float(known[_key(word)]) for word in words[:_MOST_WORDS] if _key(word) in known}
    if found:
        mapped = column.replace_strict(found, default=None, return_dtype=pl.Float64)
        numbers = mapped.fill_null(numbers)
    return finite_float32(numbers), {**values, **found}, lost.filter(~lost.is_in(list(found)))


def unreadable_feedback(name: str, cells: pl.Series) -> str:
    words = listed(cells.unique().sort().head(12))
    return (
        f"Column {quoted(name)} has feedback that is not a number: {words}. "
        "Give each word a value with --feedback-value WORD=NUMBER (feedback_values= in Python), "
        f"or choose another column with {option('--feedback-column')}."
    )


def to_propensities(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        column = column.str.replace(",", ".", literal=True)  # a probability has no thousands
    numbers = to_numbers(column)
    wrong = numbers.filter(~numbers.is_between(0, 1 + 1e-6, closed="right"))
    if len(wrong):
        raise InputError(
            f"Column {quoted(column.name)} has the propensity {wrong[0]:g}, but a propensity is a "
            "probability above 0 and at most 1. Leave the cell empty where no decision led to "
            f"the event, or set {option('--propensity-column')} to another column or to none."
        )
    return numbers.clip(1e-30, 1).cast(pl.Float32)


def _key(word: str) -> str:
    return plain_name(word) if any(map(str.isalpha, word)) else word.strip().removesuffix(".0")
