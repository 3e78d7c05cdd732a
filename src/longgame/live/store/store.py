"""Writing to the store, whole or not at all and each id once, and reading users back."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam, select

from longgame.core.errors import StorageError
from longgame.live.messages import ConflictError, Event, FieldError, ItemChanges, Reward
from longgame.live.settings import Declaration
from longgame.live.store import schema
from longgame.live.store.database import WANTED, among
from longgame.live.store.definition import Definition, read_definitions, settle
from longgame.live.store.migrations import open_to_write
from longgame.live.store.schema import (
    DecisionRecord,
    DecisionRow,
    EventRecord,
    Marks,
    take_positions,
)

WIPE_SECONDS = 5.0
_ALL = 2**62
_MANY_USERS = 1_000

T = TypeVar("T")

_d, _e, _r = schema.decisions.c, schema.events.c, schema.rewards.c
_EVENT = "id", "user_id", "item", "time", "feedback", "decision", "metrics"
_REWARD = "id", "user_id", "decision", "value"


def _of_users(table: sa.Table, *names: str) -> Any:
    # The `+ 0` keeps the planner on the users' index.
    is_wanted = table.c.user_id.in_(WANTED) & (table.c.position + 0 <= bindparam("until"))
    return select(*table.c["position", *names]).where(is_wanted)


# Statements that every request runs are built once.
_MARKS = select(*schema.state.c[Marks._fields])
_DECISIONS = select(*_d[DecisionRow._fields]).where(_d.id.in_(WANTED))
_EVENTS = select(*_e[_EVENT]).where(_e.id.in_(WANTED))
_OWNERS = select(_d.id, _d.user_id).where(_d.id.in_(WANTED))
_ERASED = select(schema.erased).where(schema.erased.c.digest.in_(WANTED))
_PLACE_DECISIONS = (
    schema.decisions.update()
    .where(_d.user_id.in_(WANTED), _d.position.is_(None))
    .values(position=bindparam("at"))
)
_EVENTS_OF = _of_users(schema.events, *EventRecord._fields[1:])
_REWARDS_OF = _of_users(schema.rewards, "user_id", "decision", "value")
_DECISIONS_OF = {
    which: select(*_d[DecisionRecord._fields]).where(
        _d.user_id.in_(WANTED), position <= bindparam("until")
    )
    for which, position in {
        "seen": _d.position + 0,
        "all": sa.func.coalesce(_d.position, 0),
    }.items()
}
_EVENTS_AFTER, _REWARDED_AFTER = (
    select(*c[names])
    .where(c.position > bindparam("after"), c.position <= bindparam("until"))
    .order_by(c.position)
    for c, names in ((_e, EventRecord._fields), (_r, ("user_id",)))
)


class Records(NamedTuple):
    """What some users did, as rows in order of position."""

    events: list[EventRecord]
    rewards: list[Any]  # position, user, decision, value
    decisions: list[DecisionRecord]


def wall_clock() -> int:
    return time.time_ns() // 1000


class Store:
    def __init__(self, url: str) -> None:
        self.database = open_to_write(url)
        self.label = self.database.label
        if self.database.file and self.marks().erasures:  # a process may have died before it could
            self.database.file.wipe_journal(0)

    def close(self) -> None:
        self.database.close()

    def marks(self) -> Marks:
        return Marks(*self._rows(_MARKS)[0])

    def add_decisions(
        self,
        ids: Sequence[str],
        rows: Sequence[DecisionRow],
        answer: Callable[[dict[str, DecisionRow]], T],
    ) -> T:
        """Store the rows that are new. `answer` gets the row that stands for each of `ids`.

        If it raises, nothing is stored. No lock is taken: the unique id settles any race.
        """

        def work(connection: Connection) -> T:
            fields = DecisionRow._fields
            if self.database.append(connection, schema.decisions, fields, rows, "id") == len(ids):
                return answer({row.id: row for row in rows})
            return answer({row[0]: DecisionRow(*row) for row in among(connection, _DECISIONS, ids)})

        return self.database.write(work, "unordered")

    def add_events(self, events: Sequence[Event]) -> int:
        """Gives how many were new. Those from before their user's deletion are passed over."""

        def work(connection: Connection) -> int:
            ids = [event.id for event in events]
            standing = {row[0]: row for row in among(connection, _EVENTS, ids)}
            erased = _erased(connection, "event", ids)
            owners = dict(among(connection, _OWNERS, [e.decision for e in events if e.decision]))
            orphans = [e.user for e in events if e.decision and e.decision not in owners]
            deleted, fresh, now = _erased(connection, "user", orphans), [], wall_clock()
            for index, event in enumerate(events):
                is_orphan = event.decision and event.decision not in owners
                if event.id in erased or (is_orphan and event.user in deleted):
                    continue
                row = event.id, event.user, event.item, event.time, event.feedback, event.decision
                full = (*row, json.dumps(event.metrics, sort_keys=True) if event.metrics else None)
                if standing.setdefault(event.id, full) != full:
                    raise ConflictError(f"{index}.id", f"{event.id!r} is another event's id.")
                if event.decision and owners.get(event.decision) != event.user:
                    problem = f"The user has had no decision with the id {event.decision!r}."
                    raise FieldError(f"{index}.decision", problem)
                if standing[event.id] is full:
                    fresh.append((*full, now))
            self._add_activity(connection, schema.events, (*_EVENT, "received"), fresh)
            return len(fresh)

        return self.database.write(work)

    def add_reward(self, reward: Reward) -> bool:
        """Gives whether it was new."""

        def work(connection: Connection) -> bool:
            query = select(_r.decision, _r.value).where(_r.id == reward.id)
            if standing := connection.execute(query).first():
                if standing != (reward.decision, reward.value):
                    raise ConflictError("id", f"{reward.id!r} is another reward's id.")
                return False
            if not (owner := among(connection, _OWNERS, [reward.decision])):
                if _erased(connection, "decision", [reward.decision]):
                    return False
                raise FieldError("decision", f"No decision has the id {reward.decision!r}.")
            row = reward.id, owner[0][1], reward.decision, reward.value
            self._add_activity(connection, schema.rewards, _REWARD, [row])
            return True

        return self.database.write(work)

    def change_items(self, changes: ItemChanges) -> None:
        insert = self.database.insert(schema.items)
        new = insert.excluded
        features = sa.func.coalesce(new.features, schema.items.c.features)
        update = {"position": new.position, "retired": new.retired, "features": features}
        upsert = insert.on_conflict_do_update(index_elements=["id"], set_=update)

        def work(connection: Connection) -> None:
            position = take_positions(connection, 1, "items")
            rows = [
                {"id": entry.item, "position": position, "retired": retired}
                | {"features": None if entry.features is None else json.dumps(entry.features)}
                for retired, entries in enumerate([changes.add, changes.retire])
                for entry in entries
            ]
            if rows:
                connection.execute(upsert, rows)

        self.database.write(work)

    def erase(self, user: str) -> None:
        """Digests stay, so that neither a model's history nor a resent event brings them back."""

        def work(connection: Connection) -> None:
            digests = [(_digest("user", user),)]
            for kind in ("event", "reward", "decision"):
                table = schema.metadata.tables[f"longgame_{kind}s"]
                ids = table.delete().filter_by(user_id=user).returning(table.c.id)
                digests += [(_digest(kind, id),) for id in connection.scalars(ids).all()]
            self.database.append(connection, schema.erased, ("digest",), digests, "digest")
            connection.execute(schema.snapshots.delete())
            take_positions(connection, 1, "erasures")

        self.database.write(work)

    def wipe(self) -> None:
        """Remove the last bytes of what was erased from SQLite's journal."""
        if self.database.file and not self.database.file.wipe_journal(WIPE_SECONDS):
            raise StorageError(
                f"The user is deleted, but another program is reading {self.label}, and its "
                "journal keeps their rows until that ends. Delete them again to confirm."
            )

    def check_writes(self) -> None:
        """Commit the writes that requests make, and take them back in the same transaction."""
        id = f"\x1f{'-' * 300}"  # longer than any caller's

        def work(connection: Connection) -> None:
            decision = DecisionRow(id, id, 0, "", "", None, "", 0, None, "[]", None, None)
            self.database.append(connection, schema.decisions, DecisionRow._fields, [decision])
            event = {"position": -1, "id": id, "user_id": id, "item": "", "time": 0, "received": 0}
            connection.execute(schema.events.insert(), event)
            for table in (schema.decisions, schema.events):
                connection.execute(table.delete().filter_by(id=id))

        self.database.write(work)

    def settle(self, holdout: float | None, seed: int | None, declared: Declaration) -> None:
        self.database.write(lambda connection: settle(connection, holdout, seed, declared))

    def latest_experiment(self) -> Definition | None:
        return next(reversed(self.database.read(read_definitions)), None)

    def erased_users(self, users: Sequence[str]) -> set[str]:
        if not users or (
            len(users) > _MANY_USERS and not self._rows(select(schema.erased).limit(1))
        ):
            return set()
        # Format 1 kept the digest of the spelling that was sent, and 17850.0 is a common one.
        spellings = {user: user for user in users} | {f"{u}.0": u for u in users if u.isdigit()}
        found = self.database.read(lambda connection: _erased(connection, "user", list(spellings)))
        return {spellings[spelling] for spelling in found}

    def records(
        self, users: Sequence[str], until: int, *, decisions: Literal["seen", "all"] | None
    ) -> Records:
        """The decisions "seen" are those after which their user has done something."""

        def work(connection: Connection) -> Records:
            def rows(query: Any) -> list[Any]:
                return sorted(among(connection, query, users, until=until))

            lists = rows(_DECISIONS_OF[decisions]) if decisions else []
            events = list(map(EventRecord._make, rows(_EVENTS_OF)))
            return Records(events, rows(_REWARDS_OF), list(map(DecisionRecord._make, lists)))

        return self.database.read(work)

    def active_users(self, after: int, until: int) -> list[str]:
        """Everyone with an event or a reward between two positions."""
        some = (select(c.user_id).where(c.position.between(after + 1, until)) for c in (_e, _r))
        return sorted(user for (user,) in self._rows(sa.union(*some)))

    def position_before(self, time: int) -> int:
        """Every event from `time` on has a later position."""
        first = self._rows(select(sa.func.min(_e.position)).where(_e.time >= time))[0][0]
        return _ALL if first is None else int(first) - 1

    def snapshot(self, model: str, after: int) -> bytes | None:
        """The latest from a position beyond `after`."""
        c = schema.snapshots.c
        query = select(c.contents).where(c.model == model, c.position > after)
        rows = self._rows(query.order_by(c.position.desc()).limit(1))
        return bytes(rows[0][0]) if rows else None

    def add_snapshot(self, model: str, position: int, erasures: int, contents: bytes) -> None:
        """In place of the model's earlier one, unless a user was deleted while it was made."""
        table = schema.snapshots

        def work(connection: Connection) -> None:
            if connection.scalar(select(schema.state.c.erasures)) == erasures:
                connection.execute(
                    table.delete().filter_by(model=model).where(table.c.position <= position)
                )
                row = model, position, erasures, wall_clock(), contents
                connection.execute(table.insert().values(row))

        self.database.write(work)

    def activity_after(self, position: int, until: int) -> tuple[list[EventRecord], list[str]]:
        """The next events, and the users who have had a reward."""
        queries = _EVENTS_AFTER, _REWARDED_AFTER
        events, rewarded = (self._rows(each, after=position, until=until) for each in queries)
        return list(map(EventRecord._make, events)), [user for (user,) in rewarded]

    def latest_times(self, until: int, count: int) -> list[tuple[int, str]]:
        """The times and users of the last events to arrive, in order of arrival."""
        query = select(_e.time, _e.user_id).where(_e.position <= until)
        return self._rows(query.order_by(_e.position.desc()).limit(count))[::-1]

    def latest_items(self, count: int) -> list[str]:
        """Those of the latest events, and the first of each of the latest lists."""
        events = select(_e.item).order_by(_e.position.desc())
        lists = select(_d.first_item).order_by(_d.serial.desc())
        return [
            item for each in (events, lists) for (item,) in self._rows(each.limit(count)) if item
        ]

    def items_after(self, position: int) -> list[tuple[str, int, str | None]]:
        c = schema.items.c
        return sorted(self._rows(select(c.id, c.retired, c.features).where(c.position > position)))

    def _rows(self, query: Any, **values: object) -> list[Any]:
        return self.database.read(lambda each: list(map(tuple, each.execute(query, values).all())))

    def _add_activity(
        self, connection: Connection, table: sa.Table, columns: tuple[str, ...], rows: list[Any]
    ) -> None:
        """The first position goes to the decisions that these rows' users have had since."""
        if rows:
            first = take_positions(connection, len(rows) + 1, "activity")
            among(connection, _PLACE_DECISIONS, list({row[1] for row in rows}), at=first)
            placed = [(position, *row) for position, row in enumerate(rows, first + 1)]
            self.database.append(connection, table, ("position", *columns), placed)


def _erased(connection: Connection, kind: str, ids: Sequence[str]) -> set[str]:
    named = {_digest(kind, id): id for id in ids}
    return {named[digest] for (digest,) in among(connection, _ERASED, list(named))}


def _digest(kind: str, id: str) -> str:
    return hashlib.sha256(f"{kind}:{id}".encode()).hexdigest()[:32]
