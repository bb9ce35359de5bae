"""The deep views. The network runs once for each mosaic, and its tokens go to the cache."""

import hashlib
import statistics
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.io.files import fingerprint
from pcle_torch.nn.backbones import Backbone, load_backbone
from pcle_torch.nn.deep import TILE, TILE_BYTES, DeepTokens, precision, scale_for
from pcle_torch.ops.batching import batch_size, in_batches, upload
from pcle_torch.pipeline.corpus.cache import Cache
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.views.tiling import Chunk, unit_range
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings.groups import DeepSettings

Input = tuple[int, Tensor, Tensor]
"""An image's number, its (H, W) pixels and its mask."""

VERSION = 1
"""Part of every key. Raise it with any change to the tokens."""
DEEP_VIEWS = ("deep", "deep_tokens")

_shared_backbone = lru_cache(maxsize=2)(load_backbone)


def checked_backbone(settings: DeepSettings) -> Backbone:
    backbone = _shared_backbone(settings.model, settings.folder)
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

    def describe(self, inputs: Iterable[Input], device: torch.device) -> Iterator[Chunk]:
        """As `tiling.describe`. The images that the cache lacks share the network's calls."""
        for group in self._groups(inputs, device):
            keys = [self._key(image, mask, device) for _, image, mask in group]
            stored = {key: self.cache.tensors(key) if self.cache else None for key in keys}
            missing = {key: own for key, own in zip(keys, group, strict=True) if not stored[key]}
            work, count = partial(self._run, list(missing.values()), device), len(missing)
            found = chain.from_iterable(in_batches(work, count, count, "run the network"))
            for key, tensors in zip(missing, found, strict=True):
                stored[key] = tensors
                if self.cache:
                    self.cache.put_tensors(key, tensors)
            for (index, *_), key in zip(group, keys, strict=True):
                if (own := stored[key]) and len(own["tokens"]):
                    tokens = own["tokens"].chunk(2, 1)[0] if self.tokens_only else own["tokens"]
                    tokens = upload(tokens.contiguous(), device).float()
                    yield Chunk(index, tokens, upload(own["positions"], device))

    def _groups(self, inputs: Iterable[Input], device: torch.device) -> Iterator[list[Input]]:
        """Enough images to fill a GPU's batch of tiles. The CPU takes each alone."""
        most, tiles, group = batch_size(device, TILE_BYTES, on_cpu=0, most=256), 0.0, []
        for own in inputs:
            group.append(own)
            scale = max(self.network.scale, 0.25)  # or a group's pixels would have no bound
            tiles += max(1, own[1].numel() * (scale / TILE) ** 2)
            if tiles >= most:
                yield group
                tiles, group = 0.0, []
        if group:
            yield group

    def _key(self, image: Tensor, mask: Tensor, device: torch.device) -> str:
        digests = [hashlib.sha256(x.cpu().numpy().tobytes()).hexdigest() for x in (image, mask)]
        used = precision(self.network.mixed, device)
        return fingerprint(self.key, str(used), digests, image.shape, str(image.dtype))

    def _run(
        self, inputs: list[Input], device: torch.device, part: slice
    ) -> list[dict[str, Tensor]]:
        """Each input's valid tokens and their positions, on the host."""
        batches = [
            (unit_range(upload(image, device))[None, None], upload(mask, device)[None, None])
            for _, image, mask in inputs[part]
        ]
        found = []
        for descriptors, valid, positions in self.network.together(batches):
            kept = valid[0].cpu()
            tokens = descriptors[0].half().cpu()[kept]
            found.append({"tokens": tokens, "positions": positions.cpu()[kept]})
        return found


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
        precision=partial(precision, settings.mixed_precision),
    )
