import torch

from pcle_torch import DenseSIFT
from pcle_torch.atlas.modules import _Checked
from pcle_torch.features.tiling import describe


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
