"""The MVMME eigenproblem (Eq. 7 of Gu et al. 2016), corrected as docs/method/papers.md explains.

    [[G_x, −C], [−Cᵀ, G_y]] w = λ diag(H_x, H_y) w,    wᵀHw = 2,    smallest λ first

    G = XᵀLX/n² + bρI      H = XᵀX/n + ρI      C = c · (XᵀSY/(nm) + pairing · X_pairedᵀY/m)

In whitened principal axes H is the identity, so this is an ordinary symmetric problem of size
rank X + rank Y. A `Problem` holds all that does not depend on the ridge, the pairing or c.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.errors import TooLittleError
from pcle_torch.models.subspaces import Embedding, Side, smallest_eigenpairs
from pcle_torch.ops.batching import batch_size, in_batches

AUTO_COMPONENTS = 10
SIGMA = 2.0  # the mean squared distance between scaled rows
LAPLACIAN_ROWS = 2000
LEAST_HISTOLOGY = 2  # rows, below which the histology is left out


@dataclass(frozen=True)
class Paired:
    """Training data: n mosaics, and m histology rows that each belong to one of them."""

    views: Sequence[Tensor]
    """Each (n, d_v)."""
    labels: Tensor
    """(n,) class codes from 0."""
    fine: Tensor
    """(n, F) 0 or 1; F may be 0."""
    histology: Tensor
    """(m, d_y); m may be 0."""
    owners: Tensor
    """(m,) mosaic rows."""

    def subset(self, rows: Tensor) -> "Paired":
        place = torch.full_like(self.labels, -1)
        place[rows] = torch.arange(len(rows), device=rows.device)
        kept = place[self.owners] >= 0
        own = [view[rows] for view in self.views], self.labels[rows], self.fine[rows]
        return Paired(*own, self.histology[kept], place[self.owners][kept])

    def classes_without_histology(self) -> list[int]:
        return sorted(set(self.labels.tolist()) - set(self.labels[self.owners].tolist()))


class Choice(NamedTuple):
    """The settings of one solution."""

    components: int | None
    """None keeps as many as carry labels or pairing, up to 10."""
    ridge: float = 1.0
    pairing: float = 0.0


class Problem(Protocol):
    """A symmetric eigenproblem whose smallest eigenvectors give an embedding."""

    @property
    def size(self) -> int: ...
    def components(self, choice: Choice) -> int: ...
    def matrix(self, choice: Choice) -> Tensor: ...
    def embedding(self, choice: Choice, values: Tensor, vectors: Tensor) -> Embedding: ...


def solve(jobs: Sequence[tuple[Problem, Choice]]) -> list[Embedding]:
    """The embedding of each problem under its settings."""
    return [
        problem.embedding(own, *smallest_eigenpairs(problem.matrix(own), problem.components(own)))
        for problem, own in jobs
    ]


def check_components(problem: Problem, components: int | None) -> None:
    if components is not None and components > problem.size:
        raise TooLittleError(
            f"{components} dimensions were asked for, but the training data holds only "
            f"{problem.size}",
            "Ask for fewer, or for `auto`.",
            problem.size,
        )


def label_factors(labels: Tensor, fine: Tensor) -> Tensor:
    """Φ (n, classes · (1 + F)), with S = ΦΦᵀ: 0 across classes, else 1 + the shared fine labels."""
    coarse: Tensor = labels[:, None] == labels.unique()
    return (coarse[:, :, None] * F.pad(fine.double(), (1, 0), value=1)[:, None]).flatten(1)


def laplacian_term(rows: Tensor, widths: list[int], axes: Tensor) -> tuple[Tensor, Tensor]:
    """XᵀLX/n² in the given axes, (r, r), and the mean affinity b. Z is made a block at a time."""
    scores, views = rows @ axes, rows.split(widths, 1)
    norms = [view.square().sum(1) for view in views]

    def work(block: slice) -> tuple[Tensor, Tensor]:
        affinity = rows.new_zeros(())
        for view, norm in zip(views, norms, strict=True):
            squared = torch.addmm(norm[block, None] + norm, view[block], view.T, alpha=-2)
            affinity = affinity + squared.div_(-SIGMA).exp_()
        degrees = affinity.sum(1, keepdim=True)
        return scores[block].T @ (degrees * scores[block] - affinity @ scores), degrees.sum()

    term, total = scores.new_zeros(axes.shape[1], axes.shape[1]), rows.new_zeros(())
    size = batch_size(rows.device, 32 * len(rows), on_cpu=max(1, 2**22 // len(rows)), most=4096)
    for own, degrees in in_batches(work, len(rows), size, "learn the embedding"):
        term += own
        total += degrees
    pairs = len(views) * len(rows) ** 2
    return (term + term.T) / (2 * pairs), total / pairs


class MVMMEProblem:
    """With no histology, the mosaics stand on both sides. Beyond `laplacian_rows` rows, the
    Laplacian is that of a seeded sample, since its cost grows as n²."""

    def __init__(self, data: Paired, laplacian_rows: int = LAPLACIAN_ROWS, seed: int = 0) -> None:
        def smoothness(side: Side) -> tuple[Tensor, Tensor]:
            rows = side.rows
            if len(rows) > laplacian_rows:
                order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
                rows = rows[order[:laplacian_rows].to(rows.device)]
            return laplacian_term(rows, side.widths, side.axes)

        self.x = self.y = x = Side.of(data.views, "the views")
        factors = label_factors(data.labels, data.fine)
        by_label = x.axes.T @ (x.rows.T @ factors) / len(factors)
        self.laplacians = [smoothness(x)] * 2
        self.labelled = by_label @ by_label.T
        self.paired = torch.zeros_like(self.labelled)
        self.within: Tensor | None = None
        if len(data.owners) >= LEAST_HISTOLOGY:
            self.y = y = Side.of([data.histology], "the histology")
            self.laplacians[1] = smoothness(y)
            scores = y.rows @ y.axes / len(data.owners)
            # A class without histology would otherwise be invisible to the label term.
            self.within = self.labelled if data.classes_without_histology() else None
            self.labelled = by_label @ (factors[data.owners].T @ scores)
            self.paired = x.axes.T @ (x.rows[data.owners].T @ scores)

    @property
    def size(self) -> int:
        return sum(self.labelled.shape)

    def components(self, choice: Choice) -> int:
        if choice.components is not None:
            return min(choice.components, self.size)
        coupling = self.labelled + choice.pairing * self.paired
        coupling = coupling if self.within is None else torch.cat([coupling, self.within], 1)
        rank = int(torch.linalg.matrix_rank(coupling, rtol=1e-9))
        return max(1, min(AUTO_COMPONENTS, rank))

    def matrix(self, choice: Choice) -> Tensor:
        c = choice.components or AUTO_COMPONENTS
        g_x, g_y = (
            term + torch.diag((affinity * side.ridge(choice.ridge)).expand(len(term)))
            for side, (term, affinity) in zip((self.x, self.y), self.laplacians, strict=True)
        )
        g_x = g_x if self.within is None else g_x - c * self.within
        coupling = c * (self.labelled + choice.pairing * self.paired)
        whole = torch.cat([torch.cat([g_x, -coupling], 1), torch.cat([-coupling.T, g_y], 1)])
        whitening = torch.cat([side.whitening(choice.ridge) for side in (self.x, self.y)])
        return whole.mul_(whitening).mul_(whitening[:, None])

    def embedding(self, choice: Choice, values: Tensor, vectors: Tensor) -> Embedding:
        upper, lower = (vectors * 2**0.5).split(list(self.labelled.shape))
        maps = self.x.projection(choice.ridge, upper), self.y.projection(choice.ridge, lower)
        return Embedding(*maps, values).with_fixed_signs(self.x.scale)
