"""Decide which frames are usable, and which of them follow on from each other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.mosaic.arrivals import Due, Shot
from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.quality import Judge, Looks, is_seen_again, look_like_cards, look_like_noise
from pcle_torch.mosaic.registration import TURN_MARGIN, Match, Pair, register, search
from pcle_torch.mosaic.sheared import match_sheared
from pcle_torch.ops.poses import Pose

FIRM = 0.1  # of correlation above chance, at which no other pose is tried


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
    """With the first of those."""

    def pair(self, back: int) -> Pair:
        return Pair(self.earlier[back].band, self.shot.band, self.pattern)

    def is_firm(self, probe: Probe) -> bool:
        return self.match is not None and self.match.score >= probe.chance + FIRM

    @property
    def is_seen_again(self) -> bool:
        return self.match is not None and is_seen_again(
            self.match.score, self.earlier[0].quality, self.shot.quality
        )


class Chain:
    """Links each usable frame to the one before or, if that one matched nothing, across it.

    A batch takes three waits on the device: for the steps, for searches where those are weak, and
    for searches across frames that are still unmatched. Unless the chain is `rigid`, weak steps
    also go through a `_Sieve`, which takes up to three more.
    """

    def __init__(self, left_out: Counter[str], steps: int, *, rigid: bool) -> None:
        self._left_out, self._steps, self._judge = left_out, steps, Judge()
        self._sieve = None if rigid else _Sieve(left_out)
        self._previous: Shot | None = None
        self._earlier: tuple[Shot, ...] = ()
        self._stray: Shot | None = None  # failed to register; the next frame settles its fate

    def link(self, probe: Probe, due: Sequence[Due]) -> Iterator[Move]:
        usable = _searched(probe, list(self._usable(probe, due)))
        if self._sieve:
            usable = self._sieve.sift(probe, usable)
        bridges = _bridges(probe, usable, self._stray is not None)
        for row, (shot, pattern, earlier, match) in enumerate(usable):
            stray, self._stray = self._stray, None
            if stray and row in bridges:
                self._left_out["smeared"] += 1
                yield Move(shot, pattern, bridges[row])
                continue
            if stray:
                yield Move(stray, pattern, None)
            if match or not earlier:
                yield Move(shot, pattern, match.pose if match else None)
            else:
                self._stray = shot

    def cut(self, pattern: Tensor) -> list[Move]:
        """End the chain. A frame that is still unmatched is a mosaic of its own."""
        if self._sieve:
            self._sieve.cut()
        stray, self._stray, self._earlier = self._stray, None, ()
        return [Move(stray, pattern, None)] if stray else []

    def _usable(self, probe: Probe, due: Sequence[Due]) -> Iterator[_Usable]:
        """Each with its match, however poor, if no frame lies between the two."""
        shots = [self._previous or due[0].shot, *(each.shot for each in due)]
        pairs = [Pair(shots[i].band, each.shot.band, each.pattern) for i, each in enumerate(due)]
        if following := due[-1].following:
            pairs.append(Pair(due[-1].shot.band, following.band, due[-1].pattern))
        matches = register(pairs, probe.weight, self._steps)
        steps = [abs(each.pose.shift) if each.score > probe.chance else None for each in matches]
        steps[0] = steps[0] if self._previous else None
        foreign = _foreign(probe, due, steps)
        for row, (shot, pattern, coming, *_) in enumerate(due):
            match = matches[row]
            if fault := self._judge.fault(shot.quality, coming, steps[row], foreign=row in foreign):
                self._left_out[fault] += 1
            else:
                adjoins = self._earlier and self._earlier[0] is self._previous
                yield _Usable(shot, pattern, self._earlier, match if adjoins else None)
                self._earlier = (shot, *self._earlier[:1])
            self._previous = shot


class _Sieve:
    """Joins sheared frames, and leaves out those that are streaked or out of focus.

    Tissue of any look is seen again in the next frame, and streaks and haze are not. So a frame is
    left out only if it looks doubtful, neither neighbour bears it out, and the recording has
    already shown that its frames can bear each other out. A probe too fast for its frames to
    overlap shows nothing twice, so the last frame that was kept must have had a match as well.
    """

    def __init__(self, left_out: Counter[str]) -> None:
        self._left_out, self._looks = left_out, Looks()
        self._has_steadied = self._overlaps = False
        self._held: _Usable | None = None  # doubtful; the next frame settles its fate
        self._kept: tuple[Shot, ...] = ()

    def sift(self, probe: Probe, usable: list[_Usable]) -> list[_Usable]:
        """The frames that are kept, with their matches among those."""
        doubtful = [self._looks.is_doubtful(each.shot.quality) for each in usable]
        after = [self._held is not None, *doubtful]
        open_rows = [
            row
            for row, each in enumerate(usable)
            if not each.is_seen_again and (doubtful[row] or after[row] or not each.is_firm(probe))
        ]
        kept: list[_Usable] = []
        gaps = []
        for each in self._borne_out(_sheared(probe, usable, open_rows), doubtful):
            if self._kept and self._kept[0] is not each.earlier[0]:
                gaps.append(len(kept))
            kept.append(each._replace(earlier=self._kept))
            self._kept = (each.shot, *self._kept[:1])
        across = _searched(probe, [kept[row]._replace(match=None) for row in gaps])
        weak = [row for row, each in enumerate(across) if not each.is_firm(probe)]
        for row, each in zip(gaps, _sheared(probe, across, weak), strict=True):
            kept[row] = each
        return kept

    def cut(self) -> None:
        self._left_out["smeared"] += self._held is not None
        self._held, self._kept = None, ()

    def _borne_out(self, usable: list[_Usable], doubtful: list[bool]) -> Iterator[_Usable]:
        for each, is_doubtful in zip(usable, doubtful, strict=True):
            held, self._held = self._held, None
            if held and each.is_seen_again:
                yield held
            elif held:
                self._left_out["smeared"] += 1
            self._has_steadied |= each.is_seen_again
            if is_doubtful and self._has_steadied and self._overlaps and not each.is_seen_again:
                self._held = each
            else:
                self._overlaps = each.match is not None
                yield each


def _foreign(probe: Probe, due: Sequence[Due], steps: list[float | None]) -> set[int]:
    """The rows of noise, which matches neither neighbour, and of title cards, which stand still.

    `steps` are the cells that each frame lies from the one before, if the two match.
    """
    around = [
        [step for step in steps[row : row + 2] if step is not None] for row in range(len(due))
    ]
    rows = [row for row, own in enumerate(around) if max(own, default=0) < 1]
    if not rows:
        return set()
    planes = ((x.shot.cells, x.usual, x.shot.band, x.pattern) for x in (due[row] for row in rows))
    cells, usual, bands, patterns = map(torch.stack, zip(*planes, strict=True))
    looks = [look_like_cards(probe, cells, usual), look_like_noise(probe, bands, patterns)]
    found = zip(rows, torch.stack(looks, 1).tolist(), strict=True)
    return {row for row, (card, noise) in found if card or (noise and not around[row])}


def _searched(probe: Probe, usable: list[_Usable]) -> list[_Usable]:
    """The same frames, with weak matches tried again at several turns, and poor ones removed."""
    result = list(usable)
    weak = [row for row, each in enumerate(usable) if each.earlier and not each.is_firm(probe)]
    searched = search([usable[row].pair(0) for row in weak], probe.weight)
    for row, turned in zip(weak, searched, strict=True):
        match, least = usable[row].match, probe.chance
        if match is None or match.score <= turned.score - TURN_MARGIN:
            match, least = turned, probe.chance + TURN_MARGIN
        result[row] = usable[row]._replace(match=match if match.score > least else None)
    return result


def _sheared(probe: Probe, usable: list[_Usable], rows: list[int]) -> list[_Usable]:
    """The same frames, where those at `rows` take a sheared match if it is the better one."""
    result, rows = list(usable), [row for row in rows if usable[row].earlier]
    matches = match_sheared([usable[row].pair(0) for row in rows], probe)
    for row, found in zip(rows, matches, strict=True):
        known = usable[row].match
        if found and (known is None or found.score > known.score + TURN_MARGIN):
            result[row] = usable[row]._replace(match=found)
    return result


def _bridges(probe: Probe, usable: list[_Usable], after_stray: bool) -> dict[int, Pose]:
    """The pose of each frame that follows an unmatched one, and matches the frame before that."""
    rows = [
        row
        for row, each in enumerate(usable)
        if len(each.earlier) == 2 and (usable[row - 1].match is None if row else after_stray)
    ]
    found = zip(rows, search([usable[row].pair(1) for row in rows], probe.weight), strict=True)
    return {row: match.pose for row, match in found if match.score > probe.chance + TURN_MARGIN}
