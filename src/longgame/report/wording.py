"""The report's figures as text, shared by the page and the command line."""

from collections.abc import Iterator, Mapping
from typing import Any

ESTIMATORS = {
    "combined": "Combined (the verdict's)",
    "served_list": "The served list",
    "doubly_robust": "Doubly robust",
    "fqe": "Fitted Q evaluation",
    "snis": "Self-normalised IS",
    "ncis": "NCIS (a step, not a value)",
}
_PAIRS = {
    "return_hours": ("Time to return, typical hours", ",.1f"),
    "session_length": ("Session length, events", ",.2f"),
    "feedback": ("Immediate feedback, mean", ".3g"),
    "hit_rate": ("Next item in the top ten", ".1%"),
    "catalogue_coverage": ("Share of the catalogue shown", ".1%"),
}


def estimate_rows(report: Mapping[str, Any]) -> Iterator[tuple[str, str, str, str, str]]:
    """Estimator, the log's value, the policy's, the change, and its interval."""
    for name, estimate in report["estimates"].items():
        change, style = (
            (estimate["lift"], "+.1%") if estimate["lift"] else (estimate["difference"], "+.3g")
        )
        values = f"{estimate['logged']:.3g}", f"{estimate['policy']:.3g}"
        yield ESTIMATORS[name], *values, f"{change['estimate']:{style}}", _span(change, style)


def guardrail_rows(report: Mapping[str, Any]) -> Iterator[tuple[str, str, str, str]]:
    """What is measured, the log's figure, the policy's, and its interval."""
    figures = report["guardrails"]
    for name, (label, style) in _PAIRS.items():
        if pair := figures.get(name):
            policy = "unknown" if pair["policy"] is None else f"{pair['policy']:{style}}"
            yield label, f"{pair['logged']:{style}}", policy, _span(pair, style)
    if "distance_from_logged" in figures:
        yield "Choices that differ from the log's", "", f"{figures['distance_from_logged']:.0%}", ""
    if "effective_sample_size" in figures:
        size = f"{figures['effective_sample_size']:,.0f}"
        yield "Effective sample size, decisions", f"{report['decisions']:,}", size, ""


def departure_sentence(report: Mapping[str, Any]) -> str:
    departure, hits = report["departure"], report["hit_rate"]
    places = {0: "none of the places", 1: "the first place", 10: "every place"}.get(
        departure["places"], f"the first {departure['places']} places"
    )
    rest = "" if departure["places"] == 10 else ", and the reconstructed behaviour the rest"
    seen = "may be shown again" if departure["repeats_allowed"] else "are left out"
    return (
        f"The policy fills {places} of a list{rest}. Items that a user has seen {seen}. On the "
        f"test period, the next item was in the served top ten "
        f"{hits['served']:.1%} of the time, against {hits['behaviour']:.1%} for the reconstructed "
        f"behaviour and {hits['recent_popularity']:.1%} for recent popularity."
    )


def _span(interval: Mapping[str, Any], style: str) -> str:
    if interval.get("low") is None:
        return ""
    return f"{interval['low']:{style}} to {interval['high']:{style}}"
