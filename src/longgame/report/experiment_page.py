"""The live experiment as one HTML file that needs no network and runs no script."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import dates, rc_context
from matplotlib.figure import Figure

from longgame.report import experiment_wording as wording

_BLUE = "#2b6cb0"
_METADATA = "Creator", "Date", "Format", "Type"  # left out, since they name hosts
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "longgame",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def render(summary: Mapping[str, Any], history: Sequence[Mapping[str, Any]]) -> str:
    """`history` has a row for each metric at each earlier time."""
    charts = {}
    for name in (each["metric"] for each in summary["metrics"]):
        if looks := [row for row in history if row["metric"] == name and row["low"] is not None]:
            charts[name] = _chart(looks)
    templates = Environment(
        loader=PackageLoader("longgame.report", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("experiment_page.html")
    return page.render(summary=summary, charts=charts, wording=wording)


def _chart(looks: Sequence[Mapping[str, Any]]) -> str:
    """No caller's text goes into it, so the page may take it as it is."""
    column = {name: [look[name] for look in looks] for name in looks[0]}
    with rc_context(_STYLE):
        figure = Figure(figsize=(4.6, 2.4), layout="constrained")
        axes = figure.subplots()
        for prefix, shade in (("", 0.15), ("fixed_", 0.25)):
            low, high = column[f"{prefix}low"], column[f"{prefix}high"]
            axes.fill_between(column["time"], low, high, color=_BLUE, alpha=shade, linewidth=0)
            axes.vlines(column["time"][-1], low[-1], high[-1], _BLUE, alpha=2 * shade, linewidth=3)
        axes.plot(column["time"], column["difference"], ".-", color=_BLUE)
        axes.axhline(0, color="#1d2329", linewidth=0.8)
        ticks = dates.AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set(major_locator=ticks, major_formatter=dates.ConciseDateFormatter(ticks))
        figure.savefig(text := io.StringIO(), format="svg", metadata=dict.fromkeys(_METADATA))
    return text.getvalue()[text.getvalue().index("<svg") :]
