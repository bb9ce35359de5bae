"""Gradients reach the images through every descriptor but Haralick's."""

import pytest
import torch

from pcle_torch import nn
from tests.networks import tiny_dino
from tests.nn.images import texture

MODULES = {
    "sift": lambda _: nn.DenseSIFT(8, 16),
    "texton": lambda _: nn.Textons(16),
    "hh_sift": lambda _: nn.HarrisHessianSIFT(),
    "hog": lambda _: nn.HoG(32),
    "deep": lambda folder: nn.DeepTokens(nn.load_backbone(tiny_dino(folder)), 1.0, rotations=2),
}


@pytest.mark.parametrize("name", MODULES)
def test_the_gradient_is_right_inside_the_mask_and_zero_outside(name, tmp_path):
    module = MODULES[name](tmp_path).double().train()
    masks = torch.ones(2, 1, 72, 72, dtype=torch.bool)
    masks[..., 66:] = False
    images = torch.stack([texture(72, 72), texture(72, 72).flip(0)])[:, None].double()
    images = images.where(masks, torch.nan).requires_grad_()
    out = module(images, masks)
    assert out.descriptors.dtype == torch.float64 and out.valid.any()

    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(out.descriptors[out.valid].shape, generator=generator)
    direction = 1e-8 * torch.randn(images.shape, generator=generator).double()

    def loss(images):
        return (module(images, masks).descriptors[out.valid] * weights).sum()

    (slope,) = torch.autograd.grad(loss(images), images)
    assert slope[masks].any() and not slope[~masks].any()
    with torch.no_grad():
        change = (loss(images + direction) - loss(images - direction)) / 2
    assert float((slope * direction).sum()) == pytest.approx(float(change), rel=1e-4, abs=0)

    flat = torch.full((1, 1, 72, 72), 0.5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.grad(module(flat).descriptors.sum(), flat)[0].isfinite().all()


def test_haralick_has_no_gradient():
    out = nn.Haralick()(texture(64, 64).double()[None, None].requires_grad_())
    assert (out.descriptors.requires_grad, out.descriptors.dtype) == (False, torch.float64)
