"""The pair loss as a compiled loop. A batch is too small to share among threads."""

import math

import numpy as np
import torch
from torch import Tensor

from pcle_torch.ops.cpu.running import Array, array, compiled


def pair_loss_and_slopes(
    distances: Tensor, votes: Tensor, gamma: Tensor, threshold: float, scale: float
) -> tuple[Tensor, Tensor]:
    if distances.shape != (len(votes), len(gamma)) or votes.shape[1] < 2:
        raise IndexError("The votes or the γ are not those of these distances.")
    excess = (array(distances) - np.float32(threshold)) / np.float32(scale)
    small = np.exp(-np.minimum(np.abs(excess), 60))  # NumPy's functions are vectorised
    losses = _weigh(excess, small, np.log1p(small), array(votes), array(gamma), float(scale))
    return torch.from_numpy(losses), torch.from_numpy(excess)


@compiled
def _weigh(
    excess: Array, small: Array, logs: Array, votes: Array, gamma: Array, scale: float
) -> Array:
    """The losses. Their slopes take the place of `excess`."""
    losses, all_similar, all_other = np.empty(len(gamma), np.float32), 0.0, 0.0
    for pair in range(len(votes)):
        all_similar += votes[pair, 0]
        all_other += votes[pair, 1]
    for c in range(len(gamma)):
        each_similar = 1 / (1 + gamma[c]) / max(all_similar, 1)
        each_other, loss = gamma[c] / (1 + gamma[c]) / max(all_other, 1), 0.0
        for pair in range(len(votes)):
            similar, other = votes[pair, 0] * each_similar, votes[pair, 1] * each_other
            z, tail = excess[pair, c], small[pair, c]
            wrong, right = (similar, other) if z > 0 else (other, similar)
            loss += (similar + other) * logs[pair, c] + wrong * abs(z)
            excess[pair, c] = (
                math.copysign(1, z if z else -1) * (wrong - right * tail) / ((1 + tail) * scale)
            )
        losses[c] = loss
    return losses
