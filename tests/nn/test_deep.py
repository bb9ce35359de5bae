import pytest
import torch
import torchvision
from safetensors.torch import save_file

from pcle_torch import InputError
from pcle_torch.nn.backbones import load_backbone
from pcle_torch.nn.deep import IMAGENET_MEAN, IMAGENET_STD, DeepTokens
from tests.cohorts import texture
from tests.networks import tiny_dino


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return load_backbone(tiny_dino(tmp_path_factory.mktemp("dino")))


def image(size=224, seed=0):
    return torch.from_numpy(texture(3.0, seed, size))[None, None] / 255


def test_one_tile_gives_the_networks_own_tokens(backbone):
    pixels = image()
    found = DeepTokens(backbone, 1, mixed=False)(pixels)
    mean, std = (torch.tensor(x).view(3, 1, 1) for x in (IMAGENET_MEAN, IMAGENET_STD))
    hidden = backbone.network((pixels - mean) / std).last_hidden_state
    expected = torch.cat([hidden[:, 1:], hidden[:, :1].expand(-1, 256, -1)], 2)
    torch.testing.assert_close(found.descriptors, expected, atol=1e-4, rtol=0)
    assert found.positions[[0, 1, -1]].tolist() == [[6.5, 6.5], [20.5, 6.5], [216.5, 216.5]]


def test_a_large_mosaic_is_its_tiles_at_the_same_scale(backbone):
    module, whole = DeepTokens(backbone, 1, mixed=False), image(448)
    tokens = module(whole).descriptors.view(32, 32, -1)
    torch.testing.assert_close(tokens[16:, :16].flatten(0, 1), module(whole[..., 224:, :224])[0][0])


def test_images_of_several_sizes_share_calls_and_keep_their_tokens(backbone):
    module, calls = DeepTokens(backbone, 1, mixed=False), []
    batches = [(image(size, seed), None) for seed, size in enumerate((224, 140, 226, 140))]
    alone = [module(*batch) for batch in batches]
    hook = backbone.register_forward_pre_hook(lambda _, tiles: calls.append(len(tiles[0])))
    together = module.together(batches)
    hook.remove()
    assert calls == [2, 2]
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)


def test_pixels_outside_the_mask_change_nothing(backbone):
    offsets = torch.arange(300) - 149.5
    mask = (offsets**2 + offsets[:, None] ** 2 < 120**2)[None, None]
    module = DeepTokens(backbone, 0.7)
    first, second = (module(torch.where(mask, image(300), x), mask) for x in (0, image(300, 1)))
    assert first.descriptors.equal(second.descriptors)
    radii = (first.positions[first.valid[0]] - 149.5).norm(dim=1)
    assert 100 < radii.max() < 120


@pytest.mark.parametrize(("rotations", "turns", "mirror"), [(2, 2, []), (4, 1, []), (8, 1, [3])])
def test_averaging_makes_it_invariant(backbone, rotations, turns, mirror):
    both = torch.cat([image(), image().flip(mirror).rot90(turns, (2, 3))])
    averaged, plain = (DeepTokens(backbone, 1, n, False)(both)[0].mean(1) for n in (rotations, 1))
    assert averaged.diff(dim=0).abs().max() < 1e-4 < plain.diff(dim=0).abs().max()


def test_twelve_bits_in_sixteen_look_like_eight(backbone):
    module = DeepTokens(backbone, 1, mixed=False)
    torch.testing.assert_close(module(image() / 16)[0], module(image())[0])


def test_a_torchvision_checkpoint_in_a_folder(tmp_path):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = torchvision.models.resnet18().eval()
    save_file(network.state_dict(), tmp_path / "weights.safetensors")
    found = DeepTokens(load_backbone("torchvision:resnet18", str(tmp_path)), 1, mixed=False)(
        image()
    )
    mean, std = (torch.tensor(x).view(3, 1, 1) for x in (IMAGENET_MEAN, IMAGENET_STD))
    network.fc = torch.nn.Identity()
    expected = network((image() - mean) / std).detach()
    torch.testing.assert_close(found.descriptors.mean(1), expected.repeat(1, 2), atol=1e-4, rtol=0)


@pytest.mark.parametrize("model", ["{}", "torchvision:nothing", "torchvision:resnet18"])
def test_a_model_that_cannot_be_loaded_is_named(tmp_path, model):
    with pytest.raises(InputError, match=r"deep\.model=.*cannot be loaded"):
        load_backbone(model.format(tmp_path), str(tmp_path))
