"""The report's sentences, shared by the page and the command line.

Each function takes what `fit` reports, or the smaller findings of `evaluate`. A report saved by an
earlier release has no "step", "effects", "relevance" or "positions".
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

Report = Mapping[str, Any]

_ASSOCIATIONS = "Effects here are associations"
_ADVICE = {
    "better": "Ship this model to a test.",
    "worse": "Do not ship this model.",
    "cannot tell": "This log does not vouch for the model.",
}
_ROLES = "user", "item", "time", "feedback", "session", "propensity", "request", "position", "score"
_AGREE, _PARTLY_AGREE = 0.6, 0.3  # correlations between the halves
_PERSONAL = "taste", "uptake", "history"  # the parts of a value that vary by user


class Opening(NamedTuple):
    """What to do and why, in the order in which it is said."""

    caveat: str | None
    advice: str
    summary: str
    remedy: str | None
    tone: str  # "good", "doubt" or "bad"


def opening(report: Report) -> Opening:
    step, summary, caveat = report.get("step", {}), report["summary"], None
    if summary.startswith(_ASSOCIATIONS):
        first, stop, summary = summary.partition(". ")
        caveat = first + stop.strip()
    elif is_one_step(report):
        caveat = "This log names no users, so the reward here is immediate feedback alone."
    elif step.get("log_kind") == "choices" and report["effects"]:
        caveat = f"{_ASSOCIATIONS}: this log seems to record what people chose, not what they saw."
    tone = {"better": "good", "worse": "bad"}.get(report["verdict"], "doubt")
    is_fragile = is_on_step(report) and step["confounding"]["is_fragile"]
    if tone == "good" and (is_fragile or step.get("log_kind") == "choices"):
        tone = "doubt"
    advice = step.get("advice") or _ADVICE[report["verdict"]]
    return Opening(caveat, advice, summary, report["remedy"], tone)


def is_on_step(report: Report) -> bool:
    """Whether the verdict is on the step, with that on the served list as a second opinion."""
    return "served_list" in report and report["served_list"]["summary"] != report["summary"]


def has_step_figures(report: Report) -> bool:
    """Not where the log kept the verdict itself from giving a number."""
    return "trade_off" in report.get("step", {}) and bool(
        report["estimates"] or not is_on_step(report)
    )


def is_one_step(report: Report) -> bool:
    """Whether the log names no users, so that nobody can be seen to stay or return."""
    return "log" in report and report["log"]["columns"]["user"] is None


def is_stepped(report: Report) -> bool:
    """Whether the model's lists differ from the order of relevance."""
    return bool(report["departure"]["places"] or report.get("step", {}).get("strength"))


def robustness_sentence(report: Report) -> str | None:
    """For a verdict that is not fragile. The summary of a fragile one says this itself."""
    if not is_on_step(report) or report["verdict"] == "cannot tell":
        return None
    found = report["step"]["confounding"]
    if found["is_fragile"]:
        return None
    return (
        f"To undo the verdict, a hidden cause would have to explain {found['robustness']:.1%} of "
        "the variation in both what was shown and what followed."
    )


def lists_sentence(report: Report) -> str:
    """What the model does to a list, and what that costs in relevance."""
    places, hits = report["departure"]["places"], report["hit_rate"]
    step, changes = report.get("step", {}), []
    if places:
        changes.append(
            "The policy fills the first " + ("place" if places == 1 else f"{places} places")
        )
    if strength := step.get("strength"):
        changes.append(f"The step moves valuable items up the list, at strength {strength:.3g}")
    # On a ranker's log, a hit is agreement with that ranker, and says nothing of what was liked.
    is_shown = step.get("log_kind") == "impressions"
    item = "The item that your ranker showed" if is_shown else "The user's next item"
    found = f"{item} is in the top ten {hits['served']:.1%} of the time"
    if not changes and not hits["recent_popularity"]:  # it was not measured
        return f"{found}."
    if not changes:
        return f"{found}, against {hits['recent_popularity']:.1%} for a list of what is popular."
    return f"{'. '.join(changes)}. {found}, against {hits['behaviour']:.1%} by relevance alone."


def agreement_sentence(effects: Report) -> str:
    agreement = effects["agreement"]
    if agreement is None:
        return "At least one of two halves of the users, taken alone, shows no effects at all."
    halves = "Two halves of the users, taken separately,"
    figure = f"on which items are good (correlation {agreement:z.2f})"
    if agreement >= _AGREE:
        return f"{halves} agree {figure}."
    if agreement >= _PARTLY_AGREE:
        return f"{halves} agree only in part {figure}. Do not act on one item's figure."
    return f"{halves} do not agree {figure}. Treat the order of the items as noise."


def halves_disagree(effects: Report) -> bool:
    return effects["agreement"] is None or effects["agreement"] < _PARTLY_AGREE


def bias_sentence(report: Report) -> str | None:
    """Where the log has a fault that no narrow interval makes up for."""
    if is_on_step(report) and report["reason"] == "poor overlap":
        return "Do not act on these figures. They may only reflect who was shown each item."
    if report.get("step", {}).get("confounding", {}).get("fails_placebo"):
        return (
            "Do not act on these figures. Items seem to affect even the session before they were "
            "shown, so something else is at work."
        )
    return None


def personal_sentence(report: Report) -> str | None:
    """Why a step can gain while no item does on average."""
    squares = {name: sd**2 for name, sd in report["effects"]["spread"].items()}
    personal = sum(squares.get(name, 0) for name in _PERSONAL)
    if not report["step"]["strength"] or personal <= sum(squares.values()) / 2:
        return None
    return (
        "Most of the step's value depends on who is shown an item and what they have had lately. "
        "These averages over all users do not show that part."
    )


def no_effects_sentence(report: Report) -> str:
    if "step" not in report:
        return "An earlier release fitted this model, and learnt no effects. Fit it again for them."
    if not report["settings"]["value_model"]:
        return "This model was fitted with value_model off, so it has no effects."
    return "This log is too small to learn effects from."


def effects_unit(report: Report) -> str:
    unit: str = report["effects"]["unit"]
    return unit.replace(" in 30 days", "") if is_one_step(report) else unit


def effects_heading(report: Report) -> str:
    outcome = (report.get("effects") or {}).get("unit", "visits").split(" in 30 days")[0]
    if outcome == "visits":
        return "What brings users back, and what drives them away"
    return f"What raises {outcome}, and what lowers it"


def columns_read(columns: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each role that a column of the log was taken for, with that column's name."""
    taken = [(role, columns[role]) for role in _ROLES if columns.get(role)]
    return taken + [("metric", name) for name in columns.get("metrics", ())]


def number(value: float) -> str:
    """About three digits, with no exponent unless it is tiny."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def percent(value: float) -> str:
    return f"{value:+z,.{0 if abs(value) >= 0.0995 else 1}%}"
