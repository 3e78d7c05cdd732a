"""The report's figures as rows of text. Those with an interval also know where to draw it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from longgame.report.wording import (
    Report,
    has_step_figures,
    is_on_step,
    is_one_step,
    number,
    percent,
)

_ESTIMATORS = {
    "combined": "Combined",
    "served_list": "The served list",
    "doubly_robust": "Doubly robust",
    "fqe": "Fitted Q evaluation",
    "snis": "Self-normalised IS",
    "ncis": "NCIS (of one decision)",
}
_GUARDRAILS = {
    "return_hours": ("Time to return, typical hours", ",.1f"),
    "session_length": ("Session length, events", ",.2f"),
    "feedback": ("Immediate feedback, mean", ".3g"),
    "hit_rate": ("Next item in the top ten", ".1%"),
    "catalogue_coverage": ("Share of the catalogue shown", ".1%"),
}
_MEASURES = {
    "return": "Visits a month",
    "length": "Events a session",
    "feedback": "Feedback a session",
    "custom": "Your reward a session",
}
_USERS = {
    "first sessions": "New: sessions 1 to 3",
    "regular": "Regular: sessions 4 to 10",
    "long-standing": "Long-standing: later ones",
}
_MODELS = {"model": "Longgame", "item to item": "Item to item"}
_MOST_CATEGORIES = 14  # more are cut to the clearest each way, with the rest folded away


class Row(NamedTuple):
    """An estimate with its 95% interval. `cells` go between the name and the bar."""

    name: str
    estimate: float
    low: float
    high: float
    text: str
    span: str
    cells: Sequence[str] = ()

    @property
    def side(self) -> str:
        return "up" if self.low > 0 else "down" if self.high < 0 else "unclear"


class Effects(NamedTuple):
    """Of the items, or of one column's categories. `shown` is empty if none is clear of zero."""

    name: str
    shown: list[Row]
    every: list[Row]

    @property
    def reach(self) -> float:
        """Half the width of a typical interval, to two digits."""
        return float(f"{median(row.high - row.low for row in self.every) / 2:.2g}")


def scale_of(rows: Sequence[Row]) -> Callable[[float], float]:
    """From a value to a percentage of the width that the rows' intervals and zero span."""
    least, most = min(0, *(row.low for row in rows)), max(0, *(row.high for row in rows))
    return lambda value: round(100 * (value - least) / (most - least or 1), 1)


