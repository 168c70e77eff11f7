"""Hands requests to threads. Those that arrive while the threads are busy make the next batch, so none waits idly."""

import asyncio
import collections
import concurrent.futures
import dataclasses
import functools
import os

from fullpass.serving.model import Model
from fullpass.serving.protocol import Reply

_SMALL_BYTES = 2**16
_BATCH_BYTES = 2**20
_BATCH_REQUESTS = 256
_MAX_THREADS = 4


@dataclasses.dataclass(frozen=True)
class _Waiting:
    model: Model
    body: bytes
    reply: asyncio.Future[Reply]


class Batcher:
    """Large requests have threads of their own, and so hold no small one up."""

    def __init__(self) -> None:
        # Small requests spend their time in Python, where a second thread would only halve the batches.
        self._small, self._large = _Lane(1), _Lane(min(os.cpu_count() or 1, _MAX_THREADS))

    async def answer(self, model: Model, body: bytes) -> Reply:
        return await (self._small if len(body) <= _SMALL_BYTES else self._large).submit(model, body)


class _Lane:
    """All of its methods run on the event loop."""

    def __init__(self, threads: int) -> None:
        self._threads, self._idle = concurrent.futures.ThreadPoolExecutor(threads), threads
        self._waiting: collections.deque[_Waiting] = collections.deque()

    def submit(self, model: Model, body: bytes) -> asyncio.Future[Reply]:
        loop = asyncio.get_running_loop()
        self._waiting.append(waiting := _Waiting(model, body, loop.create_future()))
        if self._idle:
            loop.call_soon(self._start)  # after the other requests that have arrived with this one
        return waiting.reply

    def _start(self) -> None:
        while self._idle and self._waiting:
            batch, self._idle = self._next_batch(), self._idle - 1
            bodies = [waiting.body for waiting in batch]
            work = asyncio.get_running_loop().run_in_executor(self._threads, batch[0].model.answer, bodies)
            work.add_done_callback(functools.partial(self._finish, batch))

    def _next_batch(self) -> list[_Waiting]:
        batch = [self._waiting.popleft()]
        size = len(batch[0].body)
        while self._waiting and self._waiting[0].model is batch[0].model and len(batch) < _BATCH_REQUESTS:
            if (size := size + len(self._waiting[0].body)) > min(_BATCH_BYTES, batch[0].model.bytes_in_a_batch):
                break
            batch.append(self._waiting.popleft())
        return batch

    def _finish(self, batch: list[_Waiting], work: asyncio.Future[list[Reply]]) -> None:
        self._idle += 1
        self._start()
        try:
            replies = work.result()
        except Exception as error:
            replies = [Reply.of_error(error)] * len(batch)
        for waiting, reply in zip(batch, replies, strict=True):
            if not waiting.reply.cancelled():
                waiting.reply.set_result(reply)
