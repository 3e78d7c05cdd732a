from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from longgame.cli.output import print_json, print_table
from longgame.cli.progress import say, training_progress
from longgame.cli.settings_options import AsJson, Steps


def command(
    out: Annotated[
        Path, typer.Option(metavar="RUN", help="The folder for the log, model and report.")
    ] = Path("longgame-demo"),
    seed: Annotated[int, typer.Option(min=0, help="Picks the world, the log and the fit.")] = 0,
    users: Annotated[
        int | None,
        typer.Option(min=20, max=50_000, help="Users in the log. [default: for 100,000 events]"),
    ] = None,
    steps: Steps = None,
    as_json: AsJson = False,
) -> None:
    """Fit on a simulated log, then run the policies in the simulator to see the truth."""
    from longgame.experiments.demo import LOGGING, run_demo

    settings = {} if steps is None else {"steps": steps}
    with training_progress() as progress:
        model, truth = run_demo(out, seed, users=users, announce=say, callback=progress, **settings)
    if as_json:
        figures = {name: asdict(each) for name, each in truth.items()}
        print_json({"verdict": model.report["verdict"], "truth": figures})
        return
    rows = [
        (
            name,
            f"{each.sessions:.1f} ± {each.sessions_error:.1f}",
            f"{each.sessions / truth[LOGGING].sessions - 1:+.0%}",
            f"{each.clicks:.1f}",
            f"{each.session_length:.2f}",
            f"{each.click_rate:.0%}",
        )
        for name, each in truth.items()
    ]
    header = "policy", "visits", "change", "clicks", "session length", "click rate"
    print_table(header, rows, title="True engagement of a new user")
    print(f"\nFrom the log alone: {model.report['summary']}")
    print(f"Next: open {out / 'report.html'}, or run: longgame effects {out} --by genre")
