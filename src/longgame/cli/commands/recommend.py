from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from longgame.cli.output import print_json, print_table
from longgame.cli.progress import say
from longgame.cli.settings_options import AsJson, RayAddress
from longgame.core.errors import InputError


def _ids(description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="ID,ID…", help=f"{description} May be repeated.")


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that fit wrote.")],
    user: Annotated[str | None, typer.Option(help="A user's id, known or not.")] = None,
    k: Annotated[int, typer.Option("-k", help="How many items.")] = 10,
    items: Annotated[str | None, typer.Option(metavar="FILE", help="Items' titles.")] = None,
    item_id_column: Annotated[str | None, typer.Option(help="That table's id.")] = None,
    new_events: Annotated[
        str | None, typer.Option(metavar="FILE", help="Events since the log ended.")
    ] = None,
    candidates: Annotated[list[str] | None, _ids("Rank only these items.")] = None,
    exclude: Annotated[list[str] | None, _ids("Never show these items.")] = None,
    context: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A feature of the request.")
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every known user, to --out.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="CSV, Parquet or JSON Lines, for --all.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="That of the text files.")] = "utf-8",
    ray: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """List the best items for one user, or write every user's to a file."""
    if everyone == (user is not None) or everyone != (out is not None):
        raise InputError("Give either --user ID, or --all with --out FILE.")
    if everyone and (new_events or candidates or context):
        raise InputError("--new-events, --candidates and --context go with --user, not --all.")
    if ray and not everyone:
        raise InputError("--ray goes with --all.")

    from longgame.data.side_tables import read_side_table
    from longgame.io.tables import read_table
    from longgame.io.write import check_table_path, write_table
    from longgame.model.fitting.findings import titles_of
    from longgame.model.model import Model
    from longgame.model.saving import read_model

    fitted = read_model(run)
    if items is not None:
        table = read_side_table(
            items,
            "item",
            id_column=item_id_column,
            log_column=fitted.columns.item,
            encoding=encoding,
        )
        if "title" not in table:
            raise InputError(f"{items} has no titles. Name their column 'title' or 'name'.")
        fitted = replace(fitted, titles=titles_of(table))
    model = Model(fitted)

    def listed(flags: list[str] | None) -> list[str] | None:
        """Split at commas, unless the whole is an item's id."""
        known = fitted.scorer.catalogue.positions
        parts = ([flag] if flag in known else flag.split(",") for flag in flags or ())
        return None if flags is None else [item.strip() for part in parts for item in part if item]

    if user is None:
        assert out is not None
        check_table_path(out)
        lists = model.recommend_all(k, exclude=listed(exclude), ray=ray)
        write_table(lists, out)
        say(f"Wrote lists for {lists['user'].n_unique():,} users to {out}.")
        return
    if not model.knows(user):
        say(f"User {user!r} is not in the log, and is treated as new.")
    ranked = model.recommend(
        user,
        k,
        new_events=None if new_events is None else read_table(new_events, encoding=encoding),
        candidates=listed(candidates),
        exclude=listed(exclude),
        context=None if context is None else dict(pair.partition("=")[::2] for pair in context),
    )
    titled = bool(fitted.titles)
    if as_json:
        fields = ("item", "score", "title")[: 2 + titled]
        print_json([{name: getattr(entry, name) for name in fields} for entry in ranked])
        return
    rows = [
        (place, entry.item, f"{entry.score:.3f}", entry.title or "")[: 3 + titled]
        for place, entry in enumerate(ranked, 1)
    ]
    print_table(["#", "item", "score", "title"][: 3 + titled], rows)
