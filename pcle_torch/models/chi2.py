"""The χ² distance between histograms, with its checks and its gradient."""

import math
from typing import Any, overload

import numpy as np
from torch import Tensor

from pcle_torch.arrays import as_tensor, in_kind
from pcle_torch.errors import InputError
from pcle_torch.nn.metrics import AllChi2, require_histograms
from pcle_torch.ops.chi2 import are_histograms
from pcle_torch.ops.precision import floating


@overload
def chi2_distance(p: Tensor, q: Tensor) -> Tensor: ...
@overload
def chi2_distance(p: Any, q: Any) -> Any: ...
def chi2_distance(p: Any, q: Any) -> Any:
    """All χ² distances between non-negative rows: (…, n, K), (…, m, K) → (…, n, m).

    Batch dimensions broadcast. Rows need not sum to 1; where they do, the result is in [0, 1].
    Equal rows are exactly 0 apart. No (n, m, K) array is made, in the backward pass either.
    The result is a tensor if either input is one, and else a NumPy array.
    """
    given = p if isinstance(p, Tensor) else q
    device = given.device if isinstance(given, Tensor) else "cpu"
    p, q = (x if isinstance(x, Tensor) else as_tensor(x, "histograms").to(device) for x in (p, q))
    if p.ndim < 2 or q.ndim < 2 or p.shape[-1] != q.shape[-1]:
        raise InputError(
            f"χ² needs shapes (…, n, K) and (…, m, K), not {tuple(p.shape)} and "
            f"{tuple(q.shape)}. Pass rows of histograms over the same words."
        )
    dtype = floating(p, q)
    require_histograms(are_histograms(p, q))
    batch = np.broadcast_shapes(p.shape[:-2], q.shape[:-2])  # torch's imports SymPy: a second
    p, q = (
        rows.to(dtype).expand(*batch, -1, -1).reshape(math.prod(batch), *rows.shape[-2:])
        for rows in (p, q)
    )
    distances: Tensor = AllChi2.apply(p, q)
    return in_kind(distances.reshape(*batch, *distances.shape[1:]), given)
