"""Dictionaries of features as tokens: a 63-bit hash and a value for each number, category or word.

A token's top 16 bits stand for its field, which is the dictionary's key, and its lowest two for its
kind. Hashes depend on the text alone, so there is no vocabulary to keep.
"""

import hashlib
import numbers
import re
from array import array
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from longgame.core.errors import InputError
from longgame.explore import checks

CATEGORY, NUMBER, WORD = range(3)
FIELD_SHIFT = 47
MOST_REMEMBERED = 1 << 16
_WORDS = re.compile(r"\w+")
# The hashes of keys and categories met, by which a row of categories is read in one pass.
_CATEGORIES: dict[tuple[str, str], int] = {}

# The hashes, and their values.
Tokens = tuple[np.ndarray, np.ndarray]
NO_TOKENS: Tokens = (np.empty(0, np.int64), np.empty(0))


def field_of(key: Any) -> int:
    return _hash(str(key)) >> 48


def tokens_of(features: Any, owner: str) -> Tokens:
    """`owner` names the features in messages, as in "the context"."""
    if features is None:
        return NO_TOKENS
    if not isinstance(features, dict):
        features = _as_dictionary(features, owner)
    try:
        values = np.frombuffer(array("d", features.values()))
        hashes = _number_hashes(tuple(features))
    except (TypeError, OverflowError):
        try:
            known = np.fromiter(map(_CATEGORIES.__getitem__, features.items()), np.int64)
            return known, _ones(len(known))
        except (KeyError, TypeError):
            hashes, values = _mixed(features, owner)
    if not np.vdot(values, values) < checks.LARGEST_NUMBER**2:
        for key, value in features.items():
            list(_tokens(key, "", value, owner))  # raises, naming the feature
    return hashes, values


def vector_hashes(size: int) -> np.ndarray:
    return _number_hashes(tuple(range(size)))


def _mixed(features: dict[Any, Any], owner: str) -> Tokens:
    hashes, values = [], []
    for key, value in features.items():
        kind = type(value)
        if kind is str and (category := _category(key, value)):
            if type(key) is str and len(_CATEGORIES) < MOST_REMEMBERED:
                _CATEGORIES[key, value] = category
            hashes.append(category)
            values.append(1.0)
        elif kind is float:
            hashes.append(_token(key, "", NUMBER))
            values.append(value)
        else:
            for token, amount in _tokens(key, "", value, owner):
                hashes.append(token)
                values.append(amount)
    return np.array(hashes, np.int64), np.array(values, np.float64)


def _tokens(key: Any, path: str, value: Any, owner: str) -> Iterator[tuple[int, float]]:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str):
        if category := _category(key, value, path):
            yield category, 1.0
        else:
            words = dict.fromkeys(_WORDS.findall(value.casefold()))
            yield from ((_token(key, f"{path}={w}", WORD), len(words) ** -0.5) for w in words)
    elif isinstance(value, numbers.Number):
        name = f"The feature {f'{key}{path}'!r} of {owner}"
        yield _token(key, path, NUMBER), checks.number(name, value)
    elif isinstance(value, Mapping):
        for part, inner in value.items():
            yield from _tokens(key, f"{path}.{part}", inner, owner)
    elif isinstance(value, list | tuple | set | frozenset):
        if isinstance(value, set | frozenset) or all(isinstance(item, str) for item in value):
            tags = sorted(set(map(str, value)))
            yield from ((_token(key, f"{path}={t}", CATEGORY), len(tags) ** -0.5) for t in tags)
        else:
            for place, item in enumerate(value):
                yield from _tokens(key, f"{path}[{place}]", item, owner)
    elif value is not None:
        raise InputError(
            f"The feature {f'{key}{path}'!r} of {owner} is a {type(value).__name__}. Give a "
            "number, a string, a list or dictionary of them, or None if it is missing."
        )


def _as_dictionary(features: Any, owner: str) -> dict[Any, Any]:
    if hasattr(features, "items"):
        return dict(features.items())
    if isinstance(features, list | tuple) or np.ndim(features) == 1:
        return dict(enumerate(features))
    raise InputError(f"The features of {owner} must be a dictionary, not {features!r}.")


@lru_cache(maxsize=1 << 16, typed=True)
def _category(key: Any, text: str, path: str = "") -> int:
    """Zero if the text has several words."""
    return 0 if len(text.split()) > 1 else _token(key, f"{path}={text}", CATEGORY)


@lru_cache(maxsize=256)
def _ones(size: int) -> np.ndarray:
    return np.ones(size)


@lru_cache(maxsize=256)
def _number_hashes(keys: tuple[Any, ...]) -> np.ndarray:
    return np.array([_token(key, "", NUMBER) for key in keys], np.int64)


@lru_cache(maxsize=1 << 16, typed=True)
def _token(key: Any, rest: str, kind: int) -> int:
    return field_of(key) << FIELD_SHIFT | _hash(f"{key}\0{rest}") >> 19 << 2 | kind


def _hash(text: str) -> int:
    data = text.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
