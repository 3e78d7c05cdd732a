"""Finding a column by what it is usually called."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, overload

import polars as pl

from longgame.core.errors import InputError
from longgame.io.messages import listed, option, quoted

UsualNames = Sequence[str | Sequence[str]]

# A unit in brackets, or a RecBole type: "time (UTC)", "user_id:token".
_ANNOTATION = re.compile(r"(?<=.)(\([^()]*\)|\[[^\[\]]*\]|:(token|float)(_seq)?)\s*$")


@lru_cache(maxsize=1 << 14)
def plain_name(name: str) -> str:
    """A name without its case, spacing or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


@overload
def find_column(
    table: pl.DataFrame | Sequence[str],
    role: str,
    usual: UsualNames,
    *,
    given: str | None = None,
    flag: str | None = None,
    required: Literal[True] = True,
) -> str: ...
@overload
def find_column(
    table: pl.DataFrame | Sequence[str],
    role: str,
    usual: UsualNames,
    *,
    given: str | None = None,
    flag: str | None = None,
    required: bool,
) -> str | None: ...
def find_column(
    table: pl.DataFrame | Sequence[str],
    role: str,
    usual: UsualNames,
    *,
    given: str | None = None,
    flag: str | None = None,
    required: bool = True,
) -> str | None:
    """The column that plays `role`: the one `given` by name or number, else one with a usual name.

    `usual` is in order of preference. Names grouped in a tuple are equally likely, so that a table
    with two of them is ambiguous. `flag` is the option by which the user can name the column.
    """
    names = table.columns if isinstance(table, pl.DataFrame) else list(table)
    fix = f"Name it with {option(flag)}." if flag else "Rename the columns."
    if given is not None:
        given = str(given)
        if given in names:
            return given
        found = matching(names, [given]) or matching(names, [f"column_{given}"])
        if not found and given in map(str, range(1, len(names) + 1)):
            return names[int(given) - 1]
        if not found:
            raise InputError(
                f"There is no column {quoted(given)} for the {role}. "
                f"The columns are {listed(names)}. {fix}"
            )
    else:
        groups = ([group] if isinstance(group, str) else group for group in usual)
        found = next(filter(None, (matching(names, group) for group in groups)), [])
    if len(found) > 1:
        raise InputError(f"The {role} column is ambiguous: it could be {listed(found)}. {fix}")
    if not found and required:
        if not flag and usual:
            fix = f"Call it {quoted(usual[0] if isinstance(usual[0], str) else usual[0][0])}."
        raise InputError(f"Found no {role} column among {listed(names)}. {fix}")
    return found[0] if found else None


def matching(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The names that spell one of `wanted`, or failing that, those whose last part does."""
    plain = set(map(plain_name, wanted)) - {""}
    whole = [name for name in names if plain_name(name) in plain]
    return whole or [name for name in names if plain_name(_core(name)) in plain]


def _core(name: str) -> str:
    """A name without its annotation or its parents: "properties.time (UTC)" gives "time"."""
    return _ANNOTATION.sub("", unicodedata.normalize("NFKC", name)).rpartition(".")[2]
