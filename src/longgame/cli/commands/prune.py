from typing import Annotated

import typer

from longgame.cli.commands.dump import StoreArgument


def command(
    store: StoreArgument,
    keep_days: Annotated[float, typer.Option(metavar="N", help="The days of traffic to keep.")],
    keep_models: Annotated[
        int, typer.Option(metavar="N", help="Models to keep for rollbacks.")
    ] = 5,
    force: Annotated[
        bool, typer.Option("--force", help="Also delete rows that no refit has taken in.")
    ] = False,
) -> None:
    """Delete a store's old traffic and old models."""
    from longgame.live import prune

    deleted = prune(store, keep_days=keep_days, keep_models=keep_models, force=force)
    print("Deleted " + ", ".join(f"{count:,} {name}" for name, count in deleted.items()))
    if not deleted["events"]:
        print("Rows stay while an experiment or a canary counts them, and until a refit is served.")
