"""The live experiment in words, for the terminal and the page alike."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

Summary = Mapping[str, Any]  # as `longgame experiment --json` prints it

HEADER = "", "Longgame", "holdout", "difference", "at any time", "at one look", ""
_HEADLINES = {
    "better": "Longgame is doing better than the holdout.",
    "worse": "Longgame is doing worse than the holdout.",
    "mixed": "Longgame is doing better on one figure and worse on another.",
    "cannot tell": "We cannot tell yet whether Longgame differs from the holdout.",
}
_OWN_NAMES = "_per_user", "hours_to_return", "session_length", "active_share", "_retention"


def headline(summary: Summary) -> str:
    return _HEADLINES[summary["verdict"]]


def label(metric: str) -> str:
    """A caller's own name is left as it was sent."""
    return metric.replace("_", " ") if metric.endswith(_OWN_NAMES) else metric


def rows(summary: Summary) -> Iterator[list[str]]:
    yield ["users", *(f"{count:,}" for count in summary["users"].values()), "", "", "", ""]
    for each in summary["metrics"]:
        change = _figure(each, "difference", "+")
        if change and each["holdout"]:
            change += f" ({each['difference'] / abs(each['holdout']):+.1%})"
        has_role = summary["main_metric"] or each["role"] != "main"
        yield [
            label(each["metric"]) + (f" ({each['role']})" if has_role else ""),
            _figure(each, "longgame"),
            _figure(each, "holdout"),
            change,
            _interval(each, ""),
            _interval(each, "fixed_"),
            each["fixed_verdict" if summary["fixed_horizon"] else "verdict"],
        ]


def explanations(summary: Summary) -> Iterator[str]:
    if not summary["since"]:
        return
    period = f"from {_minute(summary['since'])} to {_minute(summary['until'])} UTC"
    yield f"This is experiment {summary['number']}, {period}."
    if summary["fixed_horizon"]:
        yield "The verdict is by the 95% intervals for one look, which must have been planned."
    else:
        yield "The verdict is by the 95% intervals that hold at any time, however often you look."
        if summary["fixed_verdict"] != summary["verdict"]:
            yield f"If this is the one look that you planned, it is: {summary['fixed_verdict']}."
    if len(summary["phases"]) > 1:
        shares = ", then ".join(f"{100 * phase['holdout']:g}%" for phase in summary["phases"])
        yield f"The holdout was {shares}. Users are compared with those who entered in their phase."
    first = summary["metrics"][0]
    if (first["users_saved"] or 0) >= 0.005:
        yield (
            "Differences are corrected for users' pasts (CUPED), which saves "
            f"{first['users_saved']:.0%} of the users for {label(first['metric'])}."
        )
    if capped := [each for each in summary["metrics"] if each["capped_users"]]:
        counts = ", ".join(
            f"{each['capped_users']:,} in {label(each['metric'])}" for each in capped
        )
        yield f"Users with extreme totals were capped: {counts}."


def _figure(metric: Summary, name: str, sign: str = "") -> str:
    """With enough places to show a change of about 1%."""
    if metric[name] is None:
        return ""
    size = abs(metric["holdout"] or metric["longgame"] or 1)
    return f"{metric[name]:{sign},.{min(max(3 - math.floor(math.log10(size)), 0), 8)}f}"


def _interval(metric: Summary, prefix: str) -> str:
    low, high = (_figure(metric, prefix + end, "+") for end in ("low", "high"))
    return f"{low} to {high}" if low else ""


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
