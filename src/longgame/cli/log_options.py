"""The flags of every command that reads a log, declared once.

@with_log_options
def command(log: LogArgument, options: LogOptions) -> None:
    events = options.read(log)
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from longgame.core.errors import InputError

if TYPE_CHECKING:
    from longgame.data.event_log import EventLog

LogArgument = Annotated[
    str, typer.Argument(metavar="LOG", help="A file, folder, quoted glob or s3:// address.")
]


def _flag(name: str, metavar: str, description: str) -> Any:
    return typer.Option(name, metavar=metavar, help=description, show_default=False)


@dataclass(frozen=True)
class LogOptions:
    """Each field is a flag, and None where the user left it out."""

    user_column: Annotated[
        str | None, _flag("--user-column", "NAME", "Who acted: a name, a number, or none.")
    ] = None
    item_column: Annotated[str | None, _flag("--item-column", "NAME", "What they acted on.")] = None
    time_column: Annotated[str | None, _flag("--time-column", "NAME", "When they did.")] = None
    feedback_column: Annotated[
        str | None, _flag("--feedback-column", "NAME", "A rating, click or kind of event; or none.")
    ] = None
    session_column: Annotated[
        str | None, _flag("--session-column", "NAME", "Session ids, to use instead of gaps.")
    ] = None
    propensity_column: Annotated[
        str | None,
        _flag("--propensity-column", "NAME", "The chance that the item was shown; or none."),
    ] = None
    context_columns: Annotated[
        list[str] | None,
        _flag("--context-column", "NAME", "A feature of the request. May be repeated."),
    ] = None
    request_column: Annotated[
        str | None, _flag("--request-column", "NAME", "Which list an item was shown in; or none.")
    ] = None
    position_column: Annotated[
        str | None, _flag("--position-column", "NAME", "Its place in that list; or none.")
    ] = None
    score_column: Annotated[
        str | None, _flag("--score-column", "NAME", "Your ranker's score for it; or none.")
    ] = None
    metric_columns: Annotated[
        list[str] | None,
        _flag("--metric-column", "NAME", "An outcome, such as revenue. May be repeated."),
    ] = None
    clicks: Annotated[
        str | None, _flag("--clicks", "FILE", "The clicks, if the log holds only impressions.")
    ] = None
    since: Annotated[
        str | None, _flag("--since", "TIME", "Read events from this time on, as in 2024-03-01.")
    ] = None
    until: Annotated[str | None, _flag("--until", "TIME", "Read events before this time.")] = None
    session_gap_minutes: Annotated[
        float | None,
        _flag("--session-gap", "MINUTES", "A longer pause ends a session. [default: 30]"),
    ] = None
    date_order: Annotated[
        str | None, _flag("--date-order", "ORDER", "day-first or month-first, for 01/02/2024.")
    ] = None
    time_unit: Annotated[
        str | None, _flag("--time-unit", "UNIT", "s, ms, us, ns, minutes, hours, days or excel.")
    ] = None
    time_format: Annotated[
        str | None, _flag("--time-format", "FORMAT", "A strftime format for unusual times.")
    ] = None
    decimal_mark: Annotated[
        str | None, _flag("--decimal-mark", "MARK", "'.' or ',', for feedback such as 1,234.")
    ] = None
    feedback_values: Annotated[
        list[str] | None,
        _flag("--feedback-value", "WORD=NUMBER", "What a word is worth. May be repeated."),
    ] = None
    encoding: Annotated[
        str | None, _flag("--encoding", "NAME", "The text's encoding. [default: utf-8]")
    ] = None
    decisions: Annotated[
        str | None, _flag("--decisions", "FILE", "The items shown, from `dump --decisions`.")
    ] = None

    storage_options: Annotated[
        list[str] | None,
        _flag("--storage-option", "KEY=VALUE", "For s3:// and gs://. May be repeated."),
    ] = None

    def arguments(self) -> dict[str, Any]:
        """The flags that were given, as keyword arguments of `read_log`."""
        given = {name: value for name, value in asdict(self).items() if value not in (None, [])}
        if self.feedback_values:
            given["feedback_values"] = dict(map(_word_and_value, self.feedback_values))
        if self.storage_options:
            if not all("=" in pair for pair in self.storage_options):
                raise InputError("--storage-option takes KEY=VALUE, such as aws_region=eu-west-1.")
            given["storage_options"] = dict(pair.split("=", 1) for pair in self.storage_options)
        return given

    def read(self, source: str, ray: str | None = None) -> "EventLog":
        from longgame.data.read import read_log

        return read_log(source, ray=ray, **self.arguments())


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show the command's `LogOptions` parameter as flags, and hand it their values."""
    own = inspect.signature(command, eval_str=True).parameters.values()
    (target,) = (parameter.name for parameter in own if parameter.annotation is LogOptions)
    flags = inspect.signature(LogOptions).parameters
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in (*own, *flags.values())
        if parameter.name != target
    ]

    @functools.wraps(command)
    def with_flags(**values: Any) -> None:
        options = LogOptions(**{name: values.pop(name) for name in flags})
        command(**values, **{target: options})

    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _word_and_value(pair: str) -> tuple[str, float]:
    word, _, number = pair.rpartition("=")
    try:
        return word, float(number if word else "")
    except ValueError:
        raise InputError(
            f"--feedback-value takes WORD=NUMBER, such as purchase=5, not {pair!r}."
        ) from None
