"""`prune`: deleting the old rows that nothing needs any more."""

import math
from contextlib import closing

import polars as pl
import sqlalchemy as sa

from longgame.core.errors import InputError
from longgame.live.clock import CLOCK_EVENTS, DAY, reached
from longgame.live.store import registry, schema
from longgame.live.store.definition import read_definitions
from longgame.live.store.frames import reading
from longgame.live.store.store import Store

_POSITIONS_AT_ONCE = 20_000  # so that writers never wait long
_d, _e, _r = schema.decisions.c, schema.events.c, schema.rewards.c


def prune(
    store: str, *, keep_days: float, keep_models: int = 5, force: bool = False
) -> dict[str, int]:
    """Delete old traffic and old models. The store may be in use.

    Rows stay for as long as a running experiment or canary counts them, and until a refit has
    taken them into the model that is served.

    Args:
        store: The store's URL.
        keep_days: The days of traffic to keep, counted back from the latest events.
        keep_models: How many models to keep for rollbacks, the present one included.
        force: Also delete rows that the present model has not taken in.

    Returns:
        How many events, rewards, decisions and models were deleted.
    """
    if not 0 <= keep_days < math.inf or keep_models < 1:
        raise InputError("--keep-days must be 0 or more, and --keep-models 1 or more.")
    with reading(store):  # a mistyped URL must not leave a new store behind
        pass
    with closing(Store(store)) as opened:
        database, deleted = opened.database, {"events": 0, "rewards": 0, "decisions": 0}
        latest = opened.latest_times(2**62, CLOCK_EVENTS)
        now = (
            reached(pl.DataFrame(latest, {"time": pl.Int64, "user": pl.String}, orient="row")) or 0
        )
        oldest = max(now - round(keep_days * DAY), -(2**62))
        first, last = database.read(lambda connection: _span(connection, oldest, now, force))
        for until in [*range(first + _POSITIONS_AT_ONCE, last, _POSITIONS_AT_ONCE), last]:
            counts = database.write(lambda each, until=until: _delete(each, until, last))  # type: ignore[misc]
            deleted = {name: count + counts[name] for name, count in deleted.items()}
        return deleted | {"models": database.write(lambda each: _drop_models(each, keep_models))}


def _span(connection: sa.Connection, oldest: int, now: int, force: bool) -> tuple[int, int]:
    """The positions that may go."""
    state = registry.deployment(connection)
    limits = [step.position for step in state.steps]
    latest = read_definitions(connection)[-1:]
    limits += [each.phases[0].position for each in latest if each.holdout]
    if not force:
        entry = registry.entry(connection, state.model or "", contents=False)
        limits.append(entry.details["position"] if entry else 0)
        oldest = min(oldest, entry.details["end"]) if entry else oldest
    # An event from a wrong clock is not recent, or it would keep all that came after it.
    is_recent = _e.time.between(oldest, now + 365 * DAY)
    recent = connection.scalar(sa.select(sa.func.min(_e.position)).where(is_recent))
    # The decisions that an event answers have the position just before it.
    limits.append((recent or 0) - 2)
    return connection.scalar(sa.func.min(_e.position)) or 0, min(limits)


def _delete(connection: sa.Connection, until: int, last: int) -> dict[str, int]:
    counts = {
        name: connection.execute(table.delete().where(table.c.position <= until)).rowcount
        for name, table in {"events": schema.events, "rewards": schema.rewards}.items()
    }
    serial = connection.scalar(sa.select(sa.func.max(_d.serial)).where(_d.position <= until))
    is_named = (sa.exists().where(c.user_id == _d.user_id, c.decision == _d.id) for c in (_e, _r))
    # A decision that nothing has followed has no position, and is as old as its neighbours.
    is_old = (_d.serial <= (serial or 0)) & (sa.func.coalesce(_d.position, 0) <= last)
    old = schema.decisions.delete().where(is_old, ~sa.or_(*is_named))
    return counts | {"decisions": connection.execute(old).rowcount}


def _drop_models(connection: sa.Connection, keep: int) -> int:
    state = registry.deployment(connection)
    kept = [each for each in (*state.promoted[-keep:], state.model, state.canary) if each]
    connection.execute(schema.snapshots.delete().where(schema.snapshots.c.model.not_in(kept)))
    return connection.execute(
        schema.models.delete().where(schema.models.c.version.not_in(kept))
    ).rowcount
