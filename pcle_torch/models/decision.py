"""From calibrated probabilities to a class.

The most probable class is nearly never a rare one, however well it is recognised. So the
probabilities stay as they are, and the decision weighs them.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

RARE = 0.5  # of an even share of the training cases


def class_stakes(labels: Tensor, classes: int, positive: Tensor | None = None) -> Tensor:
    """(classes,) weights from (n,) training labels: 1, or more by as much as a class is rare.

    The diseased classes, `positive` (classes,) bool, are never outweighed.
    """
    sizes = labels.bincount(minlength=classes).double()
    even = len(labels) / (sizes > 0).sum()
    stakes = torch.where(sizes > 0, RARE * even / sizes, 1).clamp_min(1)
    return stakes if positive is None else torch.where(positive, stakes.max(), stakes)


def weighed(shares: Tensor, state: Mapping[str, Tensor]) -> Tensor:
    """(n, C) probabilities as a classifier's state weighs them. The greatest is called."""
    if "stakes" not in state:
        return shares
    found = shares * state["stakes"].to(shares)
    if "threshold" in state:  # the disease wins from that probability on, and else the best other
        positive, threshold = state["positive"].to(shares.device), state["threshold"].to(shares)
        share, others = (shares * positive).sum(1, keepdim=True), found.masked_fill(positive, 0)
        others = others / others.amax(1, keepdim=True).clamp_min(1e-30)
        found = torch.where(positive, share * (1 - threshold), others * (1 - share) * threshold)
    return found / found.sum(1, keepdim=True)
