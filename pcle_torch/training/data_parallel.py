"""Sharing an update among processes, to the gradient that one process would get.

The loss couples the cases of a batch, so it cannot be summed over parts of the batch. Instead each
process embeds its share of the cases, all compute the whole loss, and each takes the gradient back
through its own share.
"""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pcle_torch.training.chain import Chain


def shared_signatures(chain: Chain, inputs: Any, rank: int, size: int) -> Tensor:
    """`chain.signatures(inputs)`. The processes' gradients must then be averaged."""
    cases, mine = len(inputs[0][0]), slice(rank, None, size)
    if size == 1 or cases < size:
        return chain.signatures(inputs)
    part = chain.signatures([[each[mine] for each in view] for view in inputs])
    own = part.new_zeros(cases, *part.shape[1:])
    own[mine] = part
    everyone = own.detach().clone()
    dist.all_reduce(everyone)
    # The sum adds 0 to the values. Its factor undoes the averaging of the gradients.
    return torch.add(everyone, own - own.detach(), alpha=size)


def average_gradients(parameters: Iterable[nn.Parameter], size: int) -> None:
    """What DistributedDataParallel does, for processes that the Trainer knows nothing of."""
    learned = [parameter for parameter in parameters if parameter.requires_grad]
    slopes = [torch.zeros_like(x) if x.grad is None else x.grad for x in learned]
    flat = torch.cat([slope.flatten() for slope in slopes]) / size
    dist.all_reduce(flat)
    for parameter, mean in zip(learned, flat.split([x.numel() for x in learned]), strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(mean.view(parameter.shape))
