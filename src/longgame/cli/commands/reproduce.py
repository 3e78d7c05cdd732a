import dataclasses
import importlib
from pathlib import Path
from typing import Annotated

import typer

from longgame.cli.output import print_json, print_table
from longgame.cli.settings_options import AsJson, RayAddress
from longgame.core.errors import InputError

# Each module's `reproduce` draws OUT/NAME.png and returns its Figures.
EXPERIMENTS = {
    "bernoulli": "longgame.experiments.bernoulli",
    "bridge": "longgame.experiments.bridge",
    "bridge-correlated": "longgame.experiments.bridge_correlated",
    "chain": "longgame.experiments.chain",
    "deep-sea": "longgame.experiments.deep_sea",
    "resact": "longgame.experiments.resact",
}
_VERDICTS = {True: "met", False: "MISSED", None: ""}


def command(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(EXPERIMENTS)}.")],
    quick: Annotated[bool, typer.Option("--quick", help="Fewer runs, so wider errors.")] = False,
    out: Annotated[Path, typer.Option(help="Folder for the plot and table.")] = Path("reproduced"),
    seed: Annotated[int, typer.Option(min=0, help="Decides every random draw.")] = 0,
    ray: RayAddress = None,
    as_json: AsJson = False,
    stages: Annotated[
        int | None,
        typer.Option(min=2, max=200, help="The bridge's length, such as 6.  [default: 20]"),
    ] = None,
) -> None:
    """Rerun a paper's experiment, and set the results beside the reference figures."""
    if name not in EXPERIMENTS:
        raise InputError(f"There is no experiment {name!r}. Choose from {', '.join(EXPERIMENTS)}.")
    if stages is not None and not name.startswith("bridge"):
        raise InputError(f"--stages is for the bridges, and {name} has none. Leave it out.")

    import polars as pl

    from longgame.io.write import write_table

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {out}: {error.strerror}.") from error
    experiment = importlib.import_module(EXPERIMENTS[name])
    size = {} if stages is None else {"stages": stages}
    figures = experiment.reproduce(out, quick=quick, seed=seed, ray=ray, **size)
    records = [dataclasses.asdict(figure) for figure in figures]
    plot, table = out / f"{name}.png", out / f"{name}.csv"
    write_table(pl.DataFrame(records), table)
    if as_json:
        print_json({"name": name, "figures": records, "plot": str(plot), "table": str(table)})
        return
    rows = []
    for figure in figures:
        spread = f" ± {_rounded(figure.standard_error, 2)}" if figure.standard_error else ""
        measured = _rounded(figure.measured, 4) + spread
        rows.append([figure.name, measured, figure.reference, _VERDICTS[figure.met]])
    print_table(["figure", "measured ± s.e.", "reference", ""], rows)
    print(f"\nWrote {plot} and {table}.")


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,g}"
