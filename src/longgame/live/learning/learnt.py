"""All that traffic has taught one model, and its snapshot. It holds sums, and no user's rows."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from longgame.core.archive import checksum
from longgame.live.learning.responses import Responses
from longgame.value.features import ValueFeatures

_FORMAT = 1
_FACTS = "position", "erasures", "rows", "matured", "slots", "unseen_sd"


class Learnt(NamedTuple):
    """As of a `position` of the store, and of its mark of `erasures`."""

    position: int = 0
    erasures: int = 0
    rows: int = 0  # of traffic
    matured: int = 0  # those whose returns are in the posterior
    slots: tuple[str, ...] = ()  # the items that have gained a weight of their own
    unseen_sd: float = 0.0
    weights: np.ndarray | None = None  # the mean and each draw; None leaves the model's own
    responses: Responses = Responses.none()

    def to_bytes(self) -> bytes:
        header = json.dumps([_FORMAT, *(getattr(self, name) for name in _FACTS)])
        arrays = self.responses._asdict()
        arrays |= {} if self.weights is None else {"weights": np.ascontiguousarray(self.weights)}
        text = checksum(header, arrays) + header
        return save(arrays | {"header": np.frombuffer(text.encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, contents: bytes) -> "Learnt | None":
        """None if it is damaged or of another format, since it can always be learnt again."""
        try:
            arrays = load(contents)
            text = arrays.pop("header").tobytes().decode()
            version, *facts = json.loads(text[64:])
        except (SafetensorError, KeyError, ValueError):
            return None
        if version != _FORMAT or text[:64] != checksum(text[64:], arrays):
            return None
        weights = arrays.pop("weights", None)
        learnt = cls(*facts, weights=weights, responses=Responses(**arrays))  # type: ignore[misc]
        return learnt._replace(slots=tuple(learnt.slots))


def with_slots(features: ValueFeatures, items: np.ndarray) -> ValueFeatures:
    """The features, with one more weight for each of `items`."""
    slot = features.slot.copy()
    slot[items] = slot.max() + 1 + np.arange(len(items))
    return replace(features, slot=slot)
