"""Progress on standard error: a bar on a terminal, and a few plain lines elsewhere."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from longgame.core.stages import logger

if TYPE_CHECKING:
    from longgame.offline.loop import Callback, Progress

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def stages_shown() -> Iterator[None]:
    handler = _Stages(logging.INFO)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Stages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


@contextmanager
def training_progress(label: str = "Training") -> Iterator["Callback"]:
    if not sys.stderr.isatty():
        yield _Lines(label)
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda at: bar.update(task, completed=at.step, total=at.steps)


class _Lines:
    """With no time left, since a phase of training may stop long before its last step."""

    def __init__(self, label: str) -> None:
        self._label, self._said_at = label, -math.inf

    def __call__(self, at: "Progress") -> None:
        if at.step == at.steps or time.monotonic() - self._said_at >= _SECONDS_BETWEEN_LINES:
            self._said_at = time.monotonic()
            say(f"{self._label}: step {at.step:,} of {at.steps:,}")
