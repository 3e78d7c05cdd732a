"""Curves with error bands. Matplotlib is imported only when something is drawn."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from longgame.core.atomic import replacing
from longgame.core.errors import InputError

FORMATS = (".png", ".svg", ".pdf")


def standard_error(runs: np.ndarray) -> np.ndarray:
    """Of the mean over the first axis."""
    return runs.std(axis=0, ddof=1) / np.sqrt(len(runs))


def check_plot_path(path: str | Path) -> Path:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"Cannot tell how to draw {path}. End its name in {', '.join(FORMATS)}.")
    return Path(path)


@contextmanager
def panels(path: str | Path, count: int) -> Iterator[list[Any]]:
    """Yield a row of axes, then save the figure."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    target = check_plot_path(path)
    with rc_context({"axes.spines.top": 0, "axes.spines.right": 0}):
        figure = Figure(figsize=(6 * count, 4.5), layout="constrained")
        yield list(figure.subplots(1, count, squeeze=False)[0])
        with replacing(target) as scratch:
            figure.savefig(scratch, format=target.suffix[1:].lower(), dpi=130)


def draw_band(axes: Any, x: Any, mean: Any, error: Any, label: str, **style: Any) -> None:
    """A curve, shaded to two standard errors on each side."""
    [line] = axes.plot(x, mean, label=label, **style)
    axes.fill_between(
        x, mean - 2 * error, mean + 2 * error, color=line.get_color(), alpha=0.2, lw=0
    )
    axes.legend(frameon=False)


def draw_runs(axes: Any, runs: np.ndarray, label: str) -> None:
    """The band of `runs[run, period]`."""
    draw_band(axes, np.arange(1, runs.shape[1] + 1), runs.mean(axis=0), standard_error(runs), label)
