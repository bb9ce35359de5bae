"""Pretrained networks, as maps from images to a grid of tokens and one vector for the whole.

Only safetensors and weights-only checkpoints are read, so a model cannot bring code with it.
"""

import hashlib
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError

TORCHVISION = "torchvision:"
CHECKPOINTS = (".safetensors", ".pth", ".pt")


class Backbone(nn.Module):
    """(B, 3, H, W) normalised images → tokens (B, D, H/stride, W/stride) and a summary (B, D)."""

    def __init__(self, network: nn.Module, kind: str) -> None:
        super().__init__()
        self.network, self.kind = network.eval().requires_grad_(False), kind
        digest = hashlib.sha256()
        for value in network.state_dict().values():  # names vary with the library's version
            digest.update(hashlib.sha256(value.contiguous().numpy().tobytes()).digest())
        self.digest = digest.hexdigest()[:32]
        self.stride = getattr(getattr(network, "config", None), "patch_size", 32)
        tokens = self(torch.zeros(1, 3, 7 * self.stride, 7 * self.stride))[0]
        if tokens.shape[2:] != (7, 7):
            raise ValueError(f"its tokens are not {self.stride} px apart")
        self.width = tokens.shape[1]

    def train(self, mode: bool = True) -> Self:
        """It keeps its pretrained batch statistics and drops nothing out, even while it learns."""
        return super().train(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.kind == "torchvision":
            return self.network(images), None
        flexible = {"interpolate_pos_encoding": True} if self.kind == "vit" else {}
        hidden = self.network(images, **flexible).last_hidden_state
        if hidden.ndim == 4:
            return hidden, None
        rows, columns = (side // self.stride for side in images.shape[2:])
        return hidden[:, -rows * columns :].mT.unflatten(2, (rows, columns)), hidden[:, 0]


def load_backbone(model: str, folder: str | None = None) -> Backbone:
    """A Hugging Face name or folder, or `torchvision:NAME`; `folder` holds the weights instead."""
    try:
        with torch.random.fork_rng([]):  # building a network draws from the global generator
            if model.startswith(TORCHVISION):
                return Backbone(
                    _torchvision(model.removeprefix(TORCHVISION), folder), "torchvision"
                )
            network = _transformers(folder or model)
            return Backbone(network, network.config.model_type)
    except ImportError as error:
        raise InputError(
            f"The deep view needs the package {error.name}. Install the `deep` extra: "
            'pip install ".[deep]" in the checkout.'
        ) from None
    except Exception as error:  # hubs and readers raise a dozen unrelated types
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"deep.model={model}: the model cannot be loaded ({cause}). Check the name and the "
            "network, or name a folder that holds it with deep.folder=DIR."
        ) from error


def _transformers(source: str) -> Any:
    from transformers import AutoModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    source = str(Path(source).expanduser()) if source.startswith("~") else source
    network, report = AutoModel.from_pretrained(
        source, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    if hasattr(network, "pooler"):  # unused here, and often absent from a checkpoint
        network.pooler = nn.Identity()
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"the checkpoint lacks {len(missing)} of its weights")
    return network.float()


def _torchvision(name: str, folder: str | None) -> nn.Module:
    from safetensors.torch import load_file
    from torchvision.models import get_model

    network = get_model(name, weights=None if folder else "DEFAULT")
    if folder:
        place = Path(folder).expanduser()
        files = (
            [place] if place.is_file() else [f for f in place.iterdir() if f.suffix in CHECKPOINTS]
        )
        if len(files) != 1:
            raise ValueError(f"{place} has {len(files)} checkpoints, not one")
        safe = files[0].suffix == ".safetensors"
        state = load_file(files[0]) if safe else torch.load(files[0], "cpu", weights_only=True)
        network.load_state_dict(state)
    if isinstance(trunk := getattr(network, "features", None), nn.Module):
        return trunk
    heads = ("avgpool", "fc")
    return nn.Sequential(*(part for key, part in network.named_children() if key not in heads))
