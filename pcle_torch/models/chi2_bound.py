"""Lower bounds on χ² that are matrix products, for pruning an exact search on the CPU.

χ² = ½ Σ (p + q) − Σ √(pq)·sech t, with t = ½ ln(q/p). Any function above sech gives a bound:

- 1 gives the squared Hellinger distance. It is cheap, but can be as low as half of χ².
- A raised cosine is within a few percent. As cos(a − b) = cos a cos b + sin a sin b, it costs two
  more features a bin. This is the homogeneous kernel map of Vedaldi and Zisserman (2012), with
  constants that make it err on one side only.
"""

from functools import cache

import torch
from torch import Tensor

from pcle_torch.models.chi2 import FLOOR
from pcle_torch.models.kernels import affine

# sech t ≤ 1 − DEPTH + DEPTH·cos(FREQUENCY·t) for every t.
DEPTH, FREQUENCY = 0.33, 1.6
# Bounds are lowered by this share of the rows' sums, far more than rounding can raise them.
MARGIN = 2e-5


class Chi2Bound:
    """Bounds (m, n) on the distances from gallery rows (m, K) to fixed queries (n, K)."""

    def __init__(self, queries: Tensor) -> None:
        # The floor under the denominator lowers a distance by less than FLOOR a bin.
        self.halves = (0.5 - MARGIN) * queries.sum(1).float() - FLOOR * queries.shape[1]
        self.roots = -queries.sqrt().float()
        self.waves = -DEPTH * _waves(queries).flatten(1)

    def loose(self, rows: Tensor) -> Tensor:
        """The Hellinger bound."""
        rows = rows.float()
        bounds = affine(rows.sqrt(), self.roots, self.halves)
        return bounds.add_(rows.sum(1, keepdim=True), alpha=0.5 - MARGIN)

    def tighten(self, rows: Tensor, loose: Tensor) -> Tensor:
        """The raised-cosine bound, from the result of `loose`. Infinite entries stay so.

        Sines are slow, so they are looked up by each bin's top 16 bits, at the upper end of that
        range: raising q only lowers the bound. It raises √q by at most 2⁻⁸, which `share` adds.
        """
        rows = rows.float().contiguous()
        codes = (rows.view(torch.int32) >> 16).bitwise_and_(0x7FFF).flatten()  # −0 is 0
        waves = _table().index_select(0, codes).view(torch.float32).view(len(rows), -1)
        share = (1 - DEPTH) * (1 + 2**-8)
        bounds = affine(waves, self.waves, (1 - share) * self.halves).add_(loose, alpha=share)
        return bounds.add_(rows.sum(1, keepdim=True), alpha=(1 - share) * (0.5 - MARGIN))


def _waves(values: Tensor) -> Tensor:
    """√p·(cos φ, sin φ) with φ = ½ FREQUENCY·ln p: (…) → (…, 2), float32."""
    values = values.double().clamp_min(1e-30)  # products of smaller roots would be denormal
    return torch.view_as_real(torch.polar(values.sqrt(), values.log() * FREQUENCY / 2)).float()


@cache
def _table() -> Tensor:
    """`_waves` of every non-negative 16-bit prefix, each pair packed for a single look-up."""
    upper_ends = (torch.arange(0x7F80, dtype=torch.int32) << 16 | 0xFFFF).view(torch.float32)
    return _waves(upper_ends).view(torch.int64).flatten()
