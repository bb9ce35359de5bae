"""Slow, plain float64 forms of the models' fast ops, and seeded inputs for them."""

import torch


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def histograms(*shape, seed=0, empty=0.3, dtype=torch.float32):
    """Rows that sum to 1, with a share of empty bins."""
    generator = seeded(seed)
    rows = torch.rand(shape, generator=generator, dtype=dtype) ** 3 + 1e-3
    rows[..., 1:] *= torch.rand(shape, generator=generator)[..., 1:] >= empty
    return rows / rows.sum(-1, keepdim=True)


def distances(a, b, distance="chi2"):
    a, b = a.double().unsqueeze(-2), b.double().unsqueeze(-3)
    if distance == "chi2":
        return ((a - b) ** 2 / (a + b).clamp_min(1e-12)).sum(-1) / 2
    if distance == "euclidean":
        return ((a - b) ** 2).sum(-1).sqrt()
    return 1 - (a * b).sum(-1) / (a.norm(dim=-1) * b.norm(dim=-1))
