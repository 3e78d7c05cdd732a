"""What `experiment` answers."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import polars as pl

from longgame.core.atomic import replacing

CANNOT_TELL = "cannot tell"


@dataclass(frozen=True)
class Difference:
    """One metric in the two arms.

    Attributes:
        metric: Its name.
        longgame: Its figure among Longgame's users.
        holdout: Its figure in the holdout.
        difference: The first less the second, corrected by CUPED where users have a past.
        low: The lower end of the always-valid interval, or None while users are too few.
        high: Its upper end.
        verdict: "better", "worse" or "cannot tell".
        role: "main", "guardrail", or "other" for one that does not count.
        fixed_low: The lower end of the ordinary interval, which holds for one look only.
        fixed_high: Its upper end.
        fixed_verdict: The verdict by that interval.
        p_value: Two-sided, for one look, and not corrected for the number of metrics.
        users_saved: The share of users that CUPED saves, for the same precision.
        capped_users: How many users had so extreme a total that it was capped.
    """

    metric: str
    longgame: float | None
    holdout: float | None
    difference: float | None
    low: float | None = None
    high: float | None = None
    verdict: str = CANNOT_TELL
    role: str = "main"
    fixed_low: float | None = None
    fixed_high: float | None = None
    fixed_verdict: str = CANNOT_TELL
    p_value: float | None = None
    users_saved: float | None = None
    capped_users: int = 0


@dataclass(frozen=True)
class Experiment:
    """How Longgame's users compare with the holdout.

    Attributes:
        verdict: "better", "worse", "mixed" or "cannot tell". It holds however often one looks,
            unless `fixed_horizon` is true.
        users: How many entered each arm.
        metrics: A `Difference` for each metric.
        lopsided: Whether the arms' sizes show that the split is broken.
        warnings: Sentences on anything that limits the result.
        fixed_verdict: The verdict for a single look, at a time chosen beforehand.
        fixed_horizon: Whether `verdict` is that one.
        main_metric: The declared one, if any.
        number: Which of the store's experiments this is, from 1.
        phases: For each, the share held out and how many users entered each arm in it.
        since: The start of the period that was read, in ISO 8601.
        until: Its end.
        models: For each model and arm, its users, lists, events and feedback per event. Models
            that served at different times cannot be compared by these.
        canary: The running canary against the present model, with a `verdict` of its own.
    """

    verdict: str
    users: dict[str, int]
    metrics: list[Difference]
    lopsided: bool
    warnings: list[str]
    fixed_verdict: str = CANNOT_TELL
    fixed_horizon: bool = False
    main_metric: str | None = None
    number: int | None = None
    phases: list[dict[str, Any]] = field(default_factory=list)
    since: str | None = None
    until: str | None = None
    models: list[dict[str, Any]] = field(default_factory=list)
    canary: dict[str, Any] | None = None
    _by_user: Callable[[], pl.DataFrame] = field(default=pl.DataFrame, repr=False, compare=False)
    _over_time: Callable[[], pl.DataFrame] = field(default=pl.DataFrame, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Gives what `longgame experiment --json` prints."""
        names = [each.name for each in fields(self) if not each.name.startswith("_")]
        metrics = [asdict(metric) for metric in self.metrics]
        return {name: getattr(self, name) for name in names} | {"metrics": metrics}

    def to_frame(self) -> pl.DataFrame:
        """Gives a row for each metric."""
        return pl.DataFrame(self.metrics)

    def by_user(self) -> pl.DataFrame:
        """Gives a row for each user, with their totals uncapped, for an analysis of your own."""
        return self._by_user()

    def over_time(self) -> pl.DataFrame:
        """Gives each metric's difference and intervals at up to 20 earlier times."""
        return self._over_time()

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page, with the intervals over time, that needs no network.

        Args:
            path: The file to write.
        """
        from longgame.report.experiment_page import render

        page = render(self.to_dict(), self.over_time().to_dicts())
        with replacing(Path(path)) as scratch:
            scratch.write_text(page, encoding="utf-8")
