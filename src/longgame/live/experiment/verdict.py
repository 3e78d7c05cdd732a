"""From the estimates in a window to a verdict, with a sentence on whatever limits it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from longgame.live.experiment import metrics as known
from longgame.live.experiment.estimator import FEWEST_USERS
from longgame.live.experiment.intervals import (
    ALPHA,
    always_valid_width,
    fixed_horizon_width,
    is_lopsided,
    p_value,
)
from longgame.live.experiment.metrics import Metric
from longgame.live.experiment.past import Pasts
from longgame.live.experiment.result import CANNOT_TELL, Difference
from longgame.live.experiment.window import Window
from longgame.live.settings import Declaration

_SPLIT_ALPHA = 0.001


@dataclass(frozen=True)
class Scorecard:
    """The metrics to compare and the role of each. `missing` explains those never sent."""

    roles: dict[Metric, str]
    main: str | None
    missing: list[str]
    notes: list[str]

    @classmethod
    def of(cls, window: Window, declared: Declaration, days: Sequence[int]) -> "Scorecard":
        sent = known.sent(window.trial.events)
        names = [*filter(None, [declared.metric]), *declared.guardrails, *declared.lower_is_better]
        found = {name: known.find(name, sent) for name in names}
        main = found.get(declared.metric or "")
        guardrails = {found[name] for name in declared.guardrails}
        lower = {found[name] for name in declared.lower_is_better}
        some_are_silent = window.total("active").sum() < window.total("users").sum()
        listed = [
            main,
            *known.USUAL,
            known.ACTIVE if some_are_silent else None,
            *map(known.retention, days),
            *sent[: known.MOST_NAMED],
            *found.values(),
        ]

        def role(metric: Metric) -> str:
            if metric == main or not (declared.metric or metric in guardrails):
                return "main"
            return "guardrail" if metric in guardrails or not guardrails else "other"

        roles = {
            metric._replace(more_is_better=False) if metric in lower else metric: role(metric)
            for metric in filter(None, listed)
        }
        missing = [known.never_sent(name, sent) for name in found if found[name] is None]
        too_many = f"Only the {known.MOST_NAMED} metrics sent most often are read, and those named."
        notes = [too_many] if len(sent) > known.MOST_NAMED else []
        return cls(roles, main.name if main else declared.metric, missing, notes)

    def differences(self, window: Window, pasts: Pasts | None) -> list[Difference]:
        """The metrics of one role share the 5% chance of a false alarm."""
        roles = list(self.roles.values())
        return [
            _difference(window, metric, role, ALPHA / roles.count(role), pasts)
            for metric, role in self.roles.items()
        ]


def overall(differences: Sequence[Difference], *, fixed_horizon: bool) -> str:
    """A guardrail can count against Longgame, and never for it."""
    found = {
        verdict
        for each in differences
        for verdict in [each.fixed_verdict if fixed_horizon else each.verdict]
        if each.role == "main" or (each.role, verdict) == ("guardrail", "worse")
    } - {CANNOT_TELL}
    return "mixed" if len(found) > 1 else next(iter(found), CANNOT_TELL)


def split_warning(users: pl.DataFrame) -> str | None:
    """Only the counts of users are checked. Whether a user has events is an outcome."""
    for group in (users, *users.partition_by("cohort")):
        is_held, chance = group["is_held"].to_numpy(), group["share"].to_numpy()
        if is_lopsided(is_held, chance, _SPLIT_ALPHA):
            which = "users" if group is users else f"users of phase {group['cohort'][0] + 1}"
            return (
                f"The split is lopsided: {is_held.mean():.1%} of the {which} are in the holdout, "
                f"where {chance.mean():.1%} should be. Check whether one arm's requests are being "
                "dropped, or its users deleted."
            )
    return None


def remarks(window: Window, card: Scorecard, differences: Sequence[Difference]) -> Iterator[str]:
    users, counts = window.trial.users.filter(window.has_entered), window.design.counts
    unsure = {
        metric for metric, each in zip(card.roles, differences, strict=True) if each.low is None
    }
    if any(metric.day is None for metric in unsure):
        yield f"An interval needs {FEWEST_USERS} users in each arm who have its figure."
    for day in sorted(metric.day for metric in unsure if metric.day):
        yield (
            f"Too few users are old enough for day-{day} retention, which counts a user {day + 1} "
            "days after they entered. If that much time has passed with no events, give --until."
        )
    if any(metric.day for metric in card.roles) and (guessed := users["inferred"].sum()):
        yield (
            f"The first requests of {guessed:,} users had no time on the events' clock, so their "
            "days are counted from the next event that arrived. Send `time` with each request."
        )
    if strays := window.trial.strays:
        yield f"Events dated far later than all the rest were set aside: {strays:,}."
    if left_out := users.height - int(counts[:, 0].sum()):
        yield f"{left_out:,} users are left out, since their phase has fewer than 2 in one arm."
    if moved := users["moved"].sum():
        yield (
            f"{moved:,} users have been in both arms with no change of share to explain it. They "
            "count in their first, which understates any difference."
        )
    for each in differences:
        if each.verdict == "worse" and each.role == "other":
            yield f"{each.metric} is worse. It is not a guardrail, so the verdict ignores it."
        if each.verdict != CANNOT_TELL and each.metric == known.ACTIVE.name:
            yield "More users have events in one arm. Check that neither arm's are being lost."


def _difference(
    window: Window, metric: Metric, role: str, alpha: float, pasts: Pasts | None
) -> Difference:
    (own, held, difference, error, plain), capped = window.compare(metric, pasts)
    result = Difference(metric.name, own, held, difference, role=role, capped_users=capped)
    if held is None or difference is None or error is None:
        return result
    rounding = 1e-9 * abs(held)  # which must not decide where every user is alike
    found = "better" if (difference > 0) == metric.more_is_better else "worse"
    half = always_valid_width(window.observations, alpha) * error + rounding
    fixed = fixed_horizon_width(alpha) * error + rounding
    return replace(
        result,
        low=difference - half,
        high=difference + half,
        verdict=found if abs(difference) > half else CANNOT_TELL,
        fixed_low=difference - fixed,
        fixed_high=difference + fixed,
        fixed_verdict=found if abs(difference) > fixed else CANNOT_TELL,
        p_value=p_value(difference, error + rounding),
        users_saved=1 - (error / plain) ** 2 if plain else 0.0,
    )
