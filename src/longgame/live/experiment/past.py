"""What was known of each user before they entered, as covariates for CUPED."""

import numpy as np
import polars as pl

from longgame.live.clock import DAY
from longgame.live.experiment.estimator import cap
from longgame.live.experiment.trial import AMOUNTS, Trial

_HALF_LIVES = 14, np.inf, 3, 60  # days; a small experiment uses only the first few


class Pasts:
    """Sums of each user's earlier events that fade with age, and what the service recorded."""

    def __init__(self, trial: Trial) -> None:
        users, self._past = trial.users, trial.past
        self._codes, self._count = self._past["code"].to_numpy(), users.height
        days = (users["reference"].to_numpy()[self._codes] - self._past["time"].to_numpy()) / DAY
        self._fades = [0.5 ** (days.clip(0) / life) for life in _HALF_LIVES]
        self._columns: list[np.ndarray] = []
        if self._past.height:
            visits = self._sums(pl.col("opens"), len(_HALF_LIVES))
            self._columns += [*visits, np.log1p(visits[1]), *self._sums(pl.lit(1.0), 2)]
        if users["past_events"].sum():
            sessions, events = (
                users[x].fill_null(0).to_numpy() for x in ("past_sessions", "past_events")
            )
            away = users["away"].fill_null(2**62).to_numpy().clip(0) / DAY
            recent = 0.5 ** (away / _HALF_LIVES[0])
            served = [_capped(sessions), _capped(events), recent, np.log1p(sessions)]
            self._columns += [*served, recent * served[0]]

    def covariates(self, amount: str, scale: np.ndarray) -> np.ndarray | None:
        """For a total that grows in step with `scale`. None where nobody has a past."""
        if not self._columns:
            return None
        has_own = amount in self._past.select(AMOUNTS).columns
        own = self._sums(pl.col(amount), 2) if has_own else []
        return (
            np.column_stack([*own, *self._columns[:2], np.ones(self._count), *self._columns[2:]])
            * scale[:, None]
        )

    def _sums(self, amount: pl.Expr, count: int) -> list[np.ndarray]:
        values = self._past.with_columns(value=amount.cast(pl.Float64).fill_null(0))["value"]
        return [
            _capped(np.bincount(self._codes, values.to_numpy() * fade, self._count))
            for fade in self._fades[:count]
        ]


def _capped(values: np.ndarray) -> np.ndarray:
    limit = cap(values)
    return values.clip(-limit, limit)
