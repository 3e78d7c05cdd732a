"""Every public name is in the API reference, and documents its arguments and its result."""

import dataclasses
import inspect
import re
from functools import cached_property
from pathlib import Path

import pytest
from test_public_surface import NOT_MADE_BY_USERS

import longgame
from longgame import explore, live

MODULES = longgame, live, explore
REFERENCE = Path(__file__).parents[1] / "docs/api"


def faults_of_call(function, text, has_result=True):
    signature = inspect.signature(function)
    described = set(re.findall(r"^ {4}\*{0,2}(\w+)(?: \(.*\))?:", text, re.MULTILINE))
    for name in signature.parameters:
        if name not in {"self", "cls", *described} and not name.startswith("_"):
            yield f"has nothing on its argument {name}"
    returns = has_result and signature.return_annotation not in (None, "None")
    if returns and not re.search(r"^(Returns|Yields):", text, re.MULTILINE):
        yield "does not say what it returns"


def faults(name, thing):
    if not (text := inspect.getdoc(thing)) or text.startswith(f"{name}("):
        yield f"{name} has no docstring"
    elif not inspect.isclass(thing):
        yield from (f"{name} {fault}" for fault in faults_of_call(thing, text))
    elif not issubclass(thing, Exception):
        if name not in NOT_MADE_BY_USERS or dataclasses.is_dataclass(thing):
            text += f"\n{inspect.getdoc(thing.__init__)}"
            yield from (f"{name} {fault}" for fault in faults_of_call(thing, text, False))
        for member, value in inspect.getmembers(thing):
            if member.startswith("_") or hasattr(tuple, member):
                continue
            if inspect.isroutine(value) and not isinstance(value, cached_property):
                yield from faults(f"{name}.{member}", value)
            elif isinstance(value, property | cached_property) and not inspect.getdoc(value):
                yield f"{name}.{member} has no docstring"


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_public_names_document_their_arguments_and_results(module):
    found = [fault for name in module.__all__ for fault in faults(name, getattr(module, name))]
    assert not found, "\n".join(found)


def test_a_gap_in_a_docstring_is_found():
    def scale(x: float, by: float) -> float:
        """Scale a number.

        Args:
            x: The number.
        """

    assert list(faults("scale", scale)) == [
        "scale has nothing on its argument by",
        "scale does not say what it returns",
    ]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_public_names_are_in_the_reference(module):
    page = REFERENCE / f"{module.__name__.rpartition('.')[2]}.md"
    listed = re.findall(r"^::: (\S+)", page.read_text("utf-8"), re.MULTILINE)
    names = {path.rpartition(".")[2] for path in listed}
    assert module.__name__ in listed or set(module.__all__) <= names
