from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longgame.cli.commands.dump import StoreArgument
from longgame.cli.output import print_json, print_table
from longgame.cli.settings_options import AsJson

if TYPE_CHECKING:
    from longgame.live.experiment.result import Experiment

MainMetric = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The metric that decides, such as day_7_retention."),
]
Guardrails = Annotated[
    list[str] | None,
    typer.Option(
        "--guardrail",
        "--guardrails",
        metavar="NAME",
        help="A metric that must not get worse. May be repeated. [default: all the others]",
    ),
]
LowerIsBetter = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A metric of which less is wanted. May be repeated."),
]
Cuped = Annotated[bool, typer.Option(help="Narrow the intervals by what users' pasts predict.")]


def command(
    store: StoreArgument,
    session_gap: Annotated[
        float, typer.Option(metavar="MINUTES", help="A longer pause ends a session.")
    ] = 30,
    as_json: AsJson = False,
    metric: MainMetric = None,
    guardrails: Guardrails = None,
    lower_is_better: LowerIsBetter = None,
    retention: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Add day-N retention. May be repeated.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Count only what users did from then on.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Read the experiment as it stood then.")
    ] = None,
    fixed_horizon: Annotated[
        bool, typer.Option("--fixed-horizon", help="Judge by one look, planned beforehand.")
    ] = False,
    past: Annotated[
        str | None, typer.Option(metavar="LOG", help="Users' earlier events, for CUPED.")
    ] = None,
    cuped: Cuped = True,
    number: Annotated[
        int | None, typer.Option(metavar="N", help="An earlier experiment, counting from 1.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page of the intervals over time.")
    ] = None,
    by_user: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a table with a row for each user.")
    ] = None,
) -> None:
    """Compare Longgame's users with the holdout. Look as often as you like."""
    from longgame.io.write import check_table_path, write_table
    from longgame.live import experiment

    if by_user:
        check_table_path(by_user)
    result = experiment(
        store,
        session_gap_minutes=session_gap,
        metric=metric,
        guardrails=guardrails or (),
        lower_is_better=lower_is_better or (),
        retention=retention or (),
        since=since,
        until=until,
        fixed_horizon=fixed_horizon,
        past=past,
        cuped=cuped,
        number=number,
    )
    if html:
        result.save_html(html)
    if by_user:
        write_table(result.by_user(), by_user)
    if as_json:
        print_json(result.to_dict())
        return
    _print(result)
    for path in filter(None, (html, by_user)):
        print(f"Wrote {path}")


def _print(result: "Experiment") -> None:
    from longgame.report import experiment_wording as wording

    summary = result.to_dict()
    print(wording.headline(summary), end="\n\n")
    print_table(wording.HEADER, wording.rows(summary))
    print()
    for sentence in wording.explanations(summary):
        print(sentence)
    for warning in result.warnings:
        print(f"Warning: {warning}")
    if len({each["model"] for each in result.models}) > 1:
        print()
        counts = "users", "lists", "events"
        rows = [[e["model"], e["arm"], *(f"{e[name]:,}" for name in counts)] for e in result.models]
        print_table(["model", "arm", *counts], rows)
    if canary := result.canary:
        print(
            f"\nThe canary {canary['model']} has {canary['users']['canary']:,} users. Against "
            f"{canary['against']}, its verdict is: {canary['verdict']}."
        )
