"""What a vocabulary needs beside k-means: a fair draw of descriptors, and a temperature."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.ops.precision import floating


def balanced_quota(available: Sequence[int], patients: Sequence[Hashable], total: int) -> list[int]:
    """How many descriptors to take from each case, so that patients share `total` equally.

    Cases share their patient's part equally. What one cannot supply goes to the others.
    """
    cases = defaultdict(list)
    for case, (_, patient) in enumerate(zip(available, patients, strict=True)):
        cases[patient].append(case)
    supplies = [[available[case] for case in own] for own in cases.values()]
    parts = share_out([sum(supply) for supply in supplies], total)
    quota = [0] * len(available)
    for own, supply, part in zip(cases.values(), supplies, parts, strict=True):
        for case, amount in zip(own, share_out(supply, part), strict=True):
            quota[case] = amount
    return quota


def share_out(supplies: Sequence[int], total: int) -> list[int]:
    """Split `total` as evenly as the supplies allow, by serving the smallest first."""
    amounts = [0] * len(supplies)
    for served, index in enumerate(sorted(range(len(supplies)), key=supplies.__getitem__)):
        amounts[index] = min(supplies[index], total // (len(supplies) - served))
        total -= amounts[index]
    return amounts


def median_gap(points: Tensor, centres: Tensor) -> Tensor:
    """The median of second-nearest minus nearest squared distance, ignoring exact ties."""
    origin = centres.double().mean(0)
    squared = torch.cdist(points.double() - origin, centres.double() - origin).square_()
    gaps = squared.topk(2, largest=False).values.diff()[:, 0]
    return gaps[gaps > 0].median()


def check_finite(values: Tensor) -> None:
    """Refuse descriptors that are not finite, given them or their word counts."""
    # A sum is one fast pass, and is finite only if every term is.
    if not values.detach().sum(dtype=floating(values)).isfinite():
        raise InputError("The descriptors hold NaN or infinity. Remove or recompute those rows.")
