"""The few primitives whose fastest form depends on the hardware.

The products name their `out`, which keeps a caller's autocast from lowering their precision.
"""

from functools import cache

import torch
from torch import Tensor


def affine(rows: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """rows·weightsᵀ + bias, with no gradient: (n, D), (K, D), (K,) → (n, K).

    As a 1×1 convolution the product goes to oneDNN, which uses the whole vector width of any
    processor; the BLAS behind `matmul` is less than half as fast on AMD's. Small products do
    not repay oneDNN's set-up.
    """
    if _suits_onednn(rows) and rows.numel() * len(weights) >= 2**23:
        image = rows.contiguous().view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
        filters = weights.contiguous()[:, :, None, None]
        product = torch.mkldnn_convolution(image, filters, bias, (0, 0), (1, 1), (1, 1), 1)
        return product.permute(0, 2, 3, 1).reshape(len(rows), -1)
    return torch.addmm(bias, rows, weights.T, out=rows.new_empty(len(rows), len(weights)))


def dot_rows(rows: Tensor, weights: Tensor) -> Tensor:
    """rows·weightsᵀ, like `affine`, but for short rows: (n, D), (K, D) → (n, K).

    On Intel's processors the BLAS is the faster. The choice is by maker and not by timing, so
    that a machine always rounds alike.
    """
    if _is_intel() or not _suits_onednn(rows):
        return torch.mm(rows, weights.T, out=rows.new_empty(len(rows), len(weights)))
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weights, None, "none", [], "")
    return result


@cache
def _is_intel() -> bool:
    return "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")


def _suits_onednn(rows: Tensor) -> bool:
    on_cpu = rows.device.type == "cpu"
    return on_cpu and rows.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def row_argmax(scores: Tensor) -> Tensor:
    """The first largest column of each row: (n, K) → (n,). Only NumPy's is vectorised."""
    if scores.device.type == "cpu":
        return torch.from_numpy(scores.numpy().argmax(1))
    return scores.argmax(1)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether this is a processor with bfloat16 products. Emulated ones lose to float32."""
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
    )
