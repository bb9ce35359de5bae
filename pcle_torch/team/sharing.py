"""Work shared among a job's processes. With one process, everything here is a plain call.

All processes run the same job, and so must reach each call here in the same order. Never put one
behind a condition that may differ among them, such as what a cache holds.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch.distributed as dist

from pcle_torch.errors import InputError, TeamError

R = TypeVar("R")


@dataclass(frozen=True)
class Team:
    rank: int
    size: int
    patient: Any
    """A process group whose timeout outlasts any shard."""


class _SharedError(InputError):
    """A mistake that every process has heard of."""


_team: ContextVar[Team | None] = ContextVar("team", default=None)


def current() -> Team | None:
    return _team.get()


@contextmanager
def acting_as(team: Team | None) -> Iterator[None]:
    """Work inside as a member of a team or, with None, alone."""
    token = _team.set(team)
    try:
        yield
    finally:
        _team.reset(token)


def gather(work: Callable[[], R]) -> list[R]:
    """Each process does the work alone, and gets everyone's result. Keep tensors on the CPU."""
    if (team := current()) is None:
        return [work()]
    result, mistake = None, None
    try:
        with acting_as(None):
            result = work()
    except (InputError, OSError) as error:
        mistake = str(error)
    return _exchange(team, work.__qualname__, result, mistake)


def by_first(work: Callable[[], R]) -> R:
    """The first process does the work, and all get its result."""
    team = current()
    return cast(R, gather(lambda: work() if team is None or team.rank == 0 else None)[0])


def shard(numbers: Iterable[int]) -> list[int]:
    """This process's share. A number always has the same owner, and a share may be empty."""
    team = current()
    return [number for number in numbers if team is None or number % team.size == team.rank]


def spread(
    work: Callable[[list[int]], Iterable[tuple[int, R]]], numbers: Iterable[int]
) -> dict[int, R]:
    """`work(share)` yields numbers with their results. Every process gets all, in rising order."""
    own = shard(numbers)
    found = {n: result for part in gather(lambda: list(work(own))) for n, result in part}
    return {number: found[number] for number in sorted(found)}


@contextmanager
def sharing_mistakes(team: Team) -> Iterator[None]:
    """Work as a team. A user's mistake on any process is raised on all, and all leave together."""
    try:
        with acting_as(team):
            yield
    except _SharedError:
        raise
    except (InputError, OSError) as error:  # the others hear of it at their next exchange
        _exchange(team, "end", None, str(error))
    _exchange(team, "end", None, None)


def _exchange(team: Team, purpose: str, result: Any, mistake: str | None) -> list[Any]:
    parts: list[Any] = [None] * team.size
    try:
        meeting, pause = dist.barrier(team.patient, async_op=True), 1e-5
        while not meeting.is_completed():  # a blocking wait would be deaf to Ctrl+C
            time.sleep(pause := min(1.2 * pause, 0.05))
        meeting.wait()
        dist.all_gather_object(parts, (purpose, result, mistake), team.patient)
    except RuntimeError as error:
        raise TeamError(
            f"Process {team.rank} lost touch with the others. Run the command again to resume."
        ) from error
    purposes, results, mistakes = zip(*parts, strict=True)
    if told := [each for each in mistakes if each is not None]:
        raise _SharedError(told[0])
    if len(set(purposes)) > 1:
        raise TeamError("The processes fell out of step. Use nodes of one kind, with one install.")
    return list(results)
