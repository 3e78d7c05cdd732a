import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from longgame.cli.output import print_json, print_table
from longgame.cli.progress import say
from longgame.cli.settings_options import AsJson, RayAddress, assigned
from longgame.core.errors import InputError


def _ids(description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="ID,ID…", help=f"{description} May be repeated.")


def _pairs(metavar: str, description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=f"{description} May be repeated.")


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that fit wrote.")],
    user: Annotated[str | None, typer.Option(help="A user's id, known or not.")] = None,
    k: Annotated[int, typer.Option("-k", help="How many items.")] = 10,
    items: Annotated[str | None, typer.Option(metavar="FILE", help="Items' titles.")] = None,
    item_id_column: Annotated[str | None, typer.Option(help="That table's id.")] = None,
    new_events: Annotated[
        str | None, typer.Option(metavar="FILE", help="Events since the log ended.")
    ] = None,
    candidates: Annotated[
        list[str] | None,
        _ids("Rank only these: ID or ID=SCORE, or a file of item, score and, with --all, user."),
    ] = None,
    exclude: Annotated[
        list[str] | None, _ids("Never show these items; with --all, or a file of user and item.")
    ] = None,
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
    user_features: Annotated[
        list[str] | None, _pairs("NAME=VALUE", "A feature of the user.")
    ] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="The request's time.")] = None,
    strength: Annotated[
        float | None, typer.Option(help="The weight of value; 0 is the order of relevance.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Sample the list, with probabilities.")] = None,
    temperature: Annotated[float | None, typer.Option(help="For a sampled list.")] = None,
    max_shift: Annotated[int | None, typer.Option(help="Places that an item may move.")] = None,
    max_per: Annotated[list[str] | None, _pairs("COLUMN=N", "At most N items alike.")] = None,
    where: Annotated[
        list[str] | None, _pairs("COLUMN=A,B…", "Only items with such a value.")
    ] = None,
    pin: Annotated[list[str] | None, _pairs("ID=POSITION", "Put an item in a place.")] = None,
    exclude_seen: Annotated[bool, typer.Option("--exclude-seen", help="Only new items.")] = False,
) -> None:
    """List the best items for one user, or write every user's to a file."""
    if everyone == (user is not None) or everyone != (out is not None):
        raise InputError("Give either --user ID, or --all with --out FILE.")
    if everyone and (new_events or context or user_features or at):
        raise InputError(
            "--new-events, --context, --user-features and --at go with --user, not --all."
        )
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

    def listed(flags: list[str] | None) -> Any:
        """A file's table; or ids split at commas, unless the whole is an item's id."""
        known = fitted.scorer.catalogue.positions
        if flags and len(flags) == 1 and flags[0] not in known and os.path.isfile(flags[0]):  # noqa: PTH113 (a long list is no path)
            return read_table(flags[0], encoding=encoding)
        parts = ([flag] if flag in known else flag.split(",") for flag in flags or ())
        entries = [entry.strip() for part in parts for entry in part if entry]
        return (
            None
            if flags is None
            else [each if each in known else _scored(each) for each in entries]
        )

    asked: dict[str, Any] = {
        "candidates": listed(candidates),
        "exclude": listed(exclude),
        "strength": strength,
        "seed": seed,
        "temperature": temperature,
        "max_shift": max_shift,
        "max_per": assigned("--max-per", max_per, int),
        "where": _wanted(where),
        "pin": assigned("--pin", pin, int),
        "exclude_seen": exclude_seen,
    }
    if user is None:
        assert out is not None
        if isinstance(asked["candidates"], list):
            raise InputError("With --all, --candidates is a file of user, item and perhaps score.")
        check_table_path(out)
        lists = model.recommend_all(k, ray=ray, **asked)
        write_table(lists, out)
        say(f"Wrote lists for {lists['user'].n_unique():,} users to {out}.")
        return
    if not model.knows(user):
        say(f"User {user!r} is not in the log, and is treated as new.")
    ranked = model.recommend(
        user,
        k,
        new_events=None if new_events is None else read_table(new_events, encoding=encoding),
        context=_features(context),
        user_features=_features(user_features),
        at=at,
        **asked,
    )
    fields = ["item", "score", *["title"] * bool(fitted.titles)]
    fields += ["value", "uncertainty"] * (fitted.scorer.value is not None)
    fields += ["probability"] * (seed is not None)
    if as_json:
        print_json([{name: getattr(entry, name) for name in fields} for entry in ranked])
        return
    rows = [
        (place, *(_cell(getattr(each, name)) for name in fields))
        for place, each in enumerate(ranked, 1)
    ]
    print_table(["#", *fields], rows)


def _scored(entry: str) -> str | tuple[str, float]:
    item, _, score = entry.rpartition("=")
    with suppress(ValueError):
        return (item, float(score)) if item else entry
    return entry


def _wanted(flags: list[str] | None) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = defaultdict(list)
    for column, is_pair, values in (flag.partition("=") for flag in flags or ()):
        if not is_pair:
            raise InputError(f"--where takes COLUMN=VALUE, not {column!r}.")
        wanted[column] += [values, *values.split(",")]  # a value may hold a comma
    return wanted


def _features(flags: list[str] | None) -> dict[str, str] | None:
    return None if flags is None else dict(pair.partition("=")[::2] for pair in flags)


def _cell(value: str | float | None) -> str:
    return f"{value:.3f}" if isinstance(value, float) else value or ""
