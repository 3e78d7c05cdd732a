"""A caller's candidates and rules, checked and turned into catalogue positions."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from longgame.core.errors import InputError
from longgame.io.column_names import find_column
from longgame.io.ids import to_id
from longgame.io.tables import read_table
from longgame.ranking.catalogue import Catalogue


class ItemCodes:
    """Catalogue positions for one call's ids. Unknown ids get places beyond its end."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self._unknown: dict[str, int] = {}

    def of(self, name: str, ids: Any) -> np.ndarray:
        if isinstance(ids, str | Mapping | pl.DataFrame) or not isinstance(ids, Iterable):
            shown = f"the one string {ids!r}" if isinstance(ids, str) else f"a {type(ids).__name__}"
            raise InputError(f"{name} must be a list of item ids, not {shown}.")
        known = self.catalogue.positions
        ids = list(ids)
        try:  # a request has hundreds of ids, and usually all are known and tidy
            return np.fromiter(map(known.__getitem__, ids), np.int32, len(ids))
        except (KeyError, TypeError):
            codes = [
                known[id] if type(id) is str and id in known else self._code(name, id) for id in ids
            ]
            return np.array(codes, np.int32)

    def _code(self, name: str, given: Any) -> int:
        id = checked_id(name, given)
        if (position := self.catalogue.positions.get(id)) is not None:
            return position
        return self._unknown.setdefault(id, len(self.catalogue) + len(self._unknown))

    @property
    def unknown(self) -> list[str]:
        """The ids beyond the catalogue's end, in order."""
        return list(self._unknown)

    def ids(self, codes: np.ndarray) -> list[str]:
        known, unknown = self.catalogue.names, list(self._unknown)
        return [known[c] if c < len(known) else unknown[c - len(known)] for c in codes.tolist()]


def checked_id(name: str, given: Any) -> str:
    is_whole = _is_number(given) and math.isfinite(given) and given == int(given)
    if not (isinstance(given, str) or is_whole) or not (
        id := to_id(int(given) if is_whole else given)
    ):
        raise InputError(f"An id is text or a whole number, and {name} has {given!r}.")
    return id


