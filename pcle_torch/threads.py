"""Work in threads: on many items at once, or ahead of its consumer."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def sharing_threads(ways: int) -> Iterator[None]:
    """Give this thread, and each that starts meanwhile, one of `ways` shares of torch's threads."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield
        return
    torch.set_num_threads(max(1, threads // ways))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, with torch's threads spent on separate items: small ops gain little from sharing."""
    threads = torch.get_num_threads()
    workers = min(threads, len(items))
    if workers <= 1:
        yield from map(work, items)
        return
    share = (threads // workers,)
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=share)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the workers also changed the default for new threads


def prefetch(items: Iterable[T], ahead: int) -> Iterator[T]:
    """The items in order, with at most `ahead` of them waiting. None of them may be None."""
    # The thread shares the caller's context, where progress is reported.
    fetch = partial(copy_context().run, partial(next, iter(items), None))
    pool = ThreadPoolExecutor(1)
    try:
        waiting = deque(pool.submit(fetch) for _ in range(ahead))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(pool.submit(fetch))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


def behind(work: Callable[[T], None], items: Iterable[T], most: int) -> Iterator[T]:
    """The items, while a thread works on each, at most `most` behind. All is done at the end."""
    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > most:
                waiting.popleft().result()
            yield item
    for each in waiting:
        each.result()


class Combiner(Generic[T, R]):
    """Runs one batch at a time. What other threads bring meanwhile goes into the next as one."""

    def __init__(self, run: Callable[[list[T]], list[R]]) -> None:
        self._run, self._turn = run, threading.Lock()
        self._waiting: deque[tuple[list[T], Future[list[R]]]] = deque()

    def __call__(self, items: list[T]) -> list[R]:
        """`run(items)`, which has a result for each item."""
        own: Future[list[R]] = Future()
        self._waiting.append((items, own))
        with self._turn:
            if not own.done():
                self._serve([self._waiting.popleft() for _ in range(len(self._waiting))])
        return own.result()

    def _serve(self, requests: list[tuple[list[T], Future[list[R]]]]) -> None:
        try:
            results = iter(self._run([item for items, _ in requests for item in items]))
        except BaseException as error:  # each caller raises it
            for _, future in requests:
                future.set_exception(error)
        else:
            for items, future in requests:
                future.set_result(list(islice(results, len(items))))
