"""Researchers' own descriptor modules: `descriptor._target_` and `views.NAME._target_`."""

import hashlib
from collections.abc import Collection, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.io.files import fingerprint
from pcle_torch.nn.descriptors import Descriptors
from pcle_torch.pipeline.views.own_aggregation import DISTANCE, find_distance
from pcle_torch.pipeline.views.own_code import DIGEST, build, source_of, target_of
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import Settings, own_code
from pcle_torch.settings.choices import TARGET

RADIUS = 16
"""How far a module without a `margin` is taken to see, in pictures of its words."""

_SIFT = "0a17cf1e09d6f8763cf8d695e003aff4"
_OUR_FIRST_SOURCES = (
    [_SIFT],
    [
        *(_SIFT, "1b73cb3714bcff4dee2a0f1087f66e0d", "20529d397313bfb8039bd661061c8542"),
        *("b1e9db70fc3781f81ffbcd1be8746e2f", "cfad13681ff54b0a5f2ebdd4e758bffa"),
        "d8b6d21bcc2bb65a4aeabe76b6fa99c1",
    ],
    ["781d809632f9501748b6a2f6037cee7d"],
)
"""Atlases of the first release may count its own files as a module's source: that of DenseSIFT as
installed, the same in a checkout, or the package's first file, for a module that lies beside it."""


def module_view(key: str, settings: Settings) -> View:
    """The view of `descriptor` or `views.NAME`. Nothing is imported until a mosaic is described."""
    config = own_code(settings)[key]
    radius = config.get("radius")
    return View(
        key,
        fingerprint(config, settings.seed),
        radius if type(radius) is int and radius > 0 else RADIUS,
        partial(_Checked, key, config, settings.seed),
        f"{key} gives no valid descriptor for it. Leave it out, or change that module.",
    )


def resolve_modules(settings: Settings) -> None:
    """Record a digest of each module's source and weights, and an aggregation's distance."""
    for key, config in own_code(settings).items():
        if key == "aggregation":
            config[DISTANCE] = find_distance(config, settings.seed)
            config[DIGEST] = _aggregation_digest(config)
        else:
            config[DIGEST] = _Checked(key, config, settings.seed).digest()


def admit_modules(settings: Settings, allow: Collection[str], folder: Path) -> None:
    """Refuse an atlas whose modules the user has not allowed, or that have since changed."""
    configs = own_code(settings)
    if refused := [c[TARGET] for c in configs.values() if c[TARGET] not in allow]:
        raise InputError(
            f"{folder}: this atlas describes images by running the Python code {refused[0]}. If "
            f"you trust the atlas and that code, add --allow {refused[0]}, and --config-dir DIR "
            f"if the code is in a folder (for `pcle evaluate` and in Python: allow={refused[0]})."
        )
    for key, config in configs.items():
        if key == "aggregation":
            same = _aggregation_digest(config) == config.get(DIGEST)
        else:
            same = _Checked(key, config, settings.seed).matches(config.get(DIGEST))
        if not same:
            raise InputError(
                f"{folder}: the source or weights of {config[TARGET]} are not those that the atlas "
                "was trained with. Restore them, or train the atlas again."
            )


def _aggregation_digest(config: Mapping[str, Any]) -> str:
    """Of its source alone, since the atlas holds its weights."""
    return fingerprint(source_of(target_of("aggregation", config)))


class _Checked(nn.Module):
    """A user's module, whose mistakes become messages. Its arguments are plain values."""

    def __init__(self, key: str, config: Mapping[str, Any], seed: int) -> None:
        super().__init__()
        self.title, self.inner = f"{key} ({config[TARGET]})", build(key, config, seed)
        makers: list[Any] = [target_of(key, config), type(self.inner)]
        self.source = [source_of(each) for each in makers]
        self.width: int | None = None
        for name in ("margin", "stride", "step"):  # see tiling.py
            if hasattr(self.inner, name):
                setattr(self, name, getattr(self.inner, name))
        self.eval()

    def digest(self) -> str:
        return fingerprint(self.source, self._weights())

    def matches(self, digest: str | None) -> bool:
        """Whether this is the module that an atlas recorded."""
        weights = self._weights()
        forms = [[own, *(sorted(own + ours) for ours in _OUR_FIRST_SOURCES)] for own in self.source]
        return any(fingerprint(source, weights) == digest for source in product(*forms))

    def _weights(self) -> str:
        weights = hashlib.sha256()
        for value in self.inner.state_dict().values():
            if isinstance(value, Tensor):
                weights.update(value.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        return weights.hexdigest()

    def forward(self, images: Tensor, masks: Tensor) -> Descriptors:
        try:
            out = self.inner(images, masks)
        except torch.OutOfMemoryError:  # the batch is then halved
            raise
        except Exception as error:
            raise InputError(
                f"{self.title} failed on images of shape {tuple(images.shape)} "
                f"({type(error).__name__}: {error}). Correct the module."
            ) from error
        parts = list(out) if isinstance(out, tuple | list) else [out]
        shapes = [tuple(x.shape) if isinstance(x, Tensor) else () for x in parts]
        count, width = shapes[0][1:] if shapes and len(shapes[0]) == 3 else (0, 0)
        self.width, batch = self.width or width, len(images)
        wanted = [(batch, count, self.width), (batch, count), (count, 2)]
        if not width or shapes != wanted or parts[1].dtype != torch.bool:
            raise InputError(
                f"{self.title} gave the shapes {shapes} for {batch} images. Return descriptors "
                "(B, N, D) with one D throughout, bool valid (B, N), and positions (N, 2)."
            )
        if not (parts[0].isfinite().all(2) | ~parts[1]).all():
            raise InputError(f"{self.title} gave NaN or infinite descriptors. Mark those invalid.")
        return Descriptors(*parts)
