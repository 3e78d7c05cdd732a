from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from longgame.cli.log_options import LogArgument, LogOptions, with_log_options
from longgame.cli.output import print_json, print_table

if TYPE_CHECKING:
    from longgame.data.summary import LogSummary


@with_log_options
def command(
    log: LogArgument,
    options: LogOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Show how a log is read, and whether it is long enough to learn from."""
    from longgame.data.event_log import SHARD_EVENTS
    from longgame.data.reading.options import ReadOptions
    from longgame.data.shards import in_shards

    with in_shards(log, ReadOptions.of(options.arguments()), SHARD_EVENTS) as read:
        summary = read.summary
    if as_json:
        print_json(summary.to_dict())
        return
    print_table(["", ""], _columns(summary), title="Columns")
    print()
    print_table(["", ""], _figures(summary), title="Contents")
    print()
    for note in summary.notes:
        print(f"Note: {note}")
    print(f"The log is {'long enough' if summary.long_enough else 'too short'} to learn from.")
    for reason in summary.reasons:
        print(f"- {reason}")


def _columns(summary: "LogSummary") -> Iterator[tuple[str, str]]:
    roles = "user item date time feedback session propensity request position score"
    for role in roles.split():
        if name := getattr(summary.columns, role):
            yield role, name
    for name in summary.columns.context:
        yield "context", name
    for name in summary.columns.metrics:
        yield "metric", name


def _figures(summary: "LogSummary") -> Iterator[tuple[str, str]]:
    yield "rows", f"{summary.rows:,}"
    for reason, count in summary.dropped.items():
        yield "dropped", f"{count:,} with {reason}"
    yield "events", f"{summary.events:,}"
    if summary.requests:
        yield "requests", f"{summary.requests:,}"
        yield "passed over", f"{summary.passed_over:,} items were shown and not taken"
    yield "users", f"{summary.users:,}, of whom {summary.returning_users:,} return"
    yield "items", f"{summary.items:,}"
    gap = summary.session_gap_minutes
    rule = "as the log names them" if gap is None else f"split at gaps of more than {gap:g} minutes"
    yield "sessions", f"{summary.sessions:,}, {rule}"
    gaps = summary.gaps
    if gaps.count:
        spread = f"80% from {gaps.p10_hours:,.1f} to {gaps.p90_hours:,.1f} h"
        yield "gap between sessions", f"median {gaps.median_hours:,.1f} h; {spread}"
    period = f"{summary.first_time[:10]} to {summary.last_time[:10]}"
    yield "span", f"{summary.span_days:,.1f} days, {period}"
    yield "repeats", f"{summary.repeat_share:.0%} of events are on an item that the user had before"
    yield "ties", f"{summary.tie_share:.0%} of events have the time of the user's previous one"
