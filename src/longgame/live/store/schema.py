"""The store's tables, as they are now. `migrations/` has how they came to be so.

Events, rewards and changes take a `position` from one counter, in order of commit. A process that
remembers a position can therefore ask for exactly what it has not seen. Decisions are too many to
queue for that counter: each gets its position when its user next has an event or a reward, which is
also when there is first something to learn from it. Times are microseconds since 1970.
"""

from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import BigInteger, Double, Index, Integer, LargeBinary, Table, Text

STORE_VERSION = 2

# Only under the name INTEGER is a key SQLite's own row number.
KEY = BigInteger().with_variant(Integer, "sqlite")

metadata = sa.MetaData()


def _key(name: str, kind: Any = KEY) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


class Marks(NamedTuple):
    """The latest position of anything, and then of each kind of change."""

    counter: int = 0
    activity: int = 0  # an event or a reward
    items: int = 0
    erasures: int = 0
    phases: int = 0
    promotions: int = 0


state = Table(
    "longgame_store",
    metadata,
    _required("version", Integer),
    *(_required(name, BigInteger) for name in Marks._fields),
)


_ADVANCED = state.c.counter + sa.bindparam("count")
_ADVANCES = {
    mark: state.update().values({"counter": _ADVANCED, mark: _ADVANCED}).returning(state.c.counter)
    for mark in Marks._fields[1:]
}


def take_positions(connection: sa.Connection, count: int, mark: str) -> int:
    """In an ordered transaction, take `count` positions for a kind of change. Gives the first."""
    return connection.execute(_ADVANCES[mark], {"count": count}).scalar_one() - count + 1


class DecisionRow(NamedTuple):
    """One answer to `/rank`. Lists and mappings are JSON."""

    id: str
    user_id: str
    time: int
    request: str  # a digest of what was asked
    model: str
    draw: str | None
    arm: str
    holdout: float
    first_item: str | None
    shown: str  # [[item, probability given the held draw]]
    shadow: str | None  # the same, for the list that Longgame would have shown
    context: str | None
    timed: int | None = None  # 1 if `time` is the caller's, 0 if it is the wall clock's
    phase: int | None = None
    marginals: str | None = None  # for each item shown, its probability without the draw
    scores: str | None = None  # for each item shown, the caller's score
    candidates: str | None = None  # [[item, score]], all that the caller offered
    strength: float | None = None
    user_features: str | None = None
    # The user's past, the model's log included, by which the experiment reduces its variance.
    past_sessions: int | None = None
    past_events: int | None = None
    away: int | None = None  # since their last event


class DecisionRecord(NamedTuple):
    """What learning reads of a decision."""

    serial: int
    position: int | None
    id: str
    user_id: str
    time: int
    timed: int | None
    first_item: str | None
    shown: str
    scores: str | None
    context: str | None
    user_features: str | None


class EventRecord(NamedTuple):
    position: int
    user_id: str
    item: str
    time: int
    feedback: float | None
    decision: str | None
    received: int
    metrics: str | None


decisions = Table(
    "longgame_decisions",
    metadata,
    sa.Column("serial", KEY, sa.Identity(), primary_key=True),
    _required("id", Text, unique=True),
    _required("user_id", Text),
    _required("time", BigInteger),
    *(_required(name, Text) for name in ("request", "model", "arm", "shown")),
    _required("holdout", Double),
    *(sa.Column(name, Text) for name in ("draw", "first_item", "shadow", "context")),
    *(sa.Column(name, Text) for name in ("marginals", "scores", "candidates", "user_features")),
    *(sa.Column(name, Integer) for name in ("timed", "phase", "past_sessions", "past_events")),
    *(sa.Column(name, BigInteger) for name in ("position", "away")),
    sa.Column("strength", Double),
    Index("longgame_decisions_by_user", "user_id"),
)

events = Table(
    "longgame_events",
    metadata,
    _key("position"),
    _required("id", Text, unique=True),
    _required("user_id", Text),
    _required("item", Text),
    _required("time", BigInteger),
    sa.Column("feedback", Double),
    sa.Column("decision", Text),
    sa.Column("metrics", Text),  # JSON {name: number}
    _required("received", BigInteger),
    Index("longgame_events_by_user", "user_id"),
    Index("longgame_events_by_time", "time"),
)

rewards = Table(
    "longgame_rewards",
    metadata,
    _key("position"),
    _required("id", Text, unique=True),
    _required("user_id", Text),
    _required("decision", Text),
    _required("value", Double),
    Index("longgame_rewards_by_user", "user_id"),
)

items = Table(
    "longgame_items",
    metadata,
    _key("id", Text),
    _required("position", BigInteger),
    _required("retired", Integer),
    sa.Column("features", Text),
    Index("longgame_items_by_position", "position"),
)

erased = Table("longgame_erased", metadata, _key("digest", Text))

experiments = Table(
    "longgame_experiments",
    metadata,
    _key("number", Integer),
    sa.Column("seed", Text),  # any Python integer; format 1 did not keep it
    sa.Column("declaration", Text),  # JSON: the main metric and the guardrails
    _required("revisions", Integer),  # how often the declaration was replaced
)


class Phase(NamedTuple):
    """A stretch of an experiment with one share held out. A share of 0 ends the experiment."""

    number: int
    experiment: int
    holdout: float
    position: int  # at which it opened


phases = Table(
    "longgame_phases",
    metadata,
    _key("number", Integer),
    _required("experiment", Integer),
    _required("holdout", Double),
    _required("position", BigInteger),
)

# A model's file is either in the store or at a path or URL that every replica can read.
models = Table(
    "longgame_models",
    metadata,
    _key("version", Text),
    _required("added", BigInteger),
    _required("checksum", Text),
    sa.Column("path", Text),
    sa.Column("contents", LargeBinary),
    sa.Column("details", Text),
)

# After each `action`, `model` is served, and `canary` to `share` of the users.
promotions = Table(
    "longgame_promotions",
    metadata,
    _key("position"),
    _required("time", BigInteger),
    _required("action", Text),
    _required("model", Text),
    sa.Column("canary", Text),
    sa.Column("share", Double),
    sa.Column("reason", Text),
)

# A model's posterior as of `position`. Deleting a user deletes them all.
snapshots = Table(
    "longgame_snapshots",
    metadata,
    _key("model", Text),
    _key("position", BigInteger),
    _required("erasures", BigInteger),
    _required("time", BigInteger),
    _required("contents", LargeBinary),
)
