"""The `longgame` program: finds the commands, and turns a user's mistake into status 2."""

import importlib
import io
import pkgutil
import sys

import typer

from longgame.cli import commands
from longgame.cli.progress import stages_shown
from longgame.core.errors import LonggameError

app = typer.Typer(
    help="Learn recommendations that pay off later, judge them, serve them and keep exploring.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _program() -> None:
    pass


for _module in pkgutil.iter_modules(commands.__path__):
    app.command(_module.name)(
        importlib.import_module(f"{commands.__name__}.{_module.name}").command
    )


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack some of a title's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stages_shown():
            app(prog_name="longgame")
    except LonggameError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
