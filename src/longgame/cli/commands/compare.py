from typing import Annotated

import typer

from longgame.cli.log_options import LogArgument, LogOptions, with_log_options
from longgame.cli.output import print_json, print_table
from longgame.cli.settings_options import (
    AsJson,
    Assignments,
    RayAddress,
    Reward,
    Seed,
    SettingsFile,
    Steps,
    gather,
)
from longgame.cli.summaries import print_verdict, say_what_was_read


@with_log_options
def command(
    log: LogArgument,
    options: LogOptions,
    algorithms: Annotated[
        str, typer.Option(metavar="A,B…", help="The methods to train, or all.")
    ] = "resact,myopic,imitation,td3+bc,iql",
    steps: Steps = None,
    seed: Seed = None,
    reward: Reward = None,
    settings: SettingsFile = None,
    assignments: Assignments = None,
    ray: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Train several methods, rank them on some held-out users, and judge the best on the rest."""
    from longgame.experiments.compare import compare
    from longgame.offline.algorithms import METHODS
    from longgame.report.tables import estimate_rows

    chosen = gather(settings, assignments, steps=steps, seed=seed, reward=reward)
    names = (
        list(METHODS) if algorithms == "all" else [each.strip() for each in algorithms.split(",")]
    )
    events = options.read(log, ray)
    say_what_was_read(events)
    standings = compare(events, names, chosen, ray).to_dict()
    if as_json:
        print_json(standings)
        return
    rows = []
    for each in standings["ranking"]:
        change = next(estimate_rows(each))[3:] if each["estimates"] else ("unknown", each["reason"])
        rows.append((each["algorithm"], *change, f"{each['guardrails']['hit_rate']['policy']:.1%}"))
    rows += [(name, "diverged", "", "") for name in standings["failures"]]
    header = "method", "change from the log", "95% interval", "hit rate"
    print_table(header, rows, title="Ranked on half of the held-out users")
    print()
    if standings["winner"] is None:
        print("No method can be judged on this log, so there is no winner.")
        return
    print(f"The winner, {standings['winner']}, judged on the other half:")
    print_verdict(standings["verdict"])
