"""The stages that benchmarks.cuda checks and times, with seeded, simulated inputs."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.frames import moving_frames, still_frames
from pcle_torch import DenseSIFT, chi2_distance
from pcle_torch.models.fusion import weigh_features, weigh_views
from pcle_torch.models.kmeans import kmeans
from pcle_torch.models.mvmme import Choice, MVMMEProblem, Paired, solve
from pcle_torch.models.novelty import Novelty
from pcle_torch.models.search import nearest
from pcle_torch.models.semantics import fisher_weights
from pcle_torch.models.vocabulary import median_gap
from pcle_torch.mosaic.stitch import Stitcher
from pcle_torch.nn import FisherProjection, SoftWords
from pcle_torch.nn.haralick import Haralick
from pcle_torch.nn.hh_sift import HarrisHessianSIFT
from pcle_torch.nn.hog import hog
from pcle_torch.nn.pairs import Judgements
from pcle_torch.nn.texton import Textons
from pcle_torch.settings.groups import MosaicSettings
from pcle_torch.training.chain import Chain


class Sizes(NamedTuple):
    side: int
    """Of a frame."""
    frames: int
    """Those that the CPU describes too."""
    batch: int
    """The frames behind the frame rate."""
    video: int
    points: int
    cases: int
    gallery: int


FULL = Sizes(side=576, frames=16, batch=512, video=96, points=50_000, cases=2000, gallery=10**6)
SMALL = Sizes(side=160, frames=2, batch=3, video=12, points=600, cases=40, gallery=500)


class Stage(NamedTuple):
    name: str
    run: Callable[..., Any]
    inputs: tuple[Tensor, ...]
    tolerance: float
    large: bool = False
    """Too large for the CPU, so plain torch on the device is the reference."""
    speedup: float | None = None
    """The target, as a multiple of plain torch's speed."""
    rate: float | None = None
    """The target, in frames a second."""

    def on(self, device: torch.device) -> Callable[[], Any]:
        return partial(self.run, *(tensor.to(device) for tensor in self.inputs))


