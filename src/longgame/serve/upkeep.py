"""The work that no request should wait for: following promotions, and learning."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from longgame.core.errors import StorageError
from longgame.core.stages import logger
from longgame.live.recommender import Live

_PAUSE_SECONDS = 0.5
_LEARNING_SHARE = 0.15  # of the time, in one thread
_AFTER_A_FAULT_SECONDS = 60.0


@contextmanager
def upkeep(live: Live) -> Iterator[None]:
    """Each has a thread, so that a long refresh of the posterior cannot hold up a rollback."""
    stopping = threading.Event()
    threads = [
        threading.Thread(target=_repeat, args=(work, share, stopping), daemon=True)
        for work, share in ((live._follow_promotions, 1.0), (live._learn, _LEARNING_SHARE))
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


def _repeat(work: Callable[[], None], share: float, stopping: threading.Event) -> None:
    pause = _PAUSE_SECONDS
    while not stopping.wait(pause):
        began, pause = time.thread_time(), _PAUSE_SECONDS
        try:
            work()
        except StorageError:  # which /health reports
            continue
        except Exception:
            logger.exception("The service goes on with what it has, and will try this again.")
            pause = _AFTER_A_FAULT_SECONDS
        pause += (time.thread_time() - began) * (1 / share - 1)
