"""Requests that arrive while a batch is being answered form the next one, and share its commit."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from longgame.core.errors import StorageError

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_LARGEST_BATCH = 256
_MOST_WAITING = 20_000


class Batcher(Generic[Question, Answer]):
    """`answer` runs in a thread, and gives an answer or an exception for each question."""

    def __init__(self, answer: Callable[[list[Question]], Sequence[Answer | Exception]]) -> None:
        self._answer = answer
        self._waiting: list[tuple[Question, asyncio.Future[Answer]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def ask(self, question: Question) -> Answer:
        if len(self._waiting) >= _MOST_WAITING:
            raise StorageError("Too many requests are waiting. Try again shortly.")
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((question, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await future

    async def _work(self) -> None:
        while batch := self._waiting[:_LARGEST_BATCH]:
            del self._waiting[:_LARGEST_BATCH]
            try:
                answers = await asyncio.to_thread(self._answer, [question for question, _ in batch])
            except Exception as error:
                answers = [error] * len(batch)
            for (_, future), answer in zip(batch, answers, strict=True):
                if future.cancelled():
                    continue
                if isinstance(answer, Exception):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)
