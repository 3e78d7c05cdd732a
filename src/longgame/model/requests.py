"""From the arguments of `recommend` to a user's state and a query for the pipeline."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from longgame.core.errors import InputError
from longgame.data.new_events import read_new_events
from longgame.data.timeline import Timeline
from longgame.io.sources import Source
from longgame.io.times import TimeStyle, to_times
from longgame.model.fitted import Fitted
from longgame.ranking.candidates import Query
from longgame.ranking.rules import (
    ItemCodes,
    Rules,
    checked_amount,
    checked_id,
    scored_candidates,
    whole_number,
)
from longgame.state.encoder import StateBatch
from longgame.state.features import FeatureEncoder


def query_of(
    codes: ItemCodes,
    k: Any,
    *,
    candidates: Any = None,
    strength: Any = None,
    seed: Any = None,
    temperature: Any = None,
    **rules: Any,
) -> Query:
    """For one request. `rules` are the arguments of `Rules.of`."""
    k, among, scores = whole_number("k", k, 1), None, None
    checked = Rules.of(codes, k, **rules)
    if candidates is not None:
        among, scores = scored_candidates(codes, candidates)
        if not (len(np.setdiff1d(among, checked.exclude)) if len(checked.exclude) else len(among)):
            raise InputError(
                "There are no candidates to rank: the list is empty, or all are excluded. "
                "Leave candidates out to rank the whole catalogue."
            )
        # Ties go to the earlier, so ids alone are put in an order that is not the caller's.
        among = np.sort(among) if scores is None else among
    uniforms = None
    if seed is not None:
        places = min(k, (len(codes.catalogue) if among is None else len(among)) + len(checked.pin))
        uniforms = np.random.default_rng(checked_seed(seed)).random((1, places))
    return Query(
        k,
        None if among is None else among[None],
        None if scores is None else scores[None],
        checked_amount("strength", strength),
        checked,
        uniforms=uniforms,
        temperature=checked_amount("temperature", temperature),
    )


def checked_seed(seed: Any) -> int:
    whole_number("seed", seed, 0)
    return int(seed)


def user_code(fitted: Fitted, user: Any) -> int:
    """−1 for a user who is not known."""
    code = fitted.histories.find(user) if isinstance(user, str) else None
    code = fitted.histories.find(checked_id("user", user)) if code is None else code
    return -1 if code is None else code


def state_of(
    fitted: Fitted,
    user: str,
    new_events: Source | None = None,
    context: Mapping[str, Any] | None = None,
    user_features: Mapping[str, Any] | None = None,
    at: datetime | float | str | None = None,
) -> StateBatch:
    histories, encoder = fitted.histories, fitted.encoder
    code = np.array([user_code(fitted, user)])
    past, now = histories.of_users(code), None if at is None else _time(fitted, at)
    if new_events is not None and len(new := _new_events(fitted, user, new_events)):
        past = histories.joined(past, new).timeline
        now = int(past.time[-1]) + 1 if now is None else now
    times = None if now is None else np.array([now])
    request = histories.requests(past, np.array([0]), np.array([len(past)]), times)
    features = histories.features_of(code)
    if (described := _row("user", encoder.user, user_features)) is not None:
        features = encoder.user.encode(described, 1)
    row = _row("context", encoder.context, context, fitted.columns.context)
    return fitted.states(past, request, features, encoder.context.encode(row, 1))


def _new_events(fitted: Fitted, user: str, source: Source) -> Timeline:
    events = read_new_events(source, fitted.columns, user)
    session = np.full(events.height, -1)
    if "session" in events:
        session = events["session"].rle_id().to_numpy().astype(np.int64)
    items, nobody = fitted.scorer.catalogue.find(events["item"]), np.zeros(events.height, np.int32)
    return Timeline(
        nobody, items, events["time"].to_numpy(), session, events["feedback"].to_numpy()
    )


def _time(fitted: Fitted, at: datetime | float | str) -> int:
    style = TimeStyle(fitted.columns.date_order, fitted.columns.time_unit, None)
    time = to_times(pl.Series("at", [at]), style)[0][0]
    if time is None:
        raise InputError(f"Cannot read the time {at!r}. Write it as the log does, or in ISO 8601.")
    return time


def _row(
    role: str, encoder: FeatureEncoder, values: Mapping[str, Any] | None, also: Iterable[str] = ()
) -> pl.DataFrame | None:
    """Features given by name, as a table of one row."""
    if values is None:
        return None
    if not isinstance(values, Mapping):
        raise InputError(f"The {role} features must be a mapping from column names to values.")
    known = {*encoder.columns, *also}
    if unknown := [name for name in values if name not in known]:
        has = f"It has: {', '.join(sorted(known))}." if known else "It was fitted with none."
        raise InputError(f"The model has no {role} feature {unknown[0]!r}. {has}")
    cells = {name: [str(value)] for name, value in values.items() if value is not None}
    return pl.DataFrame(cells) if cells else None
