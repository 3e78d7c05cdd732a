"""Settings from a TOML file and from `--set`, for the commands that train."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from longgame.core.errors import InputError

_ARGUMENTS = {"log", "out", "callback", "ray", "items", "users", "item_vectors"}

SettingsFile = Annotated[
    Path | None,
    typer.Option("--settings", metavar="FILE", help="TOML, such as a run's settings.toml."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Any one setting. May be repeated."),
]
Steps = Annotated[
    int | None, typer.Option(help="The most steps of each phase of training. [default: 3000]")
]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same model. [default: 0]")]
Reward = Annotated[
    str | None,
    typer.Option(
        help="return, length, both, feedback or a metric; or weights, such as "
        "return=0.7,revenue=0.3. [default: both]"
    ),
]
RayAddress = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="A Ray cluster to share the work.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]


def gather(file: Path | None, assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Flags override `--set`, which overrides the file."""
    settings: dict[str, Any] = {}
    if file is not None:
        try:
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the settings in {file}: {error}.") from error
    for assignment in assignments or ():
        name, is_pair, text = assignment.partition("=")
        if not is_pair:
            raise InputError(f"--set takes NAME=VALUE, such as gamma=0.8, not {assignment!r}.")
        settings[name.strip().replace("-", "_")] = _value(text.strip())
    settings |= {name: value for name, value in flags.items() if value is not None}
    if isinstance(reward := settings.get("reward"), str) and "=" in reward:
        settings["reward"] = assigned("--reward", [reward], float)
    if reserved := _ARGUMENTS & set(settings):
        raise InputError(f"{min(reserved)!r} is not a setting. docs/settings.md lists them.")
    return settings


def assigned(flag: str, given: list[str] | None, kind: type) -> dict[str, Any] | None:
    """NAME=NUMBER pairs, from a flag that may be repeated or hold several with commas between."""
    if given is None:
        return None
    pairs = [pair.rpartition("=") for each in given for pair in each.split(",")]
    try:
        return {name.strip(): kind(number if name else "") for name, _, number in pairs}
    except ValueError:
        raise InputError(f"{flag} takes NAME=NUMBER, not {','.join(given)!r}.") from None


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return None if text.lower() == "none" else text
