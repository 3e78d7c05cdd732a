from typing import Annotated

import typer

StoreOption = Annotated[
    str,
    typer.Option(metavar="URL", envvar="LONGGAME_STORE", help="sqlite:///PATH or postgresql://…"),
]


def command(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A folder that `fit` wrote.")],
    store: StoreOption,
    canary: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Serve it to this share of users only.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it knows few of the items in the traffic.")
    ] = False,
    shared: Annotated[
        bool,
        typer.Option("--shared", help="Replicas read RUN itself, and not a copy in the store."),
    ] = False,
) -> None:
    """Have every replica of a store serve a model, now and after restarts."""
    from longgame.live import promote

    version = promote(run, store, canary=canary, force=force, shared=shared)
    whom = "everyone" if canary in (None, 1) else f"{100 * (canary or 0):g}% of the users"
    print(f"The store now serves the model {version} to {whom}")
