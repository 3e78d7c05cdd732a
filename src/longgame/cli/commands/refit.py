from pathlib import Path
from typing import Annotated

import typer

from longgame.cli.commands.dump import StoreArgument
from longgame.cli.output import print_json
from longgame.cli.settings_options import AsJson, Assignments, Seed, Steps, gather


def _table(description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="FILE", help=f"{description} [default: what the model keeps]")


def command(
    store: StoreArgument,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the model and report.")],
    promote: Annotated[
        bool, typer.Option("--promote", help="Decide on the last canary, and start the next.")
    ] = False,
    canary: Annotated[
        float, typer.Option(metavar="SHARE", help="The users that it starts with; 1 is everyone.")
    ] = 0.1,
    whole: Annotated[
        bool, typer.Option("--whole", help="Fit from the start, however little is new.")
    ] = False,
    model: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="The model to continue. [default: the store's]"),
    ] = None,
    log: Annotated[str | None, _table("The original log.")] = None,
    items: Annotated[str | None, _table("Items' ids, titles and features.")] = None,
    users: Annotated[str | None, _table("Users' ids and features.")] = None,
    steps: Steps = None,
    seed: Seed = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Make the next model, from the present one and the store's traffic."""
    from longgame.cli.summaries import print_fit
    from longgame.live import refit

    changes = gather(None, assignments, steps=steps, seed=seed)
    changes |= {"model": model, "log": log, "items": items, "users": users}
    done = refit(store, out=out, promote=promote, canary=canary, whole=whole, **changes)
    if as_json:
        names = "version", "parent", "whole", "canary", "promoted"
        facts = {name: getattr(done, name) for name in names}
        checks = [check._asdict() for check in done.checks]
        print_json(facts | {"checks": checks, "verdict": done.model.report["verdict"]})
        return
    if done.whole:
        print_fit(done.model.report, out)
    else:
        print(f"The traffic was added to the model {done.parent}. Saved to {out}.")
        print(f"Its verdict is still that of its last whole fit: {done.model.report['verdict']}.")
    print()
    for check in done.checks:
        print(f"{'Passed' if check.passed else 'FAILED'}: {check.detail}")
    if done.canary:
        print(done.canary)
    if done.promoted:
        print(f"The model {done.version} now serves {100 * done.promoted:g}% of the users.")
    elif promote:
        is_sound = all(check.passed for check in done.checks)
        why = "another canary is still running" if is_sound else "it failed a check"
        print(f"The model {done.version} was not promoted: {why}.")
