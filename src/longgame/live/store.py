"""Writing to the store, whole or not at all and each id once, and reading users back."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from longgame.live.messages import ConflictError, Event, FieldError, ItemChanges, Reward
from longgame.live.schema import DecisionRow, Marks, open_database


class Records(NamedTuple):
    """What some users did, as rows in order of position."""

    events: list[Any]  # position, user, item, time, feedback, decision, received
    rewards: list[Any]  # position, user, decision, value
    decisions: list[Any]  # position, id, user, first item


def wall_clock() -> int:
    return time.time_ns() // 1000


class Store:
    def __init__(self, url: str) -> None:
        self._database = open_database(url, create=True)
        self.label = self._database.label

    def close(self) -> None:
        self._database.close()

    def marks(self) -> Marks:
        query = "SELECT position, activity, items, erasures FROM longgame_store"
        return Marks(*self._database.rows(query)[0])

    @contextmanager
    def adding_decisions(
        self, ids: Sequence[str], rows: Sequence[DecisionRow]
    ) -> Iterator[dict[str, DecisionRow]]:
        """Yields the row that stands for each id, then stores those that are new."""
        with self._database.transaction(writing=True):
            query = (
                f"SELECT {', '.join(DecisionRow._fields)} FROM longgame_decisions WHERE id IN (…)"
            )
            standing = {row[0]: DecisionRow(*row) for row in self._database.rows_among(query, ids)}
            fresh = [row for row in rows if standing.setdefault(row.id, row) is row]
            yield standing
            self._append("longgame_decisions", fresh)

    def add_events(self, events: Sequence[Event]) -> int:
        """Gives how many were new."""
        with self._database.transaction(writing=True):
            ids = [event.id for event in events]
            query = "SELECT id, user_id, item, time, feedback, decision FROM longgame_events"
            rows = self._database.rows_among(f"{query} WHERE id IN (…)", ids)
            standing, erased = {row[0]: row for row in rows}, self._erased("event", ids)
            owners = self._owners([event.decision for event in events if event.decision])
            fresh, now = [], wall_clock()
            for index, event in enumerate(events):
                if event.id in erased:
                    continue
                row = event.id, event.user, event.item, event.time, event.feedback, event.decision
                if standing.setdefault(event.id, row) != row:
                    raise ConflictError(f"{index}.id", f"{event.id!r} is another event's id.")
                if event.decision and owners.get(event.decision) != event.user:
                    problem = f"The user has had no decision with the id {event.decision!r}."
                    raise FieldError(f"{index}.decision", problem)
                if standing[event.id] is row:
                    fresh.append((*row, now))
            self._append("longgame_events", fresh, "activity")
        return len(fresh)

    def add_reward(self, reward: Reward) -> bool:
        """Gives whether it was new."""
        with self._database.transaction(writing=True):
            query = "SELECT decision, value FROM longgame_rewards WHERE id = ?"
            if standing := self._database.rows(query, reward.id):
                if standing != [(reward.decision, reward.value)]:
                    raise ConflictError("id", f"{reward.id!r} is another reward's id.")
                return False
            if not (user := self._owners([reward.decision]).get(reward.decision)):
                raise FieldError("decision", f"No decision has the id {reward.decision!r}.")
            row = reward.id, user, reward.decision, reward.value
            self._append("longgame_rewards", [row], "activity")
        return True

    def change_items(self, changes: ItemChanges) -> None:
        with self._database.transaction(writing=True):
            position = self._advance(1, "items")
            self._database.each(
                "INSERT INTO longgame_items VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
                "position = excluded.position, retired = excluded.retired, "
                "features = COALESCE(excluded.features, longgame_items.features)",
                [
                    (entry.item, position, retired, _json_or_null(entry.features))
                    for retired, entries in enumerate([changes.add, changes.retire])
                    for entry in entries
                ],
            )

    def erase(self, user: str) -> None:
        """Digests stay, so that neither a model's history nor a resent event brings them back."""
        with self._database.transaction(writing=True):
            events = self._database.rows("SELECT id FROM longgame_events WHERE user_id = ?", user)
            digests = [_digest("user", user), *(_digest("event", id) for (id,) in events)]
            self._database.each(
                "INSERT INTO longgame_erased VALUES (?) ON CONFLICT DO NOTHING", zip(digests)
            )
            for table in ("longgame_events", "longgame_rewards", "longgame_decisions"):
                self._database.rows(f"DELETE FROM {table} WHERE user_id = ?", user)
            self._advance(1, "erasures")
        if self._database.is_sqlite:  # its journal still holds the old pages
            self._database.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def erased_users(self, users: Sequence[str]) -> set[str]:
        return self._erased("user", users)

    def records(self, users: Sequence[str], until: int, *, decisions: bool) -> Records:
        def read(table: str, columns: str) -> list[Any]:
            # The `+ 0` keeps the planner on the users' index.
            query = f"SELECT position, {columns} FROM {table} WHERE position + 0 <= ?"
            return sorted(self._database.rows_among(f"{query} AND user_id IN (…)", users, until))

        return Records(
            read("longgame_events", "user_id, item, time, feedback, decision, received"),
            read("longgame_rewards", "user_id, decision, value"),
            read("longgame_decisions", "id, user_id, first_item") if decisions else [],
        )

    def active_users(self, at_once: int) -> Iterator[list[str]]:
        """Everyone with an event or a reward, a few at a time."""
        some = "SELECT user_id FROM (SELECT DISTINCT user_id FROM {0} WHERE user_id > ? "
        some += "ORDER BY user_id LIMIT ?) AS {0}"
        both = " UNION ".join(map(some.format, ("longgame_events", "longgame_rewards")))
        query, users = f"{both} ORDER BY user_id LIMIT ?", [""]
        while rows := self._database.rows(query, *(users[-1], at_once) * 2, at_once):
            users = [user for (user,) in rows]
            yield users

    def activity_after(self, position: int, until: int, most: int) -> list[tuple[int, str]]:
        """The positions and users of the next events and rewards."""
        query = (
            "SELECT position, user_id FROM {} WHERE position > ? AND position <= ? "
            "ORDER BY position LIMIT ?"
        )
        events, rewards = (
            self._database.rows(query.format(table), position, until, most)
            for table in ("longgame_events", "longgame_rewards")
        )
        return sorted(events + rewards)[:most]

    def events_between(self, start: int, stop: int, most: int | None) -> list[tuple[int, str]]:
        """Times and users, nearest `start` first. `stop` may lie either side of it."""
        query = (
            "SELECT time, user_id FROM longgame_events WHERE time BETWEEN ? AND ? "
            f"ORDER BY time {'ASC' if start <= stop else 'DESC'} LIMIT ?"
        )
        return self._database.rows(query, min(start, stop), max(start, stop), most or 2**31 - 1)

    def latest_times(self, until: int, count: int) -> list[int]:
        """Of the last events to arrive, in order of arrival."""
        query = (
            "SELECT time FROM longgame_events WHERE position <= ? ORDER BY position DESC LIMIT ?"
        )
        return [time for (time,) in reversed(self._database.rows(query, until, count))]

    def items_after(self, position: int) -> list[tuple[str, int, str | None]]:
        query = "SELECT id, retired, features FROM longgame_items WHERE position > ?"
        return sorted(self._database.rows(query, position))

    def _owners(self, decisions: Sequence[str]) -> dict[str, str]:
        query = "SELECT id, user_id FROM longgame_decisions WHERE id IN (…)"
        return dict(self._database.rows_among(query, decisions))

    def _erased(self, kind: str, ids: Sequence[str]) -> set[str]:
        named = {_digest(kind, id): id for id in ids}
        query = "SELECT digest FROM longgame_erased WHERE digest IN (…)"
        return {named[digest] for (digest,) in self._database.rows_among(query, list(named))}

    def _append(self, table: str, rows: Sequence[Sequence[object]], mark: str = "") -> None:
        if rows:
            first = self._advance(len(rows), mark) - len(rows) + 1
            self._database.each(
                f"INSERT INTO {table} VALUES (?{', ?' * len(rows[0])})",
                [(position, *row) for position, row in enumerate(rows, first)],
            )

    def _advance(self, count: int, mark: str) -> int:
        """Take `count` positions, and give the last."""
        also = f", {mark} = position + {count}" if mark else ""
        update = f"UPDATE longgame_store SET position = position + ?{also} RETURNING position"
        return self._database.rows(update, count)[0][0]


def _digest(kind: str, id: str) -> str:
    return hashlib.sha256(f"{kind}:{id}".encode()).hexdigest()[:32]


def _json_or_null(value: object) -> str | None:
    return None if value is None else json.dumps(value)
