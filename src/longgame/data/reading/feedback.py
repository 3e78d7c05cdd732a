"""Feedback and propensities as numbers."""

from collections.abc import Mapping

import polars as pl

from longgame.core.errors import InputError
from longgame.io.column_names import plain_name
from longgame.io.messages import listed, option, quoted
from longgame.io.numbers import finite_float32, to_numbers, unreadable

_SHOWN = (
    "impression imp impr shown show display exposure expose served inview viewitemlist "
    "productlistviewed viewpromotion"
)
_WORDS_BY_VALUE = {
    -1: "dislike disliked thumbsdown hate hide hidden notinterested",
    0: f"{_SHOWN} f n skip skipped ignore ignored noclick notclicked removefromcart productremoved",
    1: "t y view viewed pv pageview viewitem productview productviewed itemview viewproduct "
    "viewcontent detail detailview detailpageview click clicked tap selectitem productclicked "
    "play played stream listen watch watched read open opened visit",
    2: "like liked thumbsup fav favorite favourite star bookmark save saved share shared comment "
    "follow wishlist addtowishlist productaddedtowishlist download",
    3: "cart addtocart addedtocart addcart basket addtobasket addtobag productadded checkout "
    "begincheckout checkoutstarted",
    4: "buy bought purchase purchased purchasecomplete transaction order ordered ordercompleted "
    "conversion booking subscribe",
}
_USUAL_WORDS = {
    word + plural: value
    for value, words in _WORDS_BY_VALUE.items()
    for word in words.split()
    for plural in ("", "s" * (len(word) > 2))
}
_MOST_WORDS = 1_000


def word_value(word: str, values: Mapping[str, float]) -> float | None:
    """What a word is worth: by `values`, else as usual, else None."""
    key = _key(word)
    own = (value for other, value in values.items() if _key(other) == key)
    return next(own, _USUAL_WORDS.get(key))


def means_shown(word: str) -> bool:
    """Whether a kind of event says only that the item was shown, as "impression" does."""
    return _key(word).removesuffix("s") in _SHOWN.split()


def share_of_words(column: pl.Series) -> float:
    """The share of cells that hold a usual word, such as view or purchase."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return 0.0
    counts = column.drop_nulls().alias("word").value_counts(sort=True).head(_MOST_WORDS)
    usual = (count for word, count in counts.rows() if len(word) > 1 and _key(word) in _USUAL_WORDS)
    return sum(usual) / max(len(column), 1)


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
