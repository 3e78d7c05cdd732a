"""From a batch of requests to the rows that record their decisions."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from longgame.live.assignment import is_held_out, key_of
from longgame.live.draws import NO_DRAW, held_draw, uniforms
from longgame.live.engine import Engine
from longgame.live.history_cache import Moments
from longgame.live.lists.arms import Lists, control_lists, frozen_lists
from longgame.live.lists.explorer import OTHER_DRAWS
from longgame.live.lists.jobs import Group, Job, grouped, job_of
from longgame.live.messages import Decision, FieldError, RankRequest, Shown
from longgame.live.settings import LiveSettings
from longgame.live.store import DecisionRow, wall_clock

_FIRST_FIELDS = {"id", "user", "k", "candidates", "context", "time"}


class Listed(NamedTuple):
    """An entry is the item and its probability, and then its value and uncertainty if known."""

    entries: list[tuple[Any, ...]]
    marginals: list[float] | None
    strength: float | None


def decide(
    engine: Engine, settings: LiveSettings, requests: Sequence[RankRequest]
) -> list[DecisionRow | FieldError]:
    if not requests:
        return []
    wall, catalogue, scorer = wall_clock(), engine.catalogue, engine.catalogue.fitted.scorer
    moments = engine.histories.moments(requests, wall)
    results: dict[int, DecisionRow | FieldError] = {}
    jobs, arms, draws = [], [], np.full(len(requests), NO_DRAW)
    for row, request in enumerate(requests):
        arms.append(arm_of(settings, request.user))
        if arms[row] != "holdout" and request.strength != 0:
            episode = int(moments.sessions[row]) // settings.hold_sessions
            draws[row] = held_draw(settings.seed, request.user, episode, settings.exploration)
        try:
            jobs.append(job_of(catalogue, moments, row, request))
        except FieldError as error:
            results[row] = error

    own: dict[int, Listed] = {}
    for group in grouped(catalogue, moments, [job for job in jobs if arms[job.row] != "holdout"]):
        if engine.explorer is None:
            lists = frozen_lists(scorer, group)
        else:
            held, luck = draws[[job.row for job in group.jobs]], _uniforms("list", settings, group)
            others = 1 + (luck[:, :OTHER_DRAWS].T * 2**52).astype(np.int64)
            lists = engine.explorer.lists(group, np.vstack([held, others]), luck[:, OTHER_DRAWS:])
        own.update(_listed(group, lists))
    controls: dict[int, Listed] = {}
    for group in grouped(catalogue, moments, [job for job in jobs if arms[job.row] != "longgame"]):
        lists = control_lists(scorer, group, _uniforms("behaviour", settings, group))
        controls.update(_listed(group, lists))

    for job in jobs:
        row, arm = job.row, arms[job.row]
        results[row] = DecisionRow(
            model=engine.version,
            draw=None if draws[row] == NO_DRAW else f"{draws[row]:016x}",
            arm=arm,
            holdout=settings.holdout,
            shadow=_json(own[row].entries) if arm == "shadow" else None,
            phase=engine.phase,
            **_of_request(job, moments, wall),
            **_of_list(job, controls.get(row) or own[row]),
        )
    return [results[row] for row in range(len(requests))]


def digest(request: RankRequest) -> str:
    context = sorted((request.context or {}).items())
    asked = [request.user, request.k, request.offered, context, request.time]
    # Only where given, so that a request sent again after an upgrade is still the same one.
    if more := request.model_dump(exclude=_FIRST_FIELDS, exclude_defaults=True):
        asked.append(json.dumps(more, sort_keys=True))
    return hashlib.blake2b(to_json(asked), digest_size=12).hexdigest()


def as_decision(row: DecisionRow) -> Decision:
    items = [Shown(*entry) for entry in from_json(row.shown)]
    return Decision(row.id, row.model, items, row.arm, row.draw)


def arm_of(settings: LiveSettings, user: str) -> str:
    if settings.shadow:
        return "shadow"
    return "holdout" if is_held_out(user, settings.holdout, settings.seed) else "longgame"


def _uniforms(purpose: str, settings: LiveSettings, group: Group) -> np.ndarray:
    keys = [key_of(purpose, settings.seed, job.request.id) for job in group.jobs]
    return uniforms(np.array(keys), OTHER_DRAWS + group.query.k)


def _listed(group: Group, lists: Lists) -> Iterator[tuple[int, Listed]]:
    columns = [lists.probability.tolist()]
    if lists.values is not None and lists.sds is not None:
        columns += [lists.values.tolist(), lists.sds.tolist()]
    for at, (job, items) in enumerate(zip(group.jobs, lists.items, strict=True)):
        ids = job.codes.ids(items[items >= 0])
        entries = list(zip(ids, *(column[at] for column in columns), strict=False))
        marginals = None if lists.marginal is None else lists.marginal[at, : len(ids)].tolist()
        yield job.row, Listed(entries, marginals, lists.strength)


def _of_request(job: Job, moments: Moments, wall: int) -> dict[str, Any]:
    request, past = job.request, moments.pasts[job.row]
    now = int(moments.requests.now[job.row])
    return {
        "id": request.id,
        "user_id": request.user,
        "time": wall if request.time is None else request.time,
        "timed": int(request.time is not None),
        "request": digest(request),
        "context": json.dumps(request.context) if request.context else None,
        "user_features": json.dumps(request.user_features) if request.user_features else None,
        "past_sessions": past.sessions,
        "past_events": past.events,
        "away": None if past.last is None else max(now - past.last, 1),
    }


def _of_list(job: Job, listed: Listed) -> dict[str, Any]:
    offered, ids = job.request.offered or [], [entry[0] for entry in listed.entries]
    scores = dict.fromkeys(offered) if job.query.scores is None else dict(offered)
    return {
        "first_item": ids[0] if ids else None,
        "shown": _json(listed.entries),
        "marginals": None if listed.marginals is None else _json(listed.marginals),
        "scores": None if job.query.scores is None else _json([scores.get(id) for id in ids]),
        "candidates": _json(list(scores.items())) if scores else None,
        "strength": listed.strength,
    }


def _json(value: object) -> str:
    return to_json(value).decode()
