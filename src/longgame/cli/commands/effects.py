from pathlib import Path
from typing import Annotated

import typer

from longgame.cli.output import print_json, print_table
from longgame.cli.progress import say
from longgame.cli.settings_options import AsJson

_SHOWN = 15  # from each end of a long table


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that fit wrote.")],
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A column of the item table.")
    ] = None,
    outcome: Annotated[
        str | None,
        typer.Option(help="visits, events, feedback or a metric. [default: the reward's]"),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every row here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what brings users back and what drives them away, by item or by category."""
    from longgame.io.write import write_table
    from longgame.model.effects import effects, main_outcome, unit_of, value_model
    from longgame.model.saving import read_model
    from longgame.model.verdict.step import ASSOCIATIONS

    fitted = read_model(run)
    table = effects(fitted, by, outcome)
    if fitted.report["step"]["log_kind"] == "choices":
        say(ASSOCIATIONS)
    if out is not None:
        write_table(table, out)
        say(f"Wrote {table.height:,} rows to {out}.")
    if as_json:
        print_json(table.to_dicts())
        return
    titles = {} if by else fitted.titles
    rows = [
        (name, f"{effect:+.1f}", f"{low:+.1f} to {high:+.1f}", f"{events:,}", titles.get(name, ""))
        for name, effect, low, high, events in table.iter_rows()
    ]
    if len(rows) > 2 * _SHOWN + 1:
        rows[_SHOWN:-_SHOWN] = [("…", "", "", "", "")]
    header = (by or "item", "effect", "95% interval", "events", "title")[: 4 + bool(titles)]
    unit = unit_of(outcome or main_outcome(value_model(fitted)))
    print(f"Extra {unit}")
    print_table(header, [row[: len(header)] for row in rows])