def stages(sizes: Sizes) -> Iterator[Stage]:
    """The first takes the frames."""
    frames = _turned(still_frames(min(4, sizes.frames), sizes.side), sizes.frames)
    yield from _descriptors(*frames)
    descriptors, valid, _ = DenseSIFT(16, 8)(*frames)
    points = descriptors[valid][: sizes.points]
    centres = kmeans(points[:: 1 + len(points) // 5000], 100, iterations=5)
    state = centres, median_gap(points[:2048], centres) / 2  # `Vocabulary` needs scikit-learn

    def inertia(rows: Tensor) -> Tensor:
        return torch.cdist(rows.cpu(), kmeans(rows, 100).cpu()).amin(1).square().sum()

    def signatures(*given: Tensor) -> Tensor:
        found: Tensor = SoftWords(*given[2:]).requires_grad_(False)(*given[:2])
        return found

    def whole(images: Tensor, masks: Tensor, *fitted: Tensor) -> Tensor:
        return signatures(*DenseSIFT(60, 20)(images, masks)[:2], *fitted)

    # k-means amplifies rounding, so its centres are compared by how well they serve.
    yield Stage("k-means", inertia, (points,), 0.01)
    yield Stage("word counts", signatures, (descriptors, valid, *state), 1e-4)
    name, batch = f"8-bit {sizes.side}² frames to signatures", _turned(frames, sizes.batch)
    yield Stage(name, whole, (*batch, *state), 0.01, large=True, rate=20_000)
    yield Stage("mosaicing", _mosaic, (moving_frames(sizes.video, sizes.side),), 0.02)

    generator = torch.Generator().manual_seed(0)
    drawn = torch.randint(len(points), (min(128, sizes.cases), 256), generator=generator)
    yield Stage("end-to-end gradient", _slopes, (*state, points[drawn]), 1e-3)
    gallery = torch.rand(sizes.gallery, 100, generator=generator).pow_(4)
    yield from _signatures(gallery.div_(gallery.sum(1, keepdim=True)), sizes.cases)


def _turned(frames: tuple[Tensor, ...], count: int) -> tuple[Tensor, ...]:
    """So many, by quarter turns and repeats."""
    turns = (torch.cat([own.rot90(turn, (2, 3)) for turn in range(4)]) for own in frames)
    return tuple(own[torch.arange(count) % len(own)] for own in turns)


def _descriptors(frames: Tensor, masks: Tensor) -> Iterator[Stage]:
    def described(module: Callable[[], Any], *given: Tensor) -> Any:
        return module().to(given[0].device)(*given)[:2]

    images = frames / 255
    for radius, step, oriented in ((60, 20, False), (60, 20, True), (16, 8, True)):
        sift = partial(described, partial(DenseSIFT, radius, step, oriented))
        name = f"{'oriented' if oriented else 'upright'} SIFT, radius {radius}"
        # Where two directions all but tie, rounding may turn a descriptor the other way.
        tolerance = 0.02 if oriented else 1e-4
        yield Stage(f"{name}, 8-bit", sift, (frames, masks), tolerance)
        if radius == 60:
            yield Stage(f"{name}, float", sift, (images, masks), tolerance)
    yield Stage("textons", partial(described, Textons), (images, masks), 1e-3)
    yield Stage("Haralick", partial(described, Haralick), (images, masks), 1e-3)
    yield Stage(
        "HoG", hog, (images[:, 0, :128, :128],), 0.01
    )  # a direction may lie on a bin's edge
    if find_spec("kornia"):

        def mean(*given: Tensor) -> Any:  # rounding may move a point
            descriptors, valid = described(HarrisHessianSIFT, *given)
            return descriptors[valid].mean(0)

        yield Stage("HH-SIFT", mean, (images[:4], masks[:4]), 0.01)


def _mosaic(frames: Tensor) -> list[Tensor]:
    """The frames' places, and a thumbnail of the first mosaic. Frames come from the host."""
    stitcher = Stitcher(MosaicSettings(), frames.device)
    mosaics = [own for frame in frames.cpu() for own in stitcher.push(frame)] + stitcher.finish()
    places = torch.tensor([centre for own in mosaics for centre in own.centres])
    return [places, F.adaptive_avg_pool2d(mosaics[0].mosaic.image.cpu().float()[None], 16)]


def _slopes(centres: Tensor, temperature: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
    chain = Chain([SoftWords(centres, temperature)], [len(centres)]).to(centres)
    cases = np.arange(len(rows))
    judgements = Judgements.from_labels(cases % 2, cases // 2, 0)
    pairs = judgements.some_cases(len(rows), np.random.default_rng(0))
    own = rows[pairs.rows.to(rows.device)]
    signatures = chain.signatures([(own, torch.ones_like(own[..., 0]))])
    distances = chain.compare(signatures, pairs.to(rows.device))
    return torch.autograd.grad(distances.sum(), [x for x in chain.parameters() if x.requires_grad])


def _signatures(gallery: Tensor, count: int) -> Iterator[Stage]:
    rows, numbers = gallery[:count], torch.arange(count)

    def search(queries: Tensor, among: Tensor) -> Tensor:
        return nearest(queries, among, 10)[0]

    def slopes(p: Tensor, q: Tensor) -> tuple[Tensor, ...]:
        p, q = (x.detach().requires_grad_() for x in (p, q))
        return torch.autograd.grad(chi2_distance(p, q).square().sum(), (p, q))

    yield Stage("all-pairs χ²", chi2_distance, (rows, rows), 1e-4)
    yield Stage("χ² gradient", slopes, rows.chunk(2), 1e-4)
    yield Stage("χ² top-10", search, (rows[:10], gallery[10 : 10 * count]), 1e-4)
    for queries in 1, 32:
        name = f"χ² search, {queries} among {len(gallery):,}"
        yield Stage(name, search, (rows[:queries].flip(1), gallery), 1e-4, large=True, speedup=10)

    def concepts(rows: Tensor, numbers: Tensor) -> Any:
        weights = fisher_weights(rows.double(), numbers[:, None] % 2, 0.01)
        return FisherProjection(weights).requires_grad_(False)(rows)

    def embed(rows: Tensor, numbers: Tensor) -> Tensor:
        data = Paired([rows[:, :60]], numbers % 4, rows[:, :0], rows[:, 60:], numbers)
        return solve([(MVMMEProblem(data), Choice(3))])[0].mosaics(rows[:, :60])

    def fuse(rows: Tensor, numbers: Tensor) -> Tensor:
        views, targets = rows.chunk(4, 1), numbers[:, None] % 2 - 0.5
        return weigh_features(views, targets, weigh_views(views, targets, numbers // 2, 0))

    def novelty(rows: Tensor, numbers: Tensor) -> Tensor:
        return Novelty().fit(rows, numbers // 2).score(rows)

    others = {"Fisher weights": concepts, "MVMME": embed, "fusion": fuse, "novelty": novelty}
    yield from (Stage(name, run, (rows, numbers), 1e-4) for name, run in others.items())
