import torch

from pcle_torch import DenseSIFT
from pcle_torch.pipeline.views.own_modules import _Checked
from pcle_torch.pipeline.views.tiling import describe


class Cramped(DenseSIFT):
    def forward(self, images, masks):
        if len(images) > 1:
            raise torch.OutOfMemoryError
        return super().forward(images, masks)


def test_batches_are_halved_for_a_users_module_too():
    config = {"_target_": f"{__name__}.Cramped", "radius": 12, "step": 8}
    images = torch.rand(4, 60, 60, generator=torch.Generator().manual_seed(0))
    inputs = [(image, torch.ones_like(image, dtype=torch.bool)) for image in images]
    found = list(describe(_Checked("mine", config, 0), inputs, "cpu"))
    torch.testing.assert_close(found, list(describe(DenseSIFT(12, 8), inputs, "cpu")))


def test_an_upgrade_does_not_lock_out_an_atlas_whose_view_is_ours():
    module = _Checked("mine", {"_target_": "pcle_torch.DenseSIFT", "radius": 12}, 0)
    assert module.matches("2fcdf35ace58b8f30d3dbaacb3af2158")  # as 4e4d011 recorded it
    assert module.matches(module.digest())
    assert module.source == [[], []]
    other = _Checked("mine", {"_target_": f"{__name__}.Cramped"}, 0)
    assert not other.matches(module.digest())
