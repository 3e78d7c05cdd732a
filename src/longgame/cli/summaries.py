"""What the commands that fit and judge a model print. The page and --json have the rest."""

import shutil
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from longgame.cli.output import print_table
from longgame.cli.progress import say
from longgame.report import tables, wording
from longgame.report.wording import Report

if TYPE_CHECKING:
    from longgame.data.event_log import EventLog
    from longgame.data.shards import ShardedLog

_NAMED = 3  # categories or items, each way


def say_what_was_read(log: "EventLog | ShardedLog") -> None:
    taken = [f"{role} = {name!r}" for role, name in wording.columns_read(asdict(log.columns))]
    users = f" of {len(log.user_ids):,} users" if log.columns.user else ""
    say(f"Read {len(log):,} events{users} on {len(log.item_ids):,} items.")
    say(f"Columns: {', '.join(taken)}.")
    for reason, count in log.dropped.items():
        say(f"Dropped {count:,} rows with {reason}.")
    for note in log.notes:
        say(f"Note: {note}")


def print_verdict(findings: Report) -> None:
    _print_opening(findings)
    if wording.is_on_step(findings):
        _print_trade_off(findings)
    elif findings["estimates"]:
        print()
        print_table(("", "logged", "served", "95% interval"), tables.guardrail_rows(findings))
    print("\nAdd --json for every estimate, and notes on how they were made.")


def print_fit(report: Report, out: Path) -> None:
    _print_opening(report)
    _print_wrapped(wording.lists_sentence(report))
    log = report["log"]
    if not (log["long_enough"] or wording.is_one_step(report)):
        _print_wrapped(f"The log is short to learn from. {' '.join(log['reasons'])}")
    if wording.is_on_step(report) and report["step"]["strength"]:
        _print_trade_off(report)
    if report.get("effects") and not wording.bias_sentence(report):
        _print_effects(report["effects"], wording.effects_unit(report))
    print(f"\nSaved to {out}. Open {out / 'report.html'} for the rest.")


def _print_opening(findings: Report) -> None:
    opening = wording.opening(findings)
    print(f"Verdict: {findings['verdict']}")  # scripts look for this line, and for it first
    for text in (opening.caveat, opening.advice, opening.summary, opening.remedy):
        if text:
            _print_wrapped(text)
    if findings["verdict"] != "cannot tell":
        robustness = wording.robustness_sentence(findings) or ""
        _print_wrapped(f"This is evidence, not proof: a holdout settles it. {robustness}")


def _print_trade_off(findings: Report) -> None:
    if rows := tables.trade_off_rows(findings):
        print()
        cells = [(row.name, row.cells[0], row.text, row.span) for row in rows]
        print_table(("", "now", "with the step", "95% interval"), cells)


def _print_effects(effects: Report, unit: str) -> None:
    """The strongest of the first set of categories that has clear ones, or else of the items."""
    print()
    every = *tables.category_effects(effects), tables.item_effects(effects)
    if found := next((each for each in every if each.shown), None):
        up, down = ([row for row in found.shown if row.side == way] for way in ("up", "down"))
        cells = [(row.name, row.text, row.span) for row in up[:_NAMED] + down[-_NAMED:]]
        print_table((found.name, unit, "95% interval"), cells)
    else:
        print("No item or category has a clear effect: every interval includes zero.")
    if found and wording.halves_disagree(effects):
        _print_wrapped(wording.agreement_sentence(effects))


def _print_wrapped(text: str) -> None:
    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else 10_000
    print(textwrap.fill(text, width))
