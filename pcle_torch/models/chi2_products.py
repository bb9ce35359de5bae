"""The costly part of χ², Σ pq/(p + q), with a quarter of the divisions.

Over a common denominator, four bins give one fraction. Its numerator and denominator are both
sums over the subsets S of those bins:

    Π (p + q) = Σ_S p^S · q^(not S)        numerator = Σ_S p^S · q^(not S) · Σ_{k in S} q_k

So one matrix product of depth 16 yields both for a whole tile of pairs. Every term is positive,
so nothing cancels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.models.kernels import dot_rows

GROUP = 4
ROWS, COLUMNS = 1024, 256  # a tile stays in the cache, and repays the set-up of its product
FEWEST = 256  # rows on each side that repay the expansion
BLOCK = 2 * ROWS  # rows whose subsets are expanded at a time
# Values are brought into this range, in which products of five stay normal float32 numbers.
LEAST, MOST = 2.0**-24, 2.0**24


def suits_products(p: Tensor, q: Tensor) -> bool:
    """Whether (B, n, K) and (B, m, K) repay the expansion, and all their rows fit the range."""
    if p.device.type != "cpu" or p.dtype != torch.float32 or not p.numel():
        return False
    if min(p.shape[1], q.shape[1]) < FEWEST or p.shape[2] > 512:  # longer sums would round more
        return False
    low, high = torch.cat([p.amax(2), q.amax(2)], 1).aminmax()
    return bool(low > 1e-20 and high < min(1e20, 4096 * float(low)))


def shared_by_products(p: Tensor, q: Tensor, out: Tensor) -> None:
    """(n, K), (m, K) → `out` (n, m)."""
    scale = MOST / float(max(p.max(), q.max()))
    space = p.new_empty(ROWS * COLUMNS)
    for some_p, band in zip(p.split(BLOCK), out.split(BLOCK), strict=True):
        left = _subsets_of_p(_grouped(some_p, scale))
        for some_q, strip in zip(q.split(COLUMNS), band.split(COLUMNS, 1), strict=True):
            right = _subsets_of_q(_grouped(some_q, scale)).unbind()
            for rows, tile in zip(left.split(ROWS, 1), strip.split(ROWS), strict=True):
                total = space[: tile.numel()].view(tile.shape).zero_()
                for a, b in zip(rows.unbind(), right, strict=True):
                    total.addcdiv_(*dot_rows(a, b.T).chunk(2, 1))
                torch.div(total, scale, out=tile)


def _grouped(rows: Tensor, scale: float) -> Tensor:
    """(n, K) → (K / 4, 4, n)."""
    padded = F.pad(rows, (0, -rows.shape[1] % GROUP)).mul(scale).clamp_min_(LEAST)
    return padded.T.reshape(-1, GROUP, len(rows)).contiguous()


def _subsets_of_p(groups: Tensor) -> Tensor:
    """(G, 4, n) → (G, n, 16)."""
    products = torch.ones_like(groups[:, :1])
    for value in groups.split(1, 1):
        products = torch.cat([products, products * value], 1)
    return products.mT.contiguous()


def _subsets_of_q(groups: Tensor) -> Tensor:
    """(G, 4, m) → (G, 16, 2m): the numerator's factors, then the denominator's."""
    products, sums = torch.ones_like(groups[:, :1]), torch.zeros_like(groups[:, :1])
    for value in groups.split(1, 1):
        products = torch.cat([products * value, products], 1)
        sums = torch.cat([sums, sums + value], 1)
    return torch.cat([products * sums, products], 2)
