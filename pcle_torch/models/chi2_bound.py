"""Lower bounds on χ² that are matrix products, for pruning an exact search on the CPU.

χ² = ½ Σ (p + q) − Σ √(pq)·sech t, with t = ½ ln(q/p). Any function above sech gives a bound:

- 1 gives the squared Hellinger distance. It is cheap, but can be as low as half of χ².
- A raised cosine is within a few percent. As cos(a − b) = cos a cos b + sin a sin b, it costs two
  more features a bin. This is the homogeneous kernel map of Vedaldi and Zisserman (2012), with
  constants that make it err on one side only.

Dense, evenly spread histograms all lie about equally far apart, and the Hellinger bound prunes few.
For them there is a third bound, as cheap as the first: see `_Saturating`.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pcle_torch.models.chi2 import FLOOR
from pcle_torch.models.kernels import affine

# sech t ≤ 1 − DEPTH + DEPTH·cos(FREQUENCY·t) for every t.
DEPTH, FREQUENCY = 0.33, 1.6
# Bounds are lowered by this share of the rows' sums, far more than rounding can raise them.
MARGIN = 2e-5
# Once these shares of the pairs get past a cheap bound, others are tried, or it is tightened.
BUSY, CROWDED = 0.01, 0.03


class Chi2Bound:
    """Bounds (m, n) on the distances from gallery rows (m, K) to fixed queries (n, K)."""

    def __init__(self, queries: Tensor) -> None:
        # The floor under the denominator lowers a distance by less than FLOOR a bin.
        self.halves = (0.5 - MARGIN) * queries.sum(1).float() - FLOOR * queries.shape[1]
        self.roots = -queries.sqrt().float()
        self.waves = -DEPTH * _waves(queries).flatten(1)
        self._queries, self._tiles = queries, 0
        self._cheap: Callable[[Tensor], Tensor] | None = None

    def __call__(self, rows: Tensor, limits: Tensor) -> Tensor:
        """The cheapest bounds that leave few pairs under the queries' `limits` (n,)."""

        def passing(bounds: Tensor) -> float:
            return np.count_nonzero(bounds[:512].numpy() < limits.numpy()) / bounds[:512].numel()

        self._tiles += 1
        bounds = (self._cheap or self.loose)(rows)
        # The limits fall as the search goes on, so the choice is made again at each doubling.
        if self._tiles.bit_count() == 1 and self._tiles > 1 and passing(bounds) > BUSY:
            rivals = [_Saturating(self._queries, self.halves, rows[:512], n) for n in (2, 3, 4)]
            best = min([None, *rivals], key=lambda way: passing((way or self.loose)(rows[:512])))
            self._cheap = best if best and passing(best(rows[:512])) < CROWDED else None
            bounds = (self._cheap or self.loose)(rows)
        if passing(bounds) > CROWDED:
            return self.tighten(rows, self.loose(rows) if self._cheap else bounds)
        return bounds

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


class _Saturating:
    """A bound through φ = q/(q + m), where m is `factor` times a typical bin.

    A bin's shared part 2pq/(p + q) is 2pmφ/(p + (m − p)φ). For p < m that is concave in φ, and
    lies under its tangent at the `sample`'s mean φ. Otherwise it lies under its chord, 2pφ.
    """

    def __init__(self, queries: Tensor, halves: Tensor, sample: Tensor, factor: float) -> None:
        m = self.m = max(factor * float(sample.mean()), 1e-30)
        p, touch = queries.double(), (sample / (sample + m)).mean(0).double().clamp_min(1e-3)
        below = p + (m - p) * touch
        slopes = torch.where(p < m, 2 * m * (p / below).square(), 2 * p)
        offsets = torch.where(p < m, (2 * p * m / below - slopes) * touch, 0)
        self.slopes, self.bias = -slopes.float(), halves - offsets.sum(1).float()

    def __call__(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        phi = rows + self.m
        bounds = affine(torch.div(rows, phi, out=phi), self.slopes, self.bias)
        return bounds.add_(rows.sum(1, keepdim=True), alpha=0.5 - MARGIN)


def _waves(values: Tensor) -> Tensor:
    """√p·(cos φ, sin φ) with φ = ½ FREQUENCY·ln p: (…) → (…, 2), float32."""
    values = values.double().clamp_min(1e-30)  # products of smaller roots would be denormal
    return torch.view_as_real(torch.polar(values.sqrt(), values.log() * FREQUENCY / 2)).float()


@cache
def _table() -> Tensor:
    """`_waves` of every non-negative 16-bit prefix, each pair packed for a single look-up."""
    upper_ends = (torch.arange(0x7F80, dtype=torch.int32) << 16 | 0xFFFF).view(torch.float32)
    return _waves(upper_ends).view(torch.int64).flatten()
