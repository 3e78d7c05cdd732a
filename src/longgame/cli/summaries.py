"""What the commands that fit and judge a model print."""

import shutil
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longgame.cli.output import print_table
from longgame.cli.progress import say

if TYPE_CHECKING:
    from longgame.data.event_log import EventLog


def say_what_was_read(log: "EventLog") -> None:
    roles = "user", "item", "time", "feedback", "session", "propensity"
    taken = [f"{role} = {name!r}" for role in roles if (name := getattr(log.columns, role))]
    say(f"Read {len(log):,} events of {len(log.user_ids):,} users on {len(log.item_ids):,} items.")
    say(f"Columns: {', '.join(taken)}.")
    for reason, count in log.dropped.items():
        say(f"Dropped {count:,} rows with {reason}.")
    for note in log.notes:
        say(f"Note: {note}")


def print_verdict(findings: Mapping[str, Any]) -> None:
    from longgame.report.wording import estimate_rows, guardrail_rows

    print(f"Verdict: {findings['verdict']}")
    _print_wrapped(f"{findings['summary']} {findings['remedy'] or ''}")
    if findings["estimates"]:
        print()
        header = "estimator", "logged", "policy", "change", "95% interval"
        print_table(header, estimate_rows(findings))
    print()
    print_table(("guardrail", "logged", "policy", "95% interval"), guardrail_rows(findings))
    print()
    for note in (*findings["notes"], findings["limit"]):
        _print_wrapped(f"- {note}", "  ")


def print_fit(report: Mapping[str, Any], out: Path) -> None:
    from longgame.report.wording import departure_sentence

    print_verdict(report)
    if not report["log"]["long_enough"]:
        _print_wrapped(
            f"- The log is short to learn from. {' '.join(report['log']['reasons'])}", "  "
        )
    print()
    _print_wrapped(departure_sentence(report))
    print(f"Saved to {out}. Open {out / 'report.html'} for the rest.")


def _print_wrapped(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else 10_000
    print(textwrap.fill(text, width, subsequent_indent=indent))
