"""What the caller of `read_log` said about the log."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

from longgame.core.errors import InputError
from longgame.data.event_log import DEFAULT_SESSION_GAP_MINUTES
from longgame.io.messages import option, quoted
from longgame.io.period import Period
from longgame.io.times import TimeStyle

NO_COLUMN = "none"
ROLES = (
    *("user", "item", "time", "feedback", "session", "propensity"),
    *("request", "position", "score"),
)


@dataclass(frozen=True)
class GivenColumns:
    """The names that the user gave. `NO_COLUMN` turns off the search for an optional one.

    With `may_be_elsewhere`, the feedback, context and metrics may be in another file.
    """

    user: str | None = None
    item: str | None = None
    time: str | None = None
    feedback: str | None = None
    session: str | None = None
    propensity: str | None = None
    request: str | None = None
    position: str | None = None
    score: str | None = None
    context: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    may_be_elsewhere: bool = False

    def named(self, columns: list[str]) -> dict[str, str]:
        """The roles for which the user named a column."""
        unnamed = [None, *(word for word in (NO_COLUMN, "") if word not in columns)]
        return {role: name for role in ROLES if (name := getattr(self, role)) not in unnamed}

    def says_impressions(self) -> bool:
        return bool(self.named([]).keys() & {"request", "position"})


@dataclass(frozen=True)
class ReadOptions:
    given: GivenColumns = field(default_factory=GivenColumns)
    style: TimeStyle = field(default_factory=TimeStyle)
    period: Period = field(default_factory=Period)
    gap_minutes: float = DEFAULT_SESSION_GAP_MINUTES
    encoding: str = "utf-8"
    decimal_mark: str | None = None
    feedback_values: Mapping[str, float] = field(default_factory=dict)
    storage_options: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.gap_minutes, Real) and 0 <= float(self.gap_minutes) < math.inf):
            raise InputError(
                f"{option('--session-gap')} must be a number of minutes, 0 or more, "
                f"not {quoted(self.gap_minutes)}."
            )
        if self.decimal_mark not in (None, ".", ","):
            raise InputError(
                f"{option('--decimal-mark')} is '.' or ',', not {quoted(self.decimal_mark)}."
            )
        for word, value in self.feedback_values.items():
            if not (isinstance(word, str) and isinstance(value, Real) and math.isfinite(value)):
                raise InputError(
                    f"{option('--feedback-value')} pairs text with a finite number, "
                    f"not {word!r} with {value!r}."
                )
