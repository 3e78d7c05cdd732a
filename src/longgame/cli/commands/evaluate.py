from pathlib import Path
from typing import Annotated

import typer

from longgame.cli.log_options import LogArgument, LogOptions, with_log_options
from longgame.cli.output import print_json
from longgame.cli.settings_options import AsJson
from longgame.cli.summaries import print_verdict, say_what_was_read


@with_log_options
def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that fit wrote.")],
    log: LogArgument,
    options: LogOptions,
    shown: Annotated[
        int | None,
        typer.Option(help="Judge the first so many places of the list, and not the step."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a model is better than the policy that made a later log."""
    from longgame.model.evaluate import judge_log, read_like
    from longgame.model.saving import read_model

    fitted = read_model(run)
    events = read_like(fitted, log, **options.arguments())
    say_what_was_read(events)
    findings = judge_log(fitted, events, shown).to_dict()
    if as_json:
        print_json(findings)
    else:
        print_verdict(findings)
