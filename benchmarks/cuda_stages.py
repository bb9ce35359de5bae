"""The stages that benchmarks.cuda checks, with seeded, simulated inputs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcle_torch import MVMME, DenseSIFT, FisherSemantics, Vocabulary, chi2_distance
from pcle_torch.features.haralick import Haralick
from pcle_torch.features.hog import hog
from pcle_torch.features.texton import Textons
from pcle_torch.models.classifier import KernelSVM
from pcle_torch.models.kmeans import kmeans
from pcle_torch.models.metric import LearnedWords
from pcle_torch.models.search import nearest
from pcle_torch.mosaic.registration import find_translations
from pcle_torch.simulate.cohort import draw_cases
from pcle_torch.simulate.tissue import render_tissue

SIDE = 576


class Stage(NamedTuple):
    name: str
    run: Callable[..., Tensor]
    inputs: tuple[Tensor, ...]
    tolerance: float
    """Convolutions may use TF32 on a GPU, which keeps 10 bits."""


def simulated_frames(count: int) -> tuple[Tensor, Tensor]:
    """Images and disc masks, (count, 1, 576, 576)."""
    cases = draw_cases(count, np.random.default_rng(0))[:count]
    pixels = [render_tissue((SIDE, SIDE), c.latent, c.traits, i) for i, c in enumerate(cases)]
    images = torch.from_numpy(np.stack(pixels))[:, None]
    offsets = torch.arange(SIDE) - (SIDE - 1) / 2
    return images, (offsets**2 + offsets[:, None] ** 2 <= 280**2).expand_as(images).contiguous()


def stages(images: Tensor, masks: Tensor) -> Iterator[Stage]:
    for radius, step, oriented in ((60, 20, False), (60, 20, True), (16, 8, True)):
        name = f"{'oriented' if oriented else 'upright'} SIFT, radius {radius}"
        sift = DenseSIFT(radius, step, oriented)
        # Where two directions all but tie, rounding may turn a descriptor the other way.
        yield Stage(name, lambda *x, s=sift: s(*x)[0], (images, masks), 0.05 if oriented else 2e-3)

    descriptors, valid, _ = DenseSIFT(16, 8)(images, masks)
    points = descriptors[valid]

    def inertia(rows: Tensor) -> Tensor:
        return torch.cdist(rows, kmeans(rows, 100)).amin(1).square().sum()

    yield Stage("k-means inertia", inertia, (points,), 0.01)
    words = Vocabulary(100).fit(points)
    yield Stage("soft signatures", words.transform, (descriptors, valid), 1e-4)

    signatures = words.transform(points[: len(points) // 20 * 20].view(-1, 20, 128))
    yield Stage("all-pairs χ²", chi2_distance, (signatures, signatures), 1e-4)
    yield Stage("χ² top-10", lambda p: nearest(p[:100], p[100:], 10)[0], (signatures,), 1e-4)

    def diagnose(rows: Tensor, numbers: Tensor) -> Tensor:
        return KernelSVM().fit(rows, numbers * 2 // len(rows), 2, numbers // 10).predict_proba(rows)

    yield Stage("χ² SVM", diagnose, (signatures, torch.arange(len(signatures))), 0.02)

    yield Stage("textons", lambda *x: Textons(8).to(x[0].device)(*x)[0], (images, masks), 0.01)
    yield Stage("Haralick", lambda *x: Haralick().to(x[0].device)(*x)[0], (images, masks), 0.01)
    yield Stage("HoG", hog, (images[:, 0, :128, :128],), 0.01)
    centred = images[:, 0] - images.mean()
    pair = centred[:, :512, :512], centred[:, 17:529, 30:542]
    yield Stage("translation", lambda a, b: find_translations(a, b)[0], pair, 1e-3)

    def slope(centres: Tensor, temperature: Tensor, rows: Tensor) -> Tensor:
        metric = LearnedWords([(centres, temperature)])
        own = metric.embed([(rows, torch.ones_like(rows[..., 0]))])[:, 0]
        return torch.autograd.grad(chi2_distance(own[:8], own[8:]).sum(), [*metric.parameters()])[1]

    batch = words.centres_, words.temperature_, points[: 16 * 256].view(16, 256, 128)
    yield Stage("end-to-end gradient", slope, batch, 1e-3)
    image = torch.arange(len(signatures)) * len(images) // len(signatures)

    def concepts(rows: Tensor, numbers: Tensor) -> Any:
        return FisherSemantics().fit(rows, numbers % 2).transform(rows)

    def embed(rows: Tensor, numbers: Tensor) -> Any:
        return MVMME(3).fit_transform(
            [rows[:, :60]], numbers % 2, fine_labels=numbers, histology=rows[:, 60:]
        )

    yield Stage("Fisher weights", concepts, (signatures, image), 1e-5)
    yield Stage("MVMME", embed, (signatures, image), 1e-5)
