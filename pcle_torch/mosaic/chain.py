"""Decide which frames are usable, and which of them follow on from each other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from pcle_torch.mosaic.arrivals import Due, Shot
from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.quality import Judge
from pcle_torch.mosaic.registration import Match, Pair, register, search
from pcle_torch.ops.poses import Pose

TURN_MARGIN = 0.05  # many more poses are tried across a gap or a turn, so chance scores higher


class Move(NamedTuple):
    """A frame's `step` from that of the move before. With none, it starts a mosaic."""

    shot: Shot
    pattern: Tensor
    step: Pose | None


class _Usable(NamedTuple):
    shot: Shot
    pattern: Tensor
    earlier: tuple[Shot, ...]
    """The two usable frames before it, latest first."""
    match: Match | None
    """With the first of those, if no frame lies between."""

    def pair(self, back: int) -> Pair:
        return Pair(self.earlier[back].band, self.shot.band, self.pattern)


class Chain:
    """Links each usable frame to the one before or, if that one matched nothing, across it.

    A batch takes three waits on the device: for the steps, for searches where those are weak, and
    for searches across frames that are still unmatched.
    """

    def __init__(self, left_out: Counter[str], steps: int) -> None:
        self._left_out, self._steps, self._judge = left_out, steps, Judge()
        self._previous: Shot | None = None
        self._earlier: tuple[Shot, ...] = ()
        self._stray: Shot | None = None  # failed to register; the next frame settles its fate

    def link(self, probe: Probe, due: Sequence[Due]) -> Iterator[Move]:
        usable = list(self._usable(probe, due))
        steps = _steps(probe, usable)
        bridges = _bridges(probe, usable, steps, self._stray is not None)
        for row, (shot, pattern, earlier, _) in enumerate(usable):
            stray, self._stray = self._stray, None
            if stray and row in bridges:
                self._left_out["smeared"] += 1
                yield Move(shot, pattern, bridges[row])
                continue
            if stray:
                yield Move(stray, pattern, None)
            if row in steps or not earlier:
                yield Move(shot, pattern, steps.get(row))
            else:
                self._stray = shot

    def cut(self, pattern: Tensor) -> list[Move]:
        """End the chain. A frame that is still unmatched is a mosaic of its own."""
        stray, self._stray, self._earlier = self._stray, None, ()
        return [Move(stray, pattern, None)] if stray else []

    def _usable(self, probe: Probe, due: Sequence[Due]) -> Iterator[_Usable]:
        shots = [self._previous or due[0].shot, *(each.shot for each in due)]
        pairs = [Pair(shots[i].band, each.shot.band, each.pattern) for i, each in enumerate(due)]
        matches = register(pairs, probe.weight, self._steps)
        for (shot, pattern, coming), match in zip(due, matches, strict=True):
            matched = self._previous is not None and match.score > probe.chance
            travel = abs(match.pose.shift) if matched else None
            if fault := self._judge.fault(shot.quality, coming, travel):
                self._left_out[fault] += 1
            else:
                adjoins = self._earlier and self._earlier[0] is self._previous
                yield _Usable(shot, pattern, self._earlier, match if adjoins else None)
                self._earlier = (shot, *self._earlier[:1])
            self._previous = shot


def _steps(probe: Probe, usable: list[_Usable]) -> dict[int, Pose]:
    """The pose of each frame that matches the usable one before it."""
    steps, weak = {}, []
    for row, each in enumerate(usable):
        if each.match and each.match.score >= probe.chance + 0.1:
            steps[row] = each.match.pose
        elif each.earlier:
            weak.append(row)
    searched = search([usable[row].pair(0) for row in weak], probe.weight)
    for row, turned in zip(weak, searched, strict=True):
        match, least = usable[row].match, probe.chance
        if match is None or match.score <= turned.score - TURN_MARGIN:
            match, least = turned, probe.chance + TURN_MARGIN
        if match.score > least:
            steps[row] = match.pose
    return steps


def _bridges(
    probe: Probe, usable: list[_Usable], steps: dict[int, Pose], after_stray: bool
) -> dict[int, Pose]:
    """The pose of each frame that follows an unmatched one, and matches the frame before that."""
    rows = [
        row
        for row, each in enumerate(usable)
        if len(each.earlier) == 2 and (row - 1 not in steps if row else after_stray)
    ]
    found = zip(rows, search([usable[row].pair(1) for row in rows], probe.weight), strict=True)
    return {row: match.pose for row, match in found if match.score > probe.chance + TURN_MARGIN}
