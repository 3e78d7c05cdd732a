from pathlib import Path
from typing import Annotated

import typer

from longgame.cli.commands.experiment import Guardrails, LowerIsBetter, MainMetric
from longgame.core.errors import MissingExtraError


def command(
    run: Annotated[
        Path | None,
        typer.Argument(metavar="[RUN]", help="A run to serve, unless the store has promoted one."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    store: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="LONGGAME_STORE",
            help="sqlite:///PATH or postgresql://…; by default RUN/store.db.",
        ),
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="LONGGAME_TOKEN", help="The bearer token to require.")
    ] = None,
    exploration: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="The share of users who explore at a time; 0 is the frozen model. [default: 0.5]",
        ),
    ] = None,
    hold_sessions: Annotated[
        int | None, typer.Option(metavar="N", help="Sessions that a draw lasts. [default: 4]")
    ] = None,
    holdout: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="The share of users to leave out, as a control. [default: the store's, or 0]",
        ),
    ] = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Serve the caller's order, and record Longgame's.")
    ] = False,
    seed: Annotated[
        int | None,
        typer.Option(help="Fixes the draws, and who is held out. [default: the store's, or 0]"),
    ] = None,
    metric: MainMetric = None,
    guardrails: Guardrails = None,
    lower_is_better: LowerIsBetter = None,
) -> None:
    """Serve a model over HTTP, record its decisions, and keep exploring."""
    try:
        from longgame.serve.server import serve
    except ModuleNotFoundError as error:
        raise MissingExtraError("longgame serve", "serve") from error

    serve(
        run and run.expanduser(),
        host,
        port,
        store,
        token,
        holdout=holdout,
        shadow=shadow,
        seed=seed,
        exploration=exploration,
        hold_sessions=hold_sessions,
        metric=metric,
        guardrails=guardrails,
        lower_is_better=lower_is_better,
    )
