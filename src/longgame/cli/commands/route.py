from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from longgame.cli.output import print_json, print_table
from longgame.core.errors import InputError

_LENGTHS_NOTE = (
    "Note: the graph has no times, so its lengths stand in for them, and the trips are taken to be "
    "in the same unit. If they are not, give the edges a travel_time and start a new belief."
)


def command(
    graph: Annotated[Path, typer.Argument(help="An edge table (from, to, time), TNTP or GraphML.")],
    source: Annotated[str | None, Option("--from", help="The node to start at.")] = None,
    target: Annotated[str | None, Option("--to", help="The node to end at.")] = None,
    observed: Annotated[
        Path | None, Option(help="Trips to learn from first: from, to, time, and trip or key.")
    ] = None,
    state: Annotated[
        Path | None, Option(help="A file that keeps the belief between calls.")
    ] = None,
    greedy: Annotated[
        bool, Option("--greedy", help="Give the best route known, without exploring.")
    ] = False,
    simulate: Annotated[
        int | None, Option(metavar="N", help="Plot the regret of N journeys against greedy's.")
    ] = None,
    runs: Annotated[int, Option(help="Simulated worlds to average over.")] = 20,
    out: Annotated[Path, Option(help="Where the simulation's plot goes.")] = Path("route.png"),
    prior_mean: Annotated[
        str | None, Option(help="The column or attribute of expected times.  [default: time]")
    ] = None,
    prior_sd: Annotated[
        float | None, Option(help="Doubt about those times, as an sd of logarithms.  [default: 1]")
    ] = None,
    noise_sd: Annotated[
        float | None, Option(help="Change from trip to trip, likewise.  [default: 1]")
    ] = None,
    correlated: Annotated[
        bool, Option("--correlated", help="A slow day slows every edge of a trip.")
    ] = False,
    groups: Annotated[
        str | None, Option(help="The column or attribute whose equal edges also slow together.")
    ] = None,
    half_life: Annotated[
        float | None, Option(help="Trips over which old evidence loses half its weight.")
    ] = None,
    undirected: Annotated[bool, Option("--undirected", help="Edges go both ways.")] = False,
    nodes: Annotated[Path | None, Option(help="Positions for the map: node, x, y.")] = None,
    encoding: Annotated[str, Option(help="The text files' encoding.")] = "utf-8",
    decimal_mark: Annotated[str | None, Option(help="'.' or ',', if a file is unclear.")] = None,
    seed: Annotated[
        int | None, Option(min=0, help="Makes a new belief's draws repeatable.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Propose a route by Thompson sampling, and learn travel times from trips."""
    only_learning = observed and state and source is None and target is None and simulate is None
    if (source is None or target is None) and not only_learning:
        raise InputError("Give --from and --to or, only to learn, --observed and --state.")

    from longgame.explore import plots, read_graph, simulate_routes
    from longgame.explore.routes.attributes import LENGTH_NAMES, attribute_name
    from longgame.explore.routes.state_file import kept_router

    plots.check_plot_path(out)
    text: dict[str, Any] = {"encoding": encoding, "decimal_mark": decimal_mark}
    roads = read_graph(graph, undirected=undirected, nodes=nodes, **text)
    settings = {
        "prior_mean": None
        if prior_mean is None
        else attribute_name(roads, "prior_mean", prior_mean),
        "prior_sd": prior_sd,
        "noise_sd": noise_sd,
        "correlated": correlated or None,
        "groups": groups,
        "half_life": half_life,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    result: dict[str, Any] = {}
    with kept_router(state, roads, given, seed) as router:
        if observed:
            result["trips_learnt"] = router.learn_trips(observed, **text)
            if prior_mean is None and str(router._settings["prior_mean"]).lower() in LENGTH_NAMES:
                typer.echo(_LENGTHS_NOTE, err=True)
        if source is not None and target is not None:
            best = router.best(source, target)
            route = best if greedy else router.choose(source, target)
            edges = router.to_frame(route)
            result |= {
                "nodes": [source, *edges["to"]],
                "edges": edges.to_dicts(),
                "expected_time": edges["expected_time"].sum(),
                "best_expected_time": router.expected_time(best),
                "measure": router._settings["prior_mean"],
            }
        if simulate is not None:
            simulation = simulate_routes(router, source, target, simulate, runs=runs, seed=seed)
            simulation.plot(out)
            last = simulation.to_frame().filter(journey=simulate).drop("journey")
            result |= {"simulation": last.to_dicts(), "plot": str(out)}
    if json:
        print_json(result)
    else:
        _print(result)


def _print(result: dict[str, Any]) -> None:
    summary = []
    if "trips_learnt" in result:
        summary.append(["New trips learnt", result["trips_learnt"]])
    if "edges" in result:
        names = [name for name in ("from", "to", "key") if any(name in e for e in result["edges"])]
        rows = [
            [
                *(edge[name] for name in names),
                f"{edge['expected_time']:.4g}",
                f"{edge['low']:.4g} to {edge['high']:.4g}",
                f"{edge['visits']:.4g}",
            ]
            for edge in result["edges"]
        ]
        if rows:
            print_table([*names, "expected", "95% interval", "trips"], rows)
            print()
        summary += [
            ["Route", " -> ".join(result["nodes"])],
            [f"Expected {result['measure']}", f"{result['expected_time']:.6g}"],
            ["Best known route (--greedy)", f"{result['best_expected_time']:.6g}"],
        ]
    for row in result.get("simulation", []):
        regret = f"{row['regret']:,.6g} +/- {row['standard_error']:,.6g}"
        summary.append([f"Simulated regret, {row['rule']}", regret])
    if "plot" in result:
        summary.append(["Plot", result["plot"]])
    print_table(["", ""], summary)
