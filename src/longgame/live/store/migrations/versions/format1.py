"""Format 1: decisions, events, rewards, items and erasures, all on one counter."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

revision, down_revision = "format1", None


def required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    marks = "position", "activity", "items", "erasures"
    state = op.create_table(
        "longgame_store", *required(Integer, "version"), *required(BigInteger, *marks)
    )
    op.bulk_insert(state, [{"version": 1} | dict.fromkeys(marks, 0)])
    _of_users(
        "longgame_decisions",
        *required(BigInteger, "time"),
        *required(Text, "request", "model", "arm", "shown"),
        *required(Double, "holdout"),
        *(Column(name, Text) for name in ("draw", "first_item", "shadow", "context")),
    )
    _of_users(
        "longgame_events",
        *required(Text, "item"),
        *required(BigInteger, "time", "received"),
        Column("feedback", Double),
        Column("decision", Text),
    )
    op.create_index("longgame_events_by_time", "longgame_events", ["time"])
    _of_users("longgame_rewards", *required(Text, "decision"), *required(Double, "value"))
    op.create_table(
        "longgame_items",
        Column("id", Text, primary_key=True),
        *required(BigInteger, "position"),
        *required(Integer, "retired"),
        Column("features", Text),
    )
    op.create_index("longgame_items_by_position", "longgame_items", ["position"])
    op.create_table("longgame_erased", Column("digest", Text, primary_key=True))


def _of_users(table: str, *columns: Column[Any]) -> None:
    key = sa.BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        table,
        Column("position", key, primary_key=True, autoincrement=False),
        Column("id", Text, nullable=False, unique=True),
        *required(Text, "user_id"),
        *columns,
    )
    op.create_index(f"{table}_by_user", table, ["user_id"])
