"""Wording shared by the readers' errors and notes."""

from collections.abc import Iterable

_LONGEST_QUOTE = 60
_LONGEST_LIST = 12
_ARGUMENTS = {
    "--context-column": "context_columns",
    "--metric-column": "metric_columns",
    "--storage-option": "storage_options",
    "--feedback-value": "feedback_values",
    "--session-gap": "session_gap_minutes",
}


def option(flag: str) -> str:
    """A flag with its Python spelling: `--time-unit (time_unit= in Python)`."""
    argument = _ARGUMENTS.get(flag) or flag.lstrip("-").replace("-", "_")
    return f"{flag} ({argument}= in Python)"


def quoted(value: object) -> str:
    """A user's text, short and with control characters escaped, so that it is safe to print."""
    text = str(value)
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…")


def listed(values: Iterable[object]) -> str:
    everything = list(values)
    shown = ", ".join(map(quoted, everything[:_LONGEST_LIST]))
    hidden = len(everything) - _LONGEST_LIST
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown
