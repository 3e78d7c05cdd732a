"""What the commands that fit and judge a model print."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longgame.cli.progress import say

if TYPE_CHECKING:
    from longgame.logs.event_log import EventLog


def say_what_was_read(log: "EventLog") -> None:
    roles = "user", "item", "time", "feedback", "session", "propensity"
    taken = [f"{role} = {name!r}" for role in roles if (name := getattr(log.columns, role))]
    say(f"Read {len(log):,} events of {len(log.user_ids):,} users on {len(log.item_ids):,} items.")
    say(f"Columns: {', '.join(taken)}.")
    for reason, count in log.dropped.items():
        say(f"Dropped {count:,} rows with {reason}.")
    for note in log.notes:
        say(f"Note: {note}")


def print_fit(report: Mapping[str, Any], out: Path) -> None:
    print(report["hit_rate"])
