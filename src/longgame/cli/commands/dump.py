from pathlib import Path
from typing import Annotated

import typer

from longgame.core.errors import InputError

StoreArgument = Annotated[
    str, typer.Argument(metavar="STORE_URL", help="sqlite:///PATH or postgresql://…")
]


def command(
    store: StoreArgument,
    out: Annotated[Path, typer.Option(metavar="LOG", help="A Parquet, CSV, TSV or JSONL file.")],
    decisions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write every item shown, ignored ones too."),
    ] = None,
) -> None:
    """Write a store's events as a log that `fit` and `evaluate` read."""
    from longgame.io.write import check_table_path, write_table
    from longgame.live import dump

    check_table_path(out)
    if decisions and check_table_path(decisions).resolve() == out.resolve():
        raise InputError("--out and --decisions name the same file. Give each its own.")
    contents = dump(store)
    write_table(contents.events, out)
    print(f"Wrote {contents.events.height:,} events to {out}")
    if decisions:
        write_table(contents.decisions, decisions)
        print(f"Wrote {contents.decisions.height:,} listed items to {decisions}")
