"""The report's charts, as SVG. They hold no text of the user's.

They are drawn small, so that their text can still be read at a phone's width.
"""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from longgame.report.wording import Report, has_step_figures

_POLICY, _LOGGED, _CHOSEN = "#1f6f8b", "#8a8f98", "#c2571a"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "longgame",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c4c8ce",
    "legend.frameon": False,
    "legend.handletextpad": 0.3,
}
_CURVES = {
    "reconstruction": "Reconstruction loss",
    "critic_loss": "Critic loss",
    "q": "Mean value",
    "residual_size": "Residual's size",
    "sample_spread": "Spread of samples",
}


class Charts(NamedTuple):
    """Each is empty where the report has no figures for it."""

    gain: str
    returns: str
    training: list[str]


def charts(report: Report) -> Charts:
    has_curve = has_step_figures(report) and report["step"]["curve"]
    steps = report["training"]
    names = [name for name in _CURVES if name in steps[0]] or ["actor_loss"] if steps else []
    with matplotlib.rc_context(_STYLE):
        return Charts(
            gain=_svg(gain_curve(report["step"])) if has_curve else "",
            returns=_svg(_return_curve(points)) if (points := report["return_curve"]) else "",
            training=[_svg(_training(steps, name)) for name in names if len(steps) > 1],
        )


def gain_curve(step: Report) -> Figure:
    """Gain against hit rate, which falls to the right. One point a strength."""
    points = step["curve"]
    kind = "lift" if all(point["lift"] for point in points) else "difference"
    strength, hits, allowed = (
        np.array([point[name] for point in points]) for name in ("strength", "hit_rate", "allowed")
    )
    gain, low, high = (
        np.array([point[kind][name] for point in points]) for name in ("estimate", "low", "high")
    )
    figure = Figure((5.2, 3.3))
    axes = figure.subplots()
    axes.axhline(0, color="#1d2329", linewidth=0.8)
    axes.plot(hits, gain, color=_LOGGED, linewidth=1)
    for some, colour, face, label in (
        (allowed, _POLICY, _POLICY, "Allowed strength"),
        (~allowed, _LOGGED, "white", "Breaks a floor"),
    ):
        if some.any():
            axes.vlines(hits[some], low[some], high[some], colour, alpha=0.4, linewidth=2.5)
            axes.plot(hits[some], gain[some], "o", ms=5, color=colour, mfc=face, label=label)
    # A strength that the user gave lies between those that were tried.
    if strength[0] <= step["strength"] <= strength[-1]:
        at = [np.interp(step["strength"], strength, each) for each in (hits, gain)]
        label = f"Chosen: {step['strength']:.3g}"
        axes.plot(*at, "o", ms=13, mew=2, color=_CHOSEN, mfc="none", label=label)
    axes.invert_xaxis()
    axes.set(xlabel="Hit rate (less relevant →)", ylabel="Change in long-term reward")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))
    axes.locator_params(nbins=6)
    if kind == "lift":
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:+.4g}%"))
    axes.legend(loc="lower left", bbox_to_anchor=(-0.1, 1), ncols=3, columnspacing=1, borderpad=0)
    figure.subplots_adjust(0.15, 0.15, 0.97, 0.89)
    return figure


def _return_curve(points: Sequence[Mapping[str, Any]]) -> Figure:
    figure = Figure((5.2, 2.6))
    axes = figure.subplots()
    hours, logged, policy, low, high = (
        np.array([point[name] for point in points], float)
        for name in ("hours", "logged", "policy", "low", "high")
    )
    in_days = hours[-1] > 72
    wait = hours / 24 if in_days else hours
    axes.plot(wait, logged, "o-", color=_LOGGED, label="Logged")
    if np.isfinite(policy).all():
        axes.plot(wait, policy, "o-", color=_POLICY, label="Served list, estimated")
        axes.fill_between(wait, low, high, color=_POLICY, alpha=0.15, linewidth=0)
    axes.set(ylim=(0, 1), xlim=(0, None), ylabel="Back by then")
    axes.set_xlabel(f"{'Days' if in_days else 'Hours'} since the session ended")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    figure.subplots_adjust(0.15, 0.19, 0.97, 0.96)
    return figure


def _training(curve: Sequence[Mapping[str, float]], name: str) -> Figure:
    figure = Figure((2.2, 1.7))
    axes = figure.subplots()
    axes.plot([row["step"] for row in curve], [row[name] for row in curve], ".-", color=_POLICY)
    axes.set_title(_CURVES.get(name, "Actor loss"), fontsize=9.5)
    axes.set(xlabel="Step", xticks=[0, curve[-1]["step"]])
    axes.locator_params("y", nbins=3)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))
    figure.subplots_adjust(0.25, 0.27, 0.92, 0.85)
    return figure


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
