"""What is promised for ever. Running this file renews the snapshot, from which nothing may go."""

import inspect
from pathlib import Path
from unittest.mock import MagicMock

import typer

import longgame
from longgame import explore, live
from longgame.cli.app import app
from longgame.serve.app import create_app

SNAPSHOT = Path(__file__).with_name("public_surface.txt")
NOT_MADE_BY_USERS = {"Belief", "Decision", "Evaluation", "EventLog", "Model", "Policy"}


def signature(function):
    kinds = {"VAR_KEYWORD": "**{}", "VAR_POSITIONAL": "*{}", "KEYWORD_ONLY": "{}="}
    parameters = inspect.signature(function).parameters.values()
    names = [kinds.get(each.kind.name, "{}").format(each.name) for each in parameters]
    return f"({', '.join(name for name in names if name != 'self')})"


def python_names():
    for module in (longgame, explore, live):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing) and issubclass(thing, Exception):
                yield path
                continue
            yield path if name in NOT_MADE_BY_USERS else path + signature(thing)
            yield from (f"{path}.{field}" for field in getattr(thing, "__dataclass_fields__", ()))
            for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                if not member.startswith("_") and not hasattr(tuple, member):
                    yield f"{path}.{member}{signature(value) if inspect.isroutine(value) else ''}"


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            yield f"longgame {name} {parameter.opts[0]}"


def routes():
    schema = create_app(MagicMock(), Path()).openapi()
    for path, methods in schema["paths"].items():
        yield from (f"{method.upper()} {path}" for method in methods)
    for name, body in schema["components"]["schemas"].items():
        yield from (f"{name} has {field}" for field in body.get("properties", ()))


def surface():
    return list(dict.fromkeys([*python_names(), *flags(), *routes()]))


def test_the_public_surface_is_the_one_on_record():
    assert surface() == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in surface()))
