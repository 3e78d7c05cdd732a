"""Telling of long stages. They go to the logger "longgame", which is silent until it is set up."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Part = TypeVar("Part")
logger = logging.getLogger("longgame")
_SECONDS_BETWEEN_LINES = 10


def counted(label: str, parts: Iterable[Part], total: int) -> Iterator[Part]:
    """Pass `parts` on, saying now and then how far they have got."""
    start = said = time.monotonic()
    for done, part in enumerate(parts, 1):
        if done < total and (now := time.monotonic()) - said >= _SECONDS_BETWEEN_LINES:
            left, said = (now - start) / done * (total - done), now
            logger.info("%s: %.0f%%, about %.0f s left", label, 100 * done / total, left)
        yield part
