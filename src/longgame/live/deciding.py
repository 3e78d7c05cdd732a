"""From a batch of requests to the rows that record their decisions."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from longgame.core.errors import InputError
from longgame.live.assignment import is_held_out, key_of
from longgame.live.catalogue import LiveCatalogue, encode_features
from longgame.live.draws import NO_DRAW, held_draw
from longgame.live.engine import Engine
from longgame.live.history_cache import Moment
from longgame.live.lists import behaviour_lists, frozen_lists
from longgame.live.messages import Decision, FieldError, RankRequest, Shown
from longgame.live.settings import LiveSettings
from longgame.live.store import DecisionRow, wall_clock

_MOST_SCORES = 4_000_000

ItemList = list[tuple[str, float]]


class Job(NamedTuple):
    request: RankRequest
    moment: Moment
    among: np.ndarray | None  # in the caller's order
    context: np.ndarray | None
    arm: str
    draw: int


def decide(
    engine: Engine, settings: LiveSettings, requests: Sequence[RankRequest]
) -> list[DecisionRow | FieldError]:
    wall, results, jobs = wall_clock(), {}, {}
    engine.shelf.forget_strangers()
    for index, moment in enumerate(engine.pasts.moments(requests, wall)):
        try:
            jobs[index] = _job(engine.shelf, settings, requests[index], moment)
        except FieldError as error:
            results[index] = error
    own = _own_lists(engine, {i: job for i, job in jobs.items() if job.arm != "holdout"})
    others = _control_lists(
        engine, settings, {i: j for i, j in jobs.items() if j.arm != "longgame"}
    )

    def row(index: int, job: Job) -> DecisionRow:
        request, shown = job.request, others.get(index, own.get(index, []))
        past = job.moment.past
        return DecisionRow(
            id=request.id,
            user_id=request.user,
            time=wall if request.time is None else request.time,
            request=digest(request),
            model=engine.version,
            draw=None if job.draw == NO_DRAW else f"{job.draw:016x}",
            arm=job.arm,
            holdout=settings.holdout,
            first_item=shown[0][0] if shown else None,
            shown=to_json(shown).decode(),
            shadow=to_json(own[index]).decode() if job.arm == "shadow" else None,
            context=json.dumps(request.context) if request.context else None,
            timed=int(request.time is not None),
            phase=engine.phase,
            past_sessions=past.sessions,
            past_events=past.events,
            away=None if past.last is None else job.moment.now - past.last,
        )

    return [results.get(index) or row(index, jobs[index]) for index in range(len(requests))]


def digest(request: RankRequest) -> str:
    context = sorted((request.context or {}).items())
    asked = to_json([request.user, request.k, request.candidates, context, request.time])
    return hashlib.blake2b(asked, digest_size=12).hexdigest()


def as_decision(row: DecisionRow) -> Decision:
    return Decision(
        row.id, row.model, list(map(Shown._make, from_json(row.shown))), row.arm, row.draw
    )


def _job(shelf: LiveCatalogue, settings: LiveSettings, request: RankRequest, moment: Moment) -> Job:
    among = context = None
    if request.context and shelf.fitted.encoders.context.size:
        try:
            context = encode_features(shelf.fitted.encoders.context, request.context)
        except InputError as error:
            raise FieldError("context", str(error)) from None
    if request.candidates is not None:
        among = shelf.place(list(dict.fromkeys(request.candidates)))
        if (among < 0).any():
            raise FieldError("candidates", "Too many unknown ones came at once. Send them again.")
        if not len(among := among[~shelf.retired[among]]):
            raise FieldError("candidates", "All of them are retired.")
    if not settings.shadow and is_held_out(request.user, settings.holdout, settings.seed):
        return Job(request, moment, among, context, "holdout", NO_DRAW)
    episode = moment.session // settings.hold_sessions
    draw = held_draw(settings.seed, request.user, episode, settings.exploration)
    return Job(request, moment, among, context, "shadow" if settings.shadow else "longgame", draw)


def _own_lists(engine: Engine, jobs: dict[int, Job]) -> dict[int, ItemList]:
    """Given the draw nothing is random, so every chance is 1."""
    lists, ids = {}, engine.shelf.ids
    for indices, group, k in _groups(engine, jobs):
        situations = engine.pasts.situations([job.moment for job in group], _context(engine, group))
        among = [job.among for job in group if job.among is not None] or None
        if engine.explorer is None:
            rows = [row.tolist() for row in frozen_lists(engine.shelf, situations, k, among)]
        else:
            draws = np.array([job.draw for job in group])
            rows = engine.explorer.lists(situations, k, draws, among).tolist()
        for index, row in zip(indices, rows, strict=True):
            lists[index] = [(ids[item], 1.0) for item in row if item >= 0]
    return lists


def _control_lists(
    engine: Engine, settings: LiveSettings, jobs: dict[int, Job]
) -> dict[int, ItemList]:
    """The caller's order, or where there is none, the reconstructed behaviour."""
    ids = engine.shelf.ids
    lists = {
        index: [(ids[item], 1.0) for item in job.among[: job.request.k].tolist()]
        for index, job in jobs.items()
        if job.among is not None
    }
    for indices, group, k in _groups(engine, {i: j for i, j in jobs.items() if j.among is None}):
        situations = engine.pasts.situations([job.moment for job in group], _context(engine, group))
        keys = [key_of("behaviour", settings.seed, job.request.id) for job in group]
        items, chances = behaviour_lists(engine.shelf, situations, k, keys)
        for index, row, own in zip(indices, items.tolist(), chances.tolist(), strict=True):
            lists[index] = [(ids[i], chance) for i, chance in zip(row, own, strict=True) if i >= 0]
    return lists


def _groups(engine: Engine, jobs: dict[int, Job]) -> list[tuple[list[int], list[Job], int]]:
    """Jobs that can be ranked together, in batches that fit in memory, with their k."""
    alike, size = defaultdict(list), max(_MOST_SCORES // len(engine.shelf), 1)
    for index, job in jobs.items():
        alike[job.request.k, job.among is None].append(index)
    batches = [
        (indices[start : start + size], k)
        for (k, _), indices in alike.items()
        for start in range(0, len(indices), size)
    ]
    return [(indices, [jobs[index] for index in indices], k) for indices, k in batches]


def _context(engine: Engine, jobs: Sequence[Job]) -> np.ndarray:
    context = np.zeros((len(jobs), engine.shelf.fitted.encoders.context.size), np.float32)
    for row, job in enumerate(jobs):
        if job.context is not None:
            context[row] = job.context
    return context
