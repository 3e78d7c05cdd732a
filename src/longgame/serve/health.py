"""Whether the store takes writes, answered in time even when every other thread is stuck on it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from longgame.core.errors import StorageError
from longgame.core.stages import logger

ANSWER_SECONDS = 3.0


class Probe:
    """Callers share the attempt that is under way, so a flood of them costs one write at a time."""

    def __init__(self, write: Callable[[], None]) -> None:
        self._write = write
        self._thread = ThreadPoolExecutor(1, "longgame-health")
        self._attempt: Future[bool] | None = None

    async def check(self) -> None:
        """The route needs no token, so the errors name no host."""
        if self._attempt is None or self._attempt.done():
            self._attempt = self._thread.submit(self._works)
        done, _ = await asyncio.wait([asyncio.wrap_future(self._attempt)], timeout=ANSWER_SECONDS)
        if not done:
            raise StorageError("The store does not answer.")
        if not done.pop().result():
            raise StorageError("The store takes no writes. The service's log has the cause.")

    def _works(self) -> bool:
        try:
            self._write()
        except StorageError as error:
            logger.error("%s", error)
            return False
        return True
