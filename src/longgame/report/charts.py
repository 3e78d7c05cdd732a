"""The report's charts, as SVG. They hold no text of the user's."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from longgame.report.wording import ESTIMATORS

_POLICY, _LOGGED = "#1f6f8b", "#8a8f98"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "longgame",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c4c8ce",
    "legend.frameon": False,
}
_CURVES = {
    "reconstruction": "Reconstruction loss",
    "critic_loss": "Critic loss",
    "q": "Mean value",
    "residual_size": "Residual's size",
    "sample_spread": "Spread of samples",
}


def charts(report: Mapping[str, Any]) -> dict[str, str]:
    """Those for which the report has figures."""
    drawings: dict[str, Callable[[Any], Figure]] = {
        "estimates": _estimates,
        "return_curve": _return_curve,
        "training": _training,
    }
    with matplotlib.rc_context(_STYLE):
        return {
            name: _svg(draw(report[name])) for name, draw in drawings.items() if report.get(name)
        }


def _estimates(estimates: Mapping[str, Any]) -> Figure:
    figure = Figure((8.4, 0.9 + 0.32 * len(estimates)))
    axes = figure.subplots()
    kind = "lift" if all(each["lift"] for each in estimates.values()) else "difference"
    for row, (name, each) in enumerate(estimates.items()):
        colour = _POLICY if name == "combined" else _LOGGED
        axes.plot([each[kind]["low"], each[kind]["high"]], [row, row], color=colour, linewidth=2.5)
        axes.plot(each[kind]["estimate"], row, "o", color=colour)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(estimates)), [ESTIMATORS[name] for name in estimates])
    axes.set(
        ylim=(len(estimates) - 0.5, -0.5),
        xlabel="Change from the logged policy, with 95% intervals",
    )
    if kind == "lift":
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.subplots_adjust(0.25, 0.5 / figure.get_figheight(), 0.98, 0.98)
    return figure


def _return_curve(points: Sequence[Mapping[str, Any]]) -> Figure:
    figure = Figure((8.4, 2.8))
    axes = figure.subplots()
    hours, logged, policy, low, high = (
        np.array([point[name] for point in points], float)
        for name in ("hours", "logged", "policy", "low", "high")
    )
    in_days = hours[-1] > 72
    wait = hours / 24 if in_days else hours
    axes.plot(wait, logged, "o-", color=_LOGGED, label="Logged")
    if np.isfinite(policy).all():
        axes.plot(wait, policy, "o-", color=_POLICY, label="New policy, estimated")
        axes.fill_between(wait, low, high, color=_POLICY, alpha=0.15, linewidth=0)
    axes.set(ylim=(0, 1), xlim=(0, None), ylabel="Back by then")
    axes.set_xlabel(f"{'Days' if in_days else 'Hours'} since the session ended")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    figure.subplots_adjust(0.09, 0.18, 0.98, 0.96)
    return figure


def _training(curve: Sequence[Mapping[str, float]]) -> Figure:
    names = [name for name in _CURVES if name in curve[0]] or ["actor_loss"]
    figure = Figure((8.4, 1.9))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        axes.plot([row["step"] for row in curve], [row[name] for row in curve], ".-", color=_POLICY)
        axes.set_title(_CURVES.get(name, "Actor loss"), fontsize=9.5)
        axes.set_xlabel("Step")
        axes.set_xticks([0, curve[-1]["step"]])
        axes.locator_params("y", nbins=3)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))
    figure.subplots_adjust(0.06, 0.25, 0.98, 0.86, wspace=0.5)
    return figure


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
