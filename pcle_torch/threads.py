"""Work in threads: on many items at once, or ahead of its consumer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, with torch's threads spent on separate items: small ops gain little from sharing."""
    threads = torch.get_num_threads()
    if threads == 1 or len(items) < threads:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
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
