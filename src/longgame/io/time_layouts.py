"""From the shape of a written time, such as "00/00/0000 0:00 PM", to a format Polars can parse."""

import re
from dataclasses import dataclass

import polars as pl

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
# Only abbreviations that logs use for one zone: IST, say, has three meanings.
_ZONE_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2,
    "EEST": 3, "MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4,
    "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}  # fmt: skip

_DATES = {
    r"0000([-/.])00?[-/.]00?": r"%Y\1%m\1%d",
    r"00000000": "%Y%m%d",
    r"00?([-/.])00?[-/.]0000": r"{first}\1{second}\1%Y",
    r"00?([-/.])00?[-/.]00": r"{first}\1{second}\1%y",
    rf"00?(\.?[-/ ]?){_MONTH}(\.?,?[-/ ]?)0000": r"%d\1%B\2%Y",
    rf"00?([-/ ]){_MONTH}([-/ ])00": r"%d\1%B\2%y",
    rf"{_MONTH}(\.?[-/ ]+)00?(,?[-/ ])0000": r"%B\1%d\2%Y",
    rf"0000([-/ ]){_MONTH}([-/ ])00?": r"%Y\1%B\2%d",
    rf"{_MONTH} +00?": "%B %d",  # the year follows the clock, as `date` prints it
}
_TIME = re.compile(
    rf"(?P<weekday>{_WEEKDAY}(?P<comma>,?) )?(?P<date>{'|'.join(_DATES)})"
    r"(?:(?P<between>[T_:]|,? +(?:at |- )?|-)"
    r"(?P<clock>00?(?P<colon>[:.])00(?P<seconds>[:.]00)?|000000)(?P<fraction>[.,]0+)?"
    r"(?P<half>\s?[ap]m)?)?"
    r"(?P<before_zone> ?)(?P<zone>[a-z]{1,4}|[a-z]+/[a-z_/]+)?(?P<offset>[+-]00(?::?00)?)?"
    r"(?P<remark>\[[\w/+-]+\]| \([a-z ]+\)| [a-z]{3,4})?(?P<year> 0000)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TimeLayout:
    """A strftime format, and the zone that its clock is in where the format has no offset."""

    format: str
    hours_ahead: int = 0
    zone: str | None = None


def shapes(texts: pl.Series) -> pl.Series:
    return texts.str.replace_all("[0-9]", "0")


def layouts_of_format(pattern: str, texts: pl.Series) -> list[TimeLayout]:
    """What a format means to Python. Polars skips %Z, and takes %f for a count of nanoseconds."""
    pattern = re.sub(r"[.,]%f", "%.f", pattern)
    patterns = dict.fromkeys(pattern.replace("%f", f"%{digits}f") for digits in (3, 6, 9))
    if "%Z" not in pattern or "%z" in pattern:
        return [TimeLayout(each) for each in patterns]
    words = texts.str.extract_all(r"[A-Za-z_]+(?:/[A-Za-z_]+)*").explode().drop_nulls().unique()
    zones = {word: (_ZONE_HOURS[word], None) for word in words.sort() if word in _ZONE_HOURS}
    places = {word: (0, word) for word in words.sort() if "/" in word}
    return [
        TimeLayout(each.replace("%Z", word), *zone)
        for word, zone in (zones | places).items()
        for each in patterns
    ]


def layout_of(shape: str, day_first: bool) -> TimeLayout | None:
    """None if the shape is not that of a date."""
    parts = _TIME.fullmatch(shape)
    if not parts:
        return None
    date = next(
        found.expand(template)
        for pattern, template in _DATES.items()
        if (found := re.fullmatch(pattern, parts["date"], re.IGNORECASE))
    )
    first, second = ("%d", "%m") if day_first else ("%m", "%d")
    text = f"%A{parts['comma']} " if parts["weekday"] else ""
    text += date.format(first=first, second=second)
    if parts["clock"]:
        hour, colon = "%I" if parts["half"] else "%H", parts["colon"] or ""
        text += f"{parts['between']}{hour}{colon}%M"
        text += f"{colon}%S" if parts["seconds"] or not colon else ""
        fraction = parts["fraction"] or ""
        text += f",%{len(fraction) - 1}f" if "," in fraction else "%.f" if fraction else ""
        text += f"{parts['half'][:-2]}%p" if parts["half"] else ""
    zone = parts["zone"] or ""
    text += parts["before_zone"] + zone + ("%#z" if parts["offset"] else "")
    text += (parts["remark"] or "") + (" %Y" if parts["year"] else "")
    if "%y" not in text.lower() or (parts["remark"] and not parts["offset"]):
        return None
    if "/" in zone and not parts["offset"]:
        return TimeLayout(text, zone=zone)
    hours = _ZONE_HOURS.get(zone.upper() or "UTC")
    return None if hours is None else TimeLayout(text, 0 if parts["offset"] else hours)
