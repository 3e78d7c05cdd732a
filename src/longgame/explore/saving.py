"""Saving a learner as plain data, so that it continues exactly where it stopped.

A file holds the class names and attributes of a learner's parts, which makes those names part of
the format. Code is never saved: users hand their own functions back to `load`.
"""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.errors import InputError, StorageError

KIND = "learner"
FORMAT_VERSION = 2

_CLASSES: dict[str, type["Part"]] = {}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Part:
    """Something whose attributes can be saved. `_rebuild` remakes those named in `_derived`.

    `_format_1` has the attributes that a class has gained since that format, with the values that
    make a part from such a file continue as it would have.
    """

    _derived: ClassVar[tuple[str, ...]] = ()
    _format_1: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("longgame."):
            _CLASSES[cls.__name__] = cls

    def _rebuild(self) -> None:
        pass


class Learner(Part):
    def save(self, path: str | Path) -> None:
        """Write everything learnt, and the random state, to one file that `load` opens.

        Args:
            path: The file, which is replaced whole or not at all.
        """
        arrays: dict[str, np.ndarray] = {}
        meta = _encode(self, "learner", arrays)
        write_archive(path, Archive(KIND, FORMAT_VERSION, meta, arrays))


def load(path: str | Path, **own_code: Any) -> Any:
    """Open a saved learner.

    Args:
        path: The file that the learner's `save` wrote.
        **own_code: Whatever code of your own it was made with, under the same names: `optimiser`,
            `random_action`, `features`, or `belief`, a new instance that receives the saved
            attributes.

    Returns:
        The learner, which continues exactly where it stopped.
    """
    archive = read_archive(path, KIND, FORMAT_VERSION)
    return _Decoder(path, archive, own_code).decode(archive.meta)


def _encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        key = f"{len(arrays)}:{name}"
        arrays[key] = value
        return {"array": key}
    if isinstance(value, list):
        return [_encode(item, name, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": _encode([list(item) for item in value.items()], name, arrays)}
    for tag, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return {tag: [_encode(item, name, arrays) for item in value]}
    if isinstance(value, np.random.Generator) and isinstance(value.bit_generator, np.random.PCG64):
        return {"generator": value.bit_generator.state}
    ours = _CLASSES.get(type(value).__name__) is type(value)
    if ours or (name == "belief" and hasattr(value, "__dict__")):
        fields = {
            field: _encode(item, field, arrays)
            for field, item in vars(value).items()
            if field not in getattr(value, "_derived", ())
        }
        return {"part": [type(value).__name__, fields]} if ours else {"own": [name, fields]}
    if callable(value):
        return {"function": name}
    raise InputError(
        f"Cannot save {name!r}, which holds a {type(value).__name__}. A saved learner holds only "
        "numbers, strings, numeric arrays, and lists, tuples, sets and dictionaries of them."
    )


class _Decoder:
    def __init__(self, path: str | Path, archive: Archive, own_code: Mapping[str, Any]) -> None:
        self._path, self._arrays, self._own_code = path, archive.arrays, own_code
        self._version = archive.version

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        [(tag, body)] = value.items()
        match tag:
            case "array":
                return self._arrays[body].copy()
            case "dict":
                return dict(self.decode(body))
            case "generator":
                rng = np.random.default_rng()
                rng.bit_generator.state = body
                return rng
            case "function":
                return self._given(body)
            case "own":
                return self._fill(self._given(body[0]), body[1])
            case "part" if body[0] in _CLASSES:
                return self._fill(object.__new__(_CLASSES[body[0]]), body[1])
            case _ if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](self.decode(body))
        raise StorageError(f"{self._path} holds a learner from a newer Longgame. Upgrade Longgame.")

    def _fill(self, target: Any, fields: Mapping[str, Any]) -> Any:
        if self._version == 1 and isinstance(target, Part):
            for kind in type(target).__mro__:
                vars(target).update(copy.deepcopy(vars(kind).get("_format_1", {})))
        for field, value in fields.items():
            has_own_function = value == {"function": field} and field in vars(target)
            if not has_own_function:
                vars(target)[field] = self.decode(value)
        if isinstance(target, Part):
            target._rebuild()
        return target

    def _given(self, name: str) -> Any:
        if name not in self._own_code:
            raise InputError(
                f"The learner in {self._path} was made with your own {name}, and files hold no "
                f"code. Pass it again: load(path, {name}=...)."
            )
        return self._own_code[name]
