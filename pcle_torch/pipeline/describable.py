"""Which parts of its cases a run answers for: those in which a step finds enough tissue."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from pcle_torch.pipeline.parts.cutting import joined, whole_of
from pcle_torch.pipeline.parts.part import Part
from pcle_torch.pipeline.views.view import TooSmallError

T = TypeVar("T")


def describable(
    parts: Sequence[Part], describe: Callable[[Sequence[Part]], T], *, joining: bool = False
) -> tuple[T, list[Part]]:
    """What `describe` makes of the parts that it does not refuse as too small, and those parts.

    With `joining`, a refused part becomes one with a part beside it in the same mosaic, if any.
    """
    while True:
        try:
            return describe(parts), list(parts)
        except TooSmallError as error:
            small = {row for row, _ in error.rows}
            if joining and len(fewer := _joined_to_neighbours(parts, small)) < len(parts):
                parts = fewer
            else:
                parts = [part for row, part in enumerate(parts) if row not in small]


def describable_stretches(
    cut: Sequence[list[Part]], describe: Callable[[Sequence[Part]], T]
) -> tuple[T, list[Part]]:
    """The same for each case's stretches. A case that has one, or is left with none, is whole."""
    wholes = [whole_of(own) for own in cut]
    parts = [x for own, one in zip(cut, wholes, strict=True) for x in (own if own[1:] else [one])]
    found, parts = describable(parts, describe, joining=True)
    kept = {part.row for part in parts}
    if lost := [whole for whole in wholes if whole.row not in kept]:
        found = describe(parts := sorted(parts + lost, key=lambda part: part.row))
    return found, parts


def _joined_to_neighbours(parts: Sequence[Part], small: set[int]) -> list[Part]:
    """Only pairs are joined, so that a row of small parts grows no larger than it must."""
    found, row = [], 0
    while row < len(parts):
        pair = parts[row : row + 2]
        if len(pair) == 2 and small & {row, row + 1} and _touch(*pair):
            found.append(joined(*pair))
            row += 2
        else:
            found.append(parts[row])
            row += 1
    return found


def _touch(first: Part, second: Part) -> bool:
    return first.row == second.row and first.patches[-1].mosaic == second.patches[0].mosaic
