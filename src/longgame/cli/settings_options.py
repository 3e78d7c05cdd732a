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
Steps = Annotated[int | None, typer.Option(help="Training steps. [default: 3000]")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same model. [default: 0]")]
Reward = Annotated[
    str | None, typer.Option(help="return, length, both or feedback. [default: both]")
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
    if reserved := _ARGUMENTS & set(settings):
        raise InputError(f"{min(reserved)!r} is not a setting. docs/settings.md lists them.")
    return settings


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return None if text.lower() == "none" else text
