"""Learning a metric with DistributedDataParallel, to the gradient that one process would get.

The loss couples the cases of a batch, so it cannot be summed over parts of the batch. Instead each
process embeds its share of the cases, all compute the whole loss, and each takes the gradient back
through its own share.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pcle_torch.nn.metrics import Metric
from pcle_torch.nn.pairs import Pairs
from pcle_torch.team.sharing import current


def data_parallel(metric: Metric) -> nn.Module:
    """A module from a batch's inputs and pairs to the (P,C) distances and the (C,) penalty."""
    if (team := current()) is None:
        return _Shared(metric, 0, 1)
    return team.fabric.strategy.setup_module(_Shared(metric, team.rank, team.size))


class _Shared(nn.Module):
    def __init__(self, metric: Metric, rank: int, size: int) -> None:
        super().__init__()
        self.metric, self.size, self.own = metric, size, slice(rank, None, size)

    def forward(self, inputs: Any, pairs: Pairs) -> tuple[Tensor, Tensor]:
        if self.size == 1:
            return self.metric(inputs, pairs), self.metric.penalty()
        part = self.metric.embed(self._share(inputs))
        own = part.new_zeros(len(pairs.rows), *part.shape[1:])
        own[self.own] = part
        everyone = own.detach().clone()
        dist.all_reduce(everyone)
        # The sum adds 0 to the values. Its factor undoes DDP's averaging of the gradients.
        signatures = torch.add(everyone, own - own.detach(), alpha=self.size)
        return self.metric.compare(signatures, pairs), self.metric.penalty()

    def _share(self, inputs: Any) -> Any:
        return inputs[self.own] if isinstance(inputs, Tensor) else [*map(self._share, inputs)]