def category_effects(effects: Report) -> list[Effects]:
    tables = []
    for name, records in effects["categories"].items():
        every = _effect_rows(records)
        shown = _clearest(every, _MOST_CATEGORIES // 2)
        tables.append(
            Effects(name, every if shown and len(every) <= _MOST_CATEGORIES else shown, every)
        )
    return sorted(tables, key=lambda table: not table.shown)


def item_effects(effects: Report) -> Effects:
    every = _effect_rows(effects["best"] + effects["worst"])
    return Effects("item", _clearest(every, 5), every)


def trade_off_rows(report: Report) -> list[Row]:
    """The bars are of the relative change. The cells have the level now and the change in units."""
    if not has_step_figures(report):
        return []
    floors, rows = report.get("settings", {}).get("floors") or {}, []
    for each in report["step"]["trade_off"]:
        if is_one_step(report) and each["kind"] in ("return", "length"):
            continue
        name = _MEASURES.get(each["kind"], f"{each['kind']} a session")
        if is_one_step(report):
            name = name.removesuffix("session") + "request"
        if each["kind"] in floors:
            name += f" (floor {100 * floors[each['kind']]:.4g}%)"
        change = _row("", each["change"], _alike([each["change"]]))
        cells = number(each["logged"]), f"{change.text} ({change.span})"
        rows.append(_row(name, each["lift"], percent, cells))
    return rows


def who_gains_rows(report: Report) -> list[Row]:
    return [
        _row(_USERS.get(each["users"], each["users"]), lift, percent, [f"{each['sessions']:,}"])
        for each in (report["step"]["who_gains"] if has_step_figures(report) else [])
        if not is_one_step(report) and (lift := each["lift"])
    ]


def curve_rows(report: Report) -> Iterator[tuple[str, ...]]:
    """Strength, hit rate, gain, its interval, and what became of that strength."""
    step = report["step"]
    for point in step["curve"]:
        gain, fate = _change("", point), "" if point["allowed"] else "ruled out"
        fate = "chosen" if point["strength"] == step["strength"] else fate
        yield f"{point['strength']:.3g}", f"{point['hit_rate']:.1%}", gain.text, gain.span, fate


def relevance_rows(report: Report) -> list[Row]:
    """The bars are of the hit rate. The cells have NDCG and coverage."""
    rows = []
    for name, each in report.get("relevance", {}).get("models", {}).items():
        ndcg = _row("", each["ndcg"], "{:.3f}".format, middle="mean")
        cells = f"{ndcg.text} ({ndcg.span})", f"{each['coverage']:.1%}"
        label = _MODELS.get(name, name.capitalize())
        rows.append(_row(label, each["hit_rate"], "{:.1%}".format, cells, "mean"))
    return rows


def position_rows(report: Report) -> list[Row]:
    return [
        _row(f"Position {each['position']}", each, "{:.2f}".format, middle="attention")
        for each in report.get("positions", [])
    ]


def estimate_rows(report: Report) -> Iterator[tuple[str, str, str, str, str]]:
    """Estimator, the log's value, the policy's, the change, and its interval."""
    for name, estimate in report["estimates"].items():
        label = "The step" if name == "combined" and is_on_step(report) else _ESTIMATORS[name]
        change = _change(label, estimate)
        logged, policy = number(estimate["logged"]), number(estimate["policy"])
        yield label, logged, policy, change.text, change.span


def guardrail_rows(report: Report) -> Iterator[tuple[str, str, str, str]]:
    """What is measured, the log's figure, the served list's, and its interval, where known."""
    for name, (label, style) in _GUARDRAILS.items():
        if is_one_step(report) and name in ("return_hours", "session_length"):
            continue
        if (pair := report["guardrails"].get(name)) and pair["policy"] is not None:
            low, high = pair.get("low"), pair.get("high")
            span = "" if low is None else f"{low:{style}} to {high:{style}}"
            yield label, f"{pair['logged']:{style}}", f"{pair['policy']:{style}}", span


def _effect_rows(records: Sequence[Mapping[str, Any]]) -> list[Row]:
    text = _alike(records)
    return [
        _row(each.get("title") or each["name"], each, text, [f"{each['events']:,}"], "effect")
        for each in sorted(records, key=lambda each: -each["effect"])
    ]


def _clearest(rows: Sequence[Row], most: int) -> list[Row]:
    """Up to `most` each way whose intervals are furthest from zero, in the order given."""
    up = sorted((row for row in rows if row.side == "up"), key=lambda row: -row.low)
    down = sorted((row for row in rows if row.side == "down"), key=lambda row: row.high)
    return [row for row in rows if row in up[:most] or row in down[:most]]


def _change(name: str, estimate: Mapping[str, Any]) -> Row:
    if estimate["lift"]:
        return _row(name, estimate["lift"], percent)
    return _row(name, estimate["difference"], _alike([estimate["difference"]]))


def _alike(intervals: Sequence[Mapping[str, Any]]) -> Callable[[float], str]:
    """One number of decimals for all, so that a thousandth beside ±200 reads as 0."""
    reach = max((max(-each["low"], each["high"]) for each in intervals), default=0)
    digits = next((n for n in range(6) if reach * 10**n >= 50), 6)
    return lambda value: f"{value:+,.{digits}f}" if round(value, digits) else "0"


def _row(
    name: str,
    figures: Mapping[str, Any],
    text: Callable[[float], str],
    cells: Sequence[str] = (),
    middle: str = "estimate",
) -> Row:
    value, low, high = figures[middle], figures["low"], figures["high"]
    return Row(name, value, low, high, text(value), f"{text(low)} to {text(high)}", cells)
