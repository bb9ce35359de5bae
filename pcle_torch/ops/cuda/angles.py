"""The sine and cosine for kernels. Triton's own keep a table in local memory, for huge angles."""

import math

import triton
import triton.language as tl

PI = tl.constexpr(math.pi)


@triton.jit
def cos_sin(angle: tl.tensor) -> tuple[tl.tensor, ...]:
    """By the series of half the angle."""
    half = 0.5 * angle - tl.floor(angle / (2 * PI) + 0.5) * PI
    cos, sin = tl.full((), 1, tl.float32), tl.full((), 1, tl.float32)
    for n in tl.static_range(12, 0, -2):
        cos = 1 - cos * half * half * (1 / (n * (n - 1)))
        sin = 1 - sin * half * half * (1 / (n * (n + 1)))
    sin *= half
    return 1 - 2 * sin * sin, 2 * sin * cos
