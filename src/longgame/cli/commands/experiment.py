from typing import Annotated

import typer

from longgame.cli.commands.dump import StoreArgument
from longgame.cli.output import print_json, print_table

_SENTENCES = {
    "better": "Longgame is doing better than the holdout.",
    "worse": "Longgame is doing worse than the holdout.",
    "mixed": "Longgame is doing better on one figure and worse on another.",
    "cannot tell": "We cannot tell yet whether Longgame differs from the holdout.",
}


def command(
    store: StoreArgument,
    session_gap: Annotated[
        float, typer.Option(metavar="MINUTES", help="A longer pause ends a session.")
    ] = 30,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Compare Longgame's users with the holdout. Look as often as you like."""
    from longgame.live import experiment

    result = experiment(store, session_gap_minutes=session_gap)
    if as_json:
        print_json(result.to_dict())
        return
    rows = [
        (
            each.metric.replace("_", " "),
            _figure(each.longgame),
            _figure(each.holdout),
            _figure(each.difference, "+"),
            "" if each.low is None else f"{_figure(each.low, '+')} to {_figure(each.high, '+')}",
            each.verdict,
        )
        for each in result.metrics
    ]
    users = ("users", *(f"{count:,}" for count in result.users.values()), "", "", "")
    print(_SENTENCES[result.verdict], end="\n\n")
    print_table(["", "Longgame", "holdout", "difference", "95% interval", ""], [users, *rows])
    for warning in result.warnings:
        print(f"Warning: {warning}")


def _figure(value: float | None, sign: str = "") -> str:
    return "" if value is None else f"{value:{sign},.2f}"