def scored_candidates(codes: ItemCodes, given: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Distinct items in the caller's order, and their scores if they have any.

    `given` is ids alone, a mapping from id to score, pairs, records, or a frame of item and score.
    """
    ids, scores = _split(given)
    items = codes.of("candidates", ids)
    if scores is None:
        return np.array(list(dict.fromkeys(items.tolist())), np.int32), None
    numbers = np.array([x if type(x) is float or _is_number(x) else np.nan for x in scores], "f8")
    if len(wrong := np.flatnonzero(~np.isfinite(numbers))):
        raise InputError(
            f"The candidate {ids[wrong[0]]!r} has the score {scores[wrong[0]]!r}. Give every "
            "candidate a finite number, or give ids alone."
        )
    if len(set(items.tolist())) == len(items):
        return items, numbers
    _, first, which = np.unique(items, return_index=True, return_inverse=True)
    if len(twice := np.flatnonzero(numbers != numbers[first][which])):
        raise InputError(f"The candidate {ids[twice[0]]!r} is given twice, with two scores.")
    return items[np.sort(first)], numbers[np.sort(first)]


def _split(given: Any) -> tuple[Any, list[Any] | None]:
    if hasattr(given, "columns"):
        table = read_table(given)
        item = find_column(table, "item", ["item", "item_id", "id"])
        if table.width == 1:
            return table[item].to_list(), None
        score = table[find_column(table, "score", ["score"])]
        return table[item].to_list(), score.cast(pl.Float64, strict=False).to_list()
    if isinstance(given, Mapping):
        return list(given), list(given.values())
    if isinstance(given, str) or not isinstance(given, Iterable):
        return given, None
    entries = [
        (each.get("item"), each.get("score")) if isinstance(each, dict) else each for each in given
    ]
    is_pair = [isinstance(each, tuple | list) and len(each) == 2 for each in entries]
    if not any(is_pair):
        return entries, None
    pairs = [
        each if paired else (each, None) for each, paired in zip(entries, is_pair, strict=True)
    ]
    return [id for id, _ in pairs], [score for _, score in pairs]


class Limits(NamedTuple):
    """Each item's tags in the columns of `max_per`, and how many of each tag a list may hold."""

    tags: sparse.csr_array  # (items + 1, tags)
    most: np.ndarray


@dataclass(frozen=True, eq=False)
class Rules:
    """`pin` maps a place, from 0, to its item. The last of `matching` is any unknown item's."""

    exclude: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    exclude_seen: bool = False
    matching: np.ndarray | None = None
    limits: Limits | None = None
    pin: Mapping[int, int] = field(default_factory=dict)
    max_shift: int | None = None

    @classmethod
    def of(
        cls,
        codes: ItemCodes,
        k: int,
        *,
        exclude: Any = None,
        exclude_seen: Any = False,
        where: Any = None,
        max_per: Any = None,
        pin: Any = None,
        max_shift: Any = None,
    ) -> "Rules":
        """From the arguments of `Model.recommend`. Rules that contradict each other are refused."""
        if not isinstance(exclude_seen, bool | np.bool_):
            raise InputError(f"exclude_seen must be true or false, not {exclude_seen!r}.")
        rules = cls(
            codes.of("exclude", () if exclude is None else exclude),
            bool(exclude_seen),
            _matching(codes.catalogue, _mapping("where", where)),
            _limits(codes.catalogue, _mapping("max_per", max_per)),
            _pins(codes, _mapping("pin", pin), k),
            None if max_shift is None else whole_number("max_shift", max_shift, 0),
        )
        pinned = rules.pinned
        if rules.pin and len(barred := pinned[~rules.allows(pinned)]):
            raise InputError(
                f"The rules contradict each other: pin has {codes.ids(barred)[0]!r}, which "
                f"{'exclude' if barred[0] in rules.exclude else 'where'} rules out."
            )
        if rules.pin and rules.limits:
            used = rules.limits.tags[np.minimum(pinned, len(codes.catalogue))].sum(axis=0)
            if (used > rules.limits.most).any():
                raise InputError(
                    "The rules contradict each other: pin has more than max_per allows."
                )
        return rules

    @property
    def pinned(self) -> np.ndarray:
        return np.array(list(self.pin.values()), np.int32)

    def allows(self, items: np.ndarray) -> np.ndarray:
        """By `exclude` and `where`."""
        allowed = items >= 0
        if self.matching is not None:
            allowed &= self.matching[np.minimum(items, len(self.matching) - 1)]
        return allowed & ~np.isin(items, self.exclude) if len(self.exclude) else allowed


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return min(int(value), 2**31 - 1)


def checked_amount(name: str, value: Any) -> float | None:
    if value is not None and not (_is_number(value) and 0 <= value < math.inf):
        raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}.")
    return None if value is None else float(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _mapping(name: str, given: Any) -> Mapping[Any, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{name} must be a mapping, such as a dict, not {given!r}.")
    return given or {}


def _matching(catalogue: Catalogue, where: Mapping[str, Any]) -> np.ndarray | None:
    if not where:
        return None
    matching = np.ones(len(catalogue) + 1, bool)
    for column, wanted in where.items():
        names, items = catalogue.tags(column)
        values = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else wanted
        texts = (
            x.strip() if isinstance(x, str) else str(x).lower().removesuffix(".0") for x in values
        )
        has = np.zeros(len(matching), bool)
        has[items[[names[text] for text in texts if text in names]].indices] = True
        matching &= has
    return matching


def _limits(catalogue: Catalogue, max_per: Mapping[str, Any]) -> Limits | None:
    if not max_per:
        return None
    tables = [catalogue.tags(column).items for column in max_per]
    most = [whole_number(f"max_per for {column!r}", count, 0) for column, count in max_per.items()]
    sizes = [table.shape[0] for table in tables]
    return Limits(sparse.vstack(tables).T.tocsr(), np.repeat(most, sizes))


def _pins(codes: ItemCodes, pin: Mapping[Any, Any], k: int) -> dict[int, int]:
    places = [whole_number(f"The position of {id!r} in pin", at, 1) for id, at in pin.items()]
    items = codes.of("pin", list(pin)).tolist()
    if places and max(places) > k:
        raise InputError(f"pin has position {max(places)}, and the list has only k = {k} places.")
    for noun, values in (("position", places), ("item", items)):
        if values and Counter(values).most_common(1)[0][1] > 1:
            raise InputError(f"The rules contradict each other: pin has one {noun} twice.")
    return {place - 1: item for place, item in sorted(zip(places, items, strict=True))}
