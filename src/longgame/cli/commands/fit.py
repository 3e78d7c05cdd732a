from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longgame.cli.log_options import LogArgument, LogOptions, with_log_options
from longgame.cli.output import print_json
from longgame.cli.progress import say, training_progress
from longgame.cli.settings_options import (
    AsJson,
    Assignments,
    RayAddress,
    Reward,
    Seed,
    SettingsFile,
    Steps,
    assigned,
    gather,
)
from longgame.cli.summaries import print_fit, say_what_was_read

if TYPE_CHECKING:
    from longgame.data.shards import ShardedLog
    from longgame.model.fitting.prepare import SideTables


def _table(description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="FILE", help=description)


@with_log_options
def command(
    log: LogArgument,
    options: LogOptions,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the model and report.")],
    steps: Steps = None,
    seed: Seed = None,
    reward: Reward = None,
    algorithm: Annotated[str | None, typer.Option(help="A baseline. [default: resact]")] = None,
    preset: Annotated[str | None, typer.Option(help="paper: ResAct with no repairs.")] = None,
    gamma: Annotated[
        float | None, typer.Option(help="A session's discount. [default: 0.9]")
    ] = None,
    hit_rate_floor: Annotated[
        float | None, typer.Option(help="The share of the hit rate to keep. [default: by the log]")
    ] = None,
    floors: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SHARE", help="The share of a metric to keep: revenue=0.99."),
    ] = None,
    strength: Annotated[
        float | None, typer.Option(help="The weight of value in a list. [default: chosen]")
    ] = None,
    departure: Annotated[
        int | None, typer.Option(help="First places for the policy; 0 is relevance alone.")
    ] = None,
    churn_days: Annotated[
        float | None, typer.Option(help="A longer absence is leaving. [default: from the log]")
    ] = None,
    items: Annotated[str | None, _table("Items' ids, titles and features.")] = None,
    users: Annotated[str | None, _table("Users' ids and features.")] = None,
    item_vectors: Annotated[str | None, _table("Items' ids and your own vectors.")] = None,
    item_id_column: Annotated[str | None, typer.Option(help="The item tables' id.")] = None,
    user_id_column: Annotated[str | None, typer.Option(help="The user table's id.")] = None,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    ray: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Learn a long-term policy from a log, judge it, and save it. Run it again to resume."""
    from longgame.model.fit import fit_with, read_tables

    chosen = gather(
        settings,
        assignments,
        steps=steps,
        seed=seed,
        reward=reward,
        algorithm=algorithm,
        preset=preset,
        gamma=gamma,
        hit_rate_floor=hit_rate_floor,
        floors=assigned("--floors", floors, float),
        strength=strength,
        departure=departure,
        churn_days=churn_days,
    )

    def tables(read: "ShardedLog") -> "SideTables":
        say_what_was_read(read)
        id_columns = item_id_column, user_id_column
        return read_tables(read, items, users, item_vectors, *id_columns, options.encoding)

    try:
        with training_progress() as progress:
            model = fit_with(log, tables, out, progress, ray, **chosen | options.arguments())
    except KeyboardInterrupt:
        say("Stopped. The same command continues from the last checkpoint.")
        raise
    if as_json:
        print_json(model.report)
    else:
        print_fit(model.report, out)
