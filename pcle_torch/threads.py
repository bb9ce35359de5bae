"""Work in threads: on many items at once, or ahead of its consumer."""

import sys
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

_setting, _sharing = threading.RLock(), threading.local()


def _set_own_threads(count: int) -> None:
    """`torch.set_num_threads` for this thread alone.

    torch also gives that count to each thread that starts later, for its whole life. So one
    passing thread reads that default, and another puts it back.
    """

    def elsewhere(work: Callable[[], None]) -> None:
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    with _setting:
        # A thread's first question makes it take the default, which would undo a count set before.
        if sys.is_finalizing() or torch.get_num_threads() == count:
            return
        default: list[int] = []
        elsewhere(lambda: default.append(torch.get_num_threads()))
        torch.set_num_threads(count)
        elsewhere(partial(torch.set_num_threads, *default))


@contextmanager
def sharing_threads(ways: int) -> Iterator[None]:
    """Give this thread one of `ways` shares of its torch threads. Shares are not shared again.

    A generator that is in here may be closed by another thread. Its own thread then has its whole
    count back when it next leaves.
    """
    own = vars(_sharing)
    whole = own.setdefault("whole", torch.get_num_threads())
    _set_own_threads(max(1, whole // ways))
    try:
        yield
    finally:
        if own is vars(_sharing):
            own.pop("whole", None)
            _set_own_threads(whole)


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, with torch's threads spent on separate items: small ops gain little from sharing."""
    threads = torch.get_num_threads()
    workers = min(threads, len(items))
    if workers <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers, initializer=_set_own_threads, initargs=(threads // workers,))
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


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
