"""The deep views. The network runs once for each mosaic, and its tokens go to the cache."""

import hashlib
import statistics
from functools import partial

import torch
from torch import Tensor, nn

from pcle_torch.atlas.corpus import Corpus
from pcle_torch.atlas.views import View
from pcle_torch.data.cache import Cache
from pcle_torch.data.files import fingerprint
from pcle_torch.errors import InputError
from pcle_torch.features.backbones import Backbone, load_backbone
from pcle_torch.features.deep import DeepTokens, scale_for
from pcle_torch.features.descriptors import Descriptors
from pcle_torch.features.settings import DeepSettings

VERSION = 1
"""Part of every key. Raise it with any change to the tokens."""
DEEP_VIEWS = ("deep", "deep_tokens")


def checked_backbone(settings: DeepSettings) -> Backbone:
    backbone = load_backbone(settings.model, settings.folder)
    if settings.digest not in (None, backbone.digest):
        raise InputError(
            f"{settings.folder or settings.model}: these are not the weights that the atlas was "
            f"trained with (digest {backbone.digest}, not {settings.digest}). Name a folder that "
            "holds those with --model, or train the atlas again."
        )
    return backbone


def resolve_deep(settings: DeepSettings, corpus: Corpus) -> None:
    """Fill in the weights' digest, and the scale from the size of the cohort's fields of view."""
    settings.digest = checked_backbone(settings).digest
    if settings.scale == "auto":
        fields = [own[0].source.summary.side * own[0].factor for own in corpus.pieces if own]
        settings.scale = scale_for(statistics.median(fields))


class _Remembered(nn.Module):
    """`DeepTokens` through the cache, which keeps the valid ones in half precision."""

    def __init__(self, settings: DeepSettings, key: str, tokens_only: bool) -> None:
        super().__init__()
        how = settings.scale, settings.rotations, settings.mixed_precision
        self.network = DeepTokens(checked_backbone(settings), *how)
        self.key, self.tokens_only = key, tokens_only
        self.cache: Cache | None = None

    def forward(self, images: Tensor, masks: Tensor) -> Descriptors:
        """One image at a time, as for any descriptor without a `margin`."""
        digests = [hashlib.sha256(x.cpu().numpy().data).hexdigest() for x in (images, masks)]
        key = fingerprint(self.key, digests, images.shape)
        if (stored := self.cache.tensors(key) if self.cache else None) is None:
            descriptors, valid, positions = self.network(images, masks)
            stored = {"tokens": descriptors[valid].half(), "positions": positions[valid[0]]}
            if self.cache:
                self.cache.put_tensors(key, stored)
        tokens = stored["tokens"].to(images.device, torch.float32)[None]
        tokens = tokens.chunk(2, 2)[0] if self.tokens_only else tokens
        valid = torch.ones(tokens.shape[:2], dtype=torch.bool, device=images.device)
        return Descriptors(tokens, valid, stored["positions"].to(images.device))


def deep_view(settings: DeepSettings, *, tokens_only: bool) -> View:
    """With `tokens_only` the patch tokens, for words; else each with its tile's class token."""
    key = fingerprint(
        VERSION, settings.digest, settings.scale, settings.rotations, settings.mixed_precision
    )
    return View(
        DEEP_VIEWS[tokens_only],
        fingerprint(key, tokens_only),
        14 if settings.scale == "auto" else round(14 / settings.scale),
        partial(_Remembered, settings, key, tokens_only),
        "the tissue is smaller than one of the network's patches. Raise deep.scale, or drop it.",
    )
