"""Which models a store has, and which of them it serves.

The table of promotions is a history that only grows. Replaying it gives a stack of models, so each
rollback goes one further back. Every change is one transaction, with the model's file in it.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from longgame.core.errors import InputError
from longgame.live.store.schema import models, promotions, take_positions
from longgame.live.store.store import wall_clock


class Entry(NamedTuple):
    """A model's file is in `contents`, or at a `path` that every replica can read."""

    version: str
    checksum: str
    path: str | None
    contents: bytes | None
    details: dict[str, Any]


class Step(NamedTuple):
    """A canary's share of the users, from a position on."""

    position: int
    share: float


class Deployment(NamedTuple):
    """What is served. `started` is the run that a service was last started with."""

    promoted: tuple[str, ...] = ()
    started: str | None = None
    canary: str | None = None
    steps: tuple[Step, ...] = ()

    @property
    def model(self) -> str | None:
        return self.promoted[-1] if self.promoted else self.started

    @property
    def share(self) -> float:
        return self.steps[-1].share if self.canary else 0.0

    def after(self, action: str, version: str | None, step: Step) -> "Deployment":
        if action == "start":
            return self._replace(started=version)
        if action == "canary":
            steps = (*self.steps, step) if version == self.canary else (step,)
            return self._replace(canary=version, steps=steps)
        promoted = self.promoted
        if action == "promote" and version and promoted[-1:] != (version,):
            promoted += (version,)
        elif action == "rollback" and not self.canary:
            promoted = promoted[:-1]
        return Deployment(promoted, self.started)


def deployment(connection: sa.Connection) -> Deployment:
    state, c = Deployment(), promotions.c
    query = sa.select(c.position, c.action, c.model, c.canary, c.share).order_by(c.position)
    for position, action, model, canary, share in connection.execute(query):
        state = state.after(action, canary or model, Step(position, share))
    return state


def entry(connection: sa.Connection, version: str, *, contents: bool = True) -> Entry | None:
    c = models.c
    cells = c.checksum, c.path, c.contents if contents else sa.null(), c.details
    if (row := connection.execute(sa.select(*cells).where(c.version == version)).first()) is None:
        return None
    return Entry(version, row[0], row[1], row[2] and bytes(row[2]), json.loads(row[3]))


def note_start(connection: sa.Connection, started: Entry) -> None:
    """So that the first promotion has something to roll back to. It promotes nothing."""
    if not (state := deployment(connection)).promoted:
        _keep(connection, started)
        if state.started != started.version:
            _record(connection, state, "start", started.version)


def put(
    connection: sa.Connection,
    new: Entry,
    share: float | None = None,
    *,
    before: Sequence[Entry] = (),
    reason: str | None = None,
) -> Deployment:
    """Serve a model to everyone, or to a `share` as the canary, after promoting those `before`."""
    state = deployment(connection)
    for each in before:
        if state.promoted[-1:] != (each.version,):
            _keep(connection, each)
            state = _record(connection, state, "promote", each.version, reason="It was serving.")
    if share is not None and not state.promoted:
        raise InputError(
            "A canary needs a model to be compared with, and the store has none. First promote "
            "the present one without --canary."
        )
    if share is not None and state.model == new.version:
        raise InputError(f"The model {new.version} is already being served to everyone.")
    _keep(connection, new)
    action = "promote" if share is None else "canary"
    return _record(connection, state, action, new.version, share, reason)


def settle_canary(
    connection: sa.Connection, seen: Deployment, share: float, reason: str
) -> Deployment:
    """Give it another share: 0 ends it, and 1 promotes it. If `seen` is out of date, do nothing."""
    if (state := deployment(connection)) != seen or not state.canary:
        return state
    action = {0: "rollback", 1: "promote"}.get(share, "canary")  # type: ignore[call-overload]
    return _record(connection, state, action, state.canary, share, reason)


def roll_back(connection: sa.Connection) -> Deployment:
    state = deployment(connection)
    if not state.canary and len(state.promoted) < 2:
        raise InputError("There is no earlier model to roll back to.")
    return _record(connection, state, "rollback", None)


def _keep(connection: sa.Connection, new: Entry) -> None:
    """A file that is in the store is not given up for a path."""
    row = new._asdict() | {"details": json.dumps(new.details)}
    if entry(connection, new.version, contents=False) is None:
        connection.execute(models.insert(), row | {"added": wall_clock()})
        return
    update = models.update().filter_by(version=new.version).values(row)
    connection.execute(update if new.contents else update.where(models.c.contents.is_(None)))


def _record(
    connection: sa.Connection,
    state: Deployment,
    action: str,
    version: str | None,
    share: float | None = None,
    reason: str | None = None,
) -> Deployment:
    position = take_positions(connection, 1, "promotions")
    state = state.after(action, version, Step(position, share or 0.0))
    row = position, wall_clock(), action, state.model, state.canary, state.share, reason
    connection.execute(promotions.insert().values(row))
    return state
