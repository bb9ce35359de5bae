"""From a recording on disk to its mosaics, through the cache."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import numpy as np
import torch

from pcle_torch.data.cache import Cache
from pcle_torch.data.cohort import Recording
from pcle_torch.data.files import content_digest, fingerprint
from pcle_torch.data.images import read_image, read_mask
from pcle_torch.errors import InputError
from pcle_torch.mosaic.field import tissue_mask
from pcle_torch.mosaic.image import Mosaic, cut_out
from pcle_torch.settings import Settings

VERSION = 1
"""Part of every key. Raise it with any change to how mosaics are made."""


@dataclass
class Summary:
    """What was found in a recording."""

    shapes: list[list[int]] = field(default_factory=list)
    """Each mosaic's height and width."""
    pixel_size_um: float | None = None
    """As the file states it."""
    warnings: list[str] = field(default_factory=list)


class Source:
    """One recording. Creating it makes its mosaics, unless the cache has them."""

    def __init__(self, recording: Recording, settings: Settings, cache: Cache) -> None:
        if recording.path is None:
            raise InputError("there is no image to describe. Fill in the `path` column.")
        self.recording, self.path = recording, recording.path
        self._settings, self._cache = settings, cache
        self.digest = content_digest(self.path)
        mask = recording.mask and content_digest(recording.mask)
        self.key = fingerprint("mosaics", VERSION, self.digest, mask)
        record = cache.record(self.key)
        self.summary = Summary(**record) if record else self._build()

    @property
    def pixel_size_um(self) -> float | None:
        return self.recording.pixel_size_um or self.summary.pixel_size_um

    def mosaic(self, index: int) -> Mosaic:
        """One mosaic, at the recording's own scale."""
        stored = self._cache.tensors(f"{self.key}-{index}")
        if stored is None:  # pruned or damaged
            self._build()
            return self.mosaic(index)
        image = stored["image"]
        mask = np.unpackbits(stored["mask"].numpy(), axis=1, count=image.shape[1])
        return Mosaic(image, torch.from_numpy(mask.view(bool)))

    def _build(self) -> Summary:
        summary = Summary()
        for index, (image, mask) in enumerate(self._make(summary)):
            packed = torch.from_numpy(np.packbits(mask.cpu().numpy(), axis=1))
            self._cache.put_tensors(f"{self.key}-{index}", {"image": image, "mask": packed})
            summary.shapes.append(list(image.shape))
        self._cache.put_record(self.key, asdict(summary))
        return summary

    def _make(self, summary: Summary) -> Iterator[Mosaic]:
        still = read_image(self.path)
        summary.pixel_size_um = still.pixel_size_um
        if self.recording.mask:
            mask = read_mask(self.recording.mask, (still.pixels.shape[0], still.pixels.shape[1]))
        else:
            mask = tissue_mask(still.pixels)
            if still.alpha is not None:
                mask &= still.alpha
        mosaic = cut_out(still.pixels, mask)
        if _is_blank(mosaic):
            raise InputError(
                f"{self.path}: the image is blank (no tissue was found). "
                "Leave it out, or give its outline in the `mask` column."
            )
        yield mosaic


def _is_blank(mosaic: Mosaic) -> bool:
    image, mask = mosaic.image.numpy(), mosaic.mask.numpy()
    brightest = image.max()
    return bool(image.min(where=mask, initial=brightest) == brightest)
