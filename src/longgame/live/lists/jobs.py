"""Requests, checked against a model, and grouped so that many pass through the pipeline at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from longgame.core.errors import InputError
from longgame.live.catalogue import LiveCatalogue, encode_features
from longgame.live.history_cache import Moments
from longgame.live.messages import FieldError, RankRequest
from longgame.model.requests import query_of
from longgame.ranking.candidates import Query
from longgame.ranking.format1 import FIT_AGAIN, Format1Scorer
from longgame.ranking.pipeline import batches
from longgame.ranking.rules import ItemCodes
from longgame.state.encoder import StateBatch
from longgame.state.features import FeatureEncoder

_RULES = "exclude", "where", "max_per", "pin"


class Job(NamedTuple):
    """One request, with its own codes for the items that the catalogue lacks."""

    row: int  # in the batch
    request: RankRequest
    codes: ItemCodes
    query: Query
    user_features: np.ndarray | None
    context: np.ndarray | None


class Group(NamedTuple):
    """Jobs with one row each in `batch` and `query`."""

    jobs: Sequence[Job]
    batch: StateBatch
    query: Query


def job_of(catalogue: LiveCatalogue, moments: Moments, row: int, request: RankRequest) -> Job:
    scorer = catalogue.fitted.scorer
    if request.strength and isinstance(scorer, Format1Scorer):
        raise FieldError("strength", FIT_AGAIN.format("values for a strength to weigh"))
    codes = ItemCodes(scorer.catalogue)
    query = _query(codes, request)
    catalogue.notice(codes.unknown)
    if query.among is not None and _is_retired(catalogue, query.among).all():
        raise FieldError("candidates", "All of them are retired.")
    if request.pin:
        pinned, start, end = (
            query.rules.pinned,
            moments.requests.start[row],
            moments.requests.end[row],
        )
        is_seen = np.isin(pinned, moments.timeline.item[start:end]) & request.exclude_seen
        for is_barred, why in (
            (_is_retired(catalogue, pinned), "is retired"),
            (is_seen, "exclude_seen rules out"),
        ):
            if is_barred.any():
                raise FieldError("pin", f"It has {codes.ids(pinned[is_barred])[0]!r}, which {why}.")
    user_features = _encoded("user_features", scorer.encoder.user, request.user_features)
    context = _encoded("context", scorer.encoder.context, request.context)
    return Job(row, request, codes, query, user_features, context)


def grouped(catalogue: LiveCatalogue, moments: Moments, jobs: Sequence[Job]) -> Iterator[Group]:
    alike = defaultdict(list)
    for job in jobs:
        asked, query = job.request, job.query
        kind = asked.k, asked.strength, query.among is None, query.scores is None
        rules = asked.max_shift, asked.exclude_seen, *query.rules.pin.items()
        tags = to_json([asked.where, asked.max_per]) if asked.where or asked.max_per else None
        alike[kind, rules, tags].append(job)
    for group in alike.values():
        states, done = _states(catalogue, moments, group), 0
        for batch, query in batches(catalogue.fitted.scorer, states, _stacked(catalogue, group)):
            yield Group(group[done : done + batch.size], batch, query)
            done += batch.size


def _query(codes: ItemCodes, request: RankRequest) -> Query:
    def checked(**given: Any) -> Query:
        plain = {name: getattr(request, name) for name in ("strength", "max_shift", "exclude_seen")}
        return query_of(codes, request.k, **plain, **given)

    given = {name: getattr(request, name) for name in _RULES} | {"candidates": _offered(request)}
    try:
        return checked(**given)
    except InputError as error:
        problem = str(error)
    # The field at fault is the first that cannot be added to those before it.
    for count, name in enumerate(given, 1):
        try:
            checked(**dict(list(given.items())[:count]))
        except InputError:
            raise FieldError(name, problem) from None
    raise FieldError("body", problem)


def _offered(request: RankRequest) -> Any:
    """A mapping is read faster than pairs, and says the same unless an id comes twice."""
    if (entries := request.offered) and set(map(type, entries)) == {tuple}:
        return scores if len(scores := dict(entries)) == len(entries) else entries
    return entries


def _encoded(
    name: str, encoder: FeatureEncoder, values: Mapping[str, Any] | None
) -> np.ndarray | None:
    try:
        return encode_features(encoder, values) if values and encoder.size else None
    except InputError as error:
        raise FieldError(name, str(error)) from None


def _is_retired(catalogue: LiveCatalogue, items: np.ndarray) -> np.ndarray:
    return catalogue.retired.take(items, mode="clip") & (items < len(catalogue))


def _states(catalogue: LiveCatalogue, moments: Moments, jobs: Sequence[Job]) -> StateBatch:
    fitted, rows = catalogue.fitted, np.array([job.row for job in jobs])
    users = fitted.histories.features_of(np.array([moments.pasts[row].code for row in rows]))
    context = fitted.encoder.context.encode(None, len(jobs))
    for row, job in enumerate(jobs):
        if job.user_features is not None:
            users[row] = job.user_features
        if job.context is not None:
            context[row] = job.context
    return fitted.states(moments.timeline, moments.requests.select(rows), users, context)


def _stacked(catalogue: LiveCatalogue, jobs: Sequence[Job]) -> Query:
    first, queries = jobs[0].query, [job.query for job in jobs]
    withheld = np.flatnonzero(~catalogue.offered if first.among is None else catalogue.retired)
    if first.rules.pin:
        withheld = np.setdiff1d(withheld, first.rules.pinned)
    excluded = [query.rules.exclude for query in queries]
    return replace(
        first,
        among=None if first.among is None else _padded([q.among for q in queries], -1),
        scores=None if first.scores is None else _padded([q.scores for q in queries], -np.inf),
        rules=replace(first.rules, exclude=withheld.astype(np.int32)),
        excluded=_padded(excluded, -1) if any(map(len, excluded)) else None,
    )


def _padded(rows: Sequence[Any], filler: float) -> np.ndarray:
    table = np.full((len(rows), max(row.size for row in rows)), filler, rows[0].dtype)
    for number, row in enumerate(rows):
        table[number, : row.size] = row.ravel()
    return table
