"""The methods, by the names that users give."""

from collections.abc import Mapping
from typing import Any

from longgame.core.errors import InputError
from longgame.offline.algorithm import Algorithm, TrainSettings
from longgame.offline.algorithms.bcq import BCQ
from longgame.offline.algorithms.ddpg import DDPG
from longgame.offline.algorithms.imitation import Imitation
from longgame.offline.algorithms.iql import IQL
from longgame.offline.algorithms.rebrac import ReBRAC
from longgame.offline.algorithms.resact import PAPER, ResAct, ResActSettings
from longgame.offline.algorithms.resact_items import ItemResAct
from longgame.offline.algorithms.td3 import TD3
from longgame.offline.algorithms.td3_bc import TD3BC
from longgame.offline.data import Shape

# Each name is a method, and the settings that the name itself fixes.
METHODS: dict[str, tuple[type[Algorithm], dict[str, Any]]] = {
    "resact": (ResAct, {}),
    "myopic": (ResAct, {"gamma": 0.0}),
    "imitation": (Imitation, {}),
    "cvae": (Imitation, {"vae": True}),
    "ddpg": (DDPG, {}),
    "td3": (TD3, {}),
    "td3+bc": (TD3BC, {}),
    "bcq": (BCQ, {}),
    "iql": (IQL, {}),
    "rebrac": (ReBRAC, {}),
}
_ALIASES = {"bc": "imitation"}


def method_name(name: str) -> str:
    lowered = str(name).lower()
    known = _ALIASES.get(lowered, lowered)
    if known not in METHODS:
        raise InputError(f"There is no algorithm {name!r}. Choose from: {', '.join(METHODS)}.")
    return known


def method_settings(
    name: str,
    given: Mapping[str, Any],
    preset: str | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> TrainSettings:
    """What was given, over the preset, over `defaults`."""
    method, fixed = METHODS[name]
    if preset is not None and (preset != "paper" or method is not ResAct):
        raise InputError(f"There is no preset {preset!r} for {name}. Only resact has one: 'paper'.")
    paper = PAPER if preset else {}
    return method.Settings.checked({**(defaults or {}), **paper, **given, **fixed})


def build(name: str, settings: TrainSettings, shape: Shape) -> Algorithm:
    if isinstance(settings, ResActSettings) and shape.has_items and settings.catalogue_likelihood:
        return ItemResAct(settings, shape)
    return METHODS[name][0](settings, shape)
