from typing import Annotated

import typer

from longgame.cli.commands.experiment import Cuped
from longgame.cli.log_options import LogArgument, LogOptions, with_log_options
from longgame.cli.output import print_json, print_table
from longgame.cli.settings_options import AsJson
from longgame.core.errors import InputError


@with_log_options
def command(
    log: LogArgument,
    options: LogOptions,
    lift: Annotated[
        str, typer.Option(metavar="SHARE", help="The smallest change worth finding, such as 1%.")
    ] = "1%",
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="The main metric.")
    ] = "returns_per_user",
    holdout: Annotated[str, typer.Option(metavar="SHARE", help="The share to hold out.")] = "50%",
    power: Annotated[str, typer.Option(metavar="SHARE", help="The chance of finding it.")] = "80%",
    days: Annotated[
        int | None,
        typer.Option(metavar="N", help="Its length. [default: the shortest that will do]"),
    ] = None,
    cuped: Cuped = True,
    as_json: AsJson = False,
) -> None:
    """Work out how many users and days an experiment needs."""
    from longgame.live import plan

    change, held, chance = (
        _share(lift, "--lift"),
        _share(holdout, "--holdout"),
        _share(power, "--power"),
    )
    result = plan(
        options.read(log), change, metric=metric, holdout=held, power=chance, days=days, cuped=cuped
    )
    if as_json:
        print_json(result.to_dict())
        return
    print(
        f"To find a change of {100 * change:g}% in {result.metric} with a chance of "
        f"{100 * chance:g}%, holding out {100 * held:g}% of the users:\n"
    )
    rows = [
        (reading, f"{need.users:,}", "out of reach" if need.days is None else f"{need.days:,}")
        for reading, need in (("at any time", result), ("once, at the end", result.fixed_horizon))
    ]
    print_table(["if you read it", "users", "days"], rows)
    print(
        f"\nOver the log's last {result.measured_days:,} days the figure was {result.baseline:.4g}."
    )
    if result.users_saved > 0:
        print(
            f"These numbers allow for CUPED, which saves {result.users_saved:.0%} of the users. "
            "Give `experiment` the log as --past."
        )
    for note in result.notes:
        print(f"Note: {note}")


def _share(text: str, flag: str) -> float:
    """A bare 1 could mean 1% or 100%, so it is refused."""
    try:
        if text.strip().endswith("%"):
            return float(text.strip()[:-1]) / 100
        if float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"{flag} takes a share such as 1% or 0.01, not {text!r}.")
