"""Visual words, and the signatures that count them (André et al. 2012).

The paper gives each descriptor to its nearest word. Soft assignment, the softmax of
−‖x − c‖²/t, is our addition: it makes signatures differentiable.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.kmeans import kmeans
from pcle_torch.nn.aggregation import RunSums, SoftWords
from pcle_torch.ops.batching import in_batches, upload
from pcle_torch.ops.precision import floating, full_precision
from pcle_torch.ops.words import soft_assign

__all__ = ["Vocabulary", "balanced_quota", "check_finite", "soft_assign"]


def balanced_quota(available: Sequence[int], patients: Sequence[Hashable], total: int) -> list[int]:
    """How many descriptors to take from each case, so that patients share `total` equally.

    Cases share their patient's part equally. What one cannot supply goes to the others.
    """
    cases = defaultdict(list)
    for case, (_, patient) in enumerate(zip(available, patients, strict=True)):
        cases[patient].append(case)
    supplies = [[available[case] for case in own] for own in cases.values()]
    parts = _share([sum(supply) for supply in supplies], total)
    quota = [0] * len(available)
    for own, supply, part in zip(cases.values(), supplies, parts, strict=True):
        for case, amount in zip(own, _share(supply, part), strict=True):
            quota[case] = amount
    return quota


class Vocabulary:
    """k-means words over descriptors of any length, sign and scale.

    Args:
        count: the number of words.
        soft: share each descriptor among nearby words; otherwise the nearest takes it all.
        softness: the temperature, as a share in (0, 1] of the median gap between a descriptor's
            squared distances to its two nearest words. Above 1, all signatures grow alike.
        sample: the most descriptors that k-means sees.
        iterations: the most Lloyd iterations.
        seed: decides the sample and the first centres.

    Fitting sets `centres_` (K, D) and `temperature_` (0-d, float64). Results are on the
    input's device. Each call checks its input, and waits for a GPU once to do so.
    """

    centres_: Tensor
    temperature_: Tensor

    def __init__(
        self,
        count: int = 100,
        *,
        soft: bool = True,
        softness: float = 0.5,
        sample: int = 50_000,
        iterations: int = 20,
        seed: int = 0,
    ) -> None:
        self.count = count
        self.soft = soft
        self.softness = softness
        self.sample = sample
        self.iterations = iterations
        self.seed = seed

    @torch.no_grad()
    @full_precision()
    def fit(self, descriptors: Tensor, patients: Tensor | Sequence[Hashable] | None = None) -> Self:
        """Learn words from (n, D) descriptors. With a patient a row, patients weigh equally."""
        self._check_settings()
        if descriptors.ndim != 2 or not descriptors.shape[1]:
            raise InputError(f"Descriptors of shape {tuple(descriptors.shape)}: pass (n, D).")
        if patients is not None and len(patients) != len(descriptors):
            raise InputError(
                f"{len(patients)} patients for {len(descriptors)} descriptors. Give one a row."
            )
        if len(descriptors) > self.sample:  # k-means checks those that it sees
            check_finite(descriptors)
        generator = torch.Generator().manual_seed(self.seed)
        sample = self._draw(descriptors, patients, generator).to(floating(descriptors))
        self.centres_ = kmeans(sample, self.count, iterations=self.iterations, seed=self.seed)
        probe = torch.randperm(len(sample), generator=generator)[:2048]
        self.temperature_ = self.softness * _median_gap(
            sample[upload(probe, sample.device)], self.centres_
        )
        return self

    def module(self) -> SoftWords:
        """The words as a trainable torch module, with its own copy of them."""
        return SoftWords(**self.state(), soft=self.soft)

    def assign(self, descriptors: Tensor) -> Tensor:
        """Each descriptor's share of each word, one-hot unless `soft`: (…, D) → (…, K)."""
        found = self._fixed(descriptors.device).assign(descriptors)
        check_finite(found)
        return found

    def counts(self, descriptors: Tensor) -> Tensor:
        """Summed assignments, with no gradient: (n, D) → (K,). The counts of tiles add up."""
        if descriptors.ndim != 2:
            raise InputError(f"Descriptors of shape {tuple(descriptors.shape)}: pass (n, D).")
        counts = self._fixed(descriptors.device).sums(descriptors.detach()[None], None)[0]
        check_finite(counts)
        return counts

    def counter(self, device: torch.device) -> RunSums:
        """`counts` of S runs of rows at once: (n, D) and their lengths → (S, K).

        It never waits for a GPU, and so leaves `check_finite` of the counts to its caller.
        """
        return self._fixed(device).run_sums()

    def transform(self, descriptors: Tensor, valid: Tensor | None = None) -> Tensor:
        """Signatures that sum to 1: (B, N, D), (B, N) → (B, K).

        Gradients reach descriptors that require them, if `soft`. To train the words, see `module`.
        """
        words = self._fixed(descriptors.device)
        words.check(descriptors, valid)

        def count(images: slice) -> Tensor:
            found: Tensor = words(descriptors[images], None if valid is None else valid[images])
            return found

        batch = max(1, len(descriptors))
        signatures = torch.cat(list(in_batches(count, batch, batch, "count words")))
        totals = signatures.detach().sum(1)
        if not (totals > 0).all():
            check_finite(totals)
            raise InputError(
                f"Image {int(totals.argmin())} of the batch has no valid descriptor. "
                "Check its mask, or use smaller sift.radii or sift.step."
            )
        return signatures

    def state(self) -> dict[str, Tensor]:
        """What fitting learned. The constructor's settings are not part of it."""
        if not hasattr(self, "centres_"):
            raise InputError("This vocabulary is not fitted. Call fit or load_state first.")
        return {"centres": self.centres_, "temperature": self.temperature_}

    def load_state(self, state: Mapping[str, Tensor]) -> Self:
        """Take over the result of `state`."""
        self.centres_, self.temperature_ = state["centres"], state["temperature"]
        return self

    def _fixed(self, device: torch.device) -> SoftWords:
        state = {name: upload(value.detach(), device) for name, value in self.state().items()}
        return SoftWords(**state, soft=self.soft).requires_grad_(False)

    def _draw(
        self,
        descriptors: Tensor,
        patients: Tensor | Sequence[Hashable] | None,
        generator: torch.Generator,
    ) -> Tensor:
        if len(descriptors) <= self.sample:
            return descriptors
        order = torch.randperm(len(descriptors), generator=generator)
        if patients is None:
            return descriptors[order[: self.sample].to(descriptors.device)]
        names = patients.tolist() if isinstance(patients, Tensor) else patients
        code = {name: number for number, name in enumerate(dict.fromkeys(names))}
        codes = torch.from_numpy(np.fromiter((code[name] for name in names), np.int64))
        sizes = codes.bincount().tolist()
        shuffled = order[codes[order].argsort(stable=True)].split(sizes)
        quota = _share(sizes, self.sample)
        rows = torch.cat([own[:amount] for own, amount in zip(shuffled, quota, strict=True)])
        return descriptors[rows.to(descriptors.device)]

    def _check_settings(self) -> None:
        for name, good, remedy in (
            ("count", self.count >= 2, "at least 2"),
            ("softness", 0 < self.softness <= 1, "above 0 and at most 1"),
            ("sample", self.sample >= self.count, f"at least words.count, {self.count}"),
            ("iterations", self.iterations >= 1, "at least 1"),
        ):
            if not good:
                raise InputError(f"words.{name} is {getattr(self, name)}. It must be {remedy}.")


def _median_gap(points: Tensor, centres: Tensor) -> Tensor:
    """The median of second-nearest minus nearest squared distance, ignoring exact ties."""
    origin = centres.double().mean(0)
    squared = torch.cdist(points.double() - origin, centres.double() - origin).square_()
    gaps = squared.topk(2, largest=False).values.diff()[:, 0]
    return gaps[gaps > 0].median()


def _share(supplies: Sequence[int], total: int) -> list[int]:
    """Split `total` as evenly as the supplies allow, by serving the smallest first."""
    amounts = [0] * len(supplies)
    for served, index in enumerate(sorted(range(len(supplies)), key=supplies.__getitem__)):
        amounts[index] = min(supplies[index], total // (len(supplies) - served))
        total -= amounts[index]
    return amounts


def check_finite(values: Tensor) -> None:
    """Refuse descriptors that are not finite, given them or their word counts."""
    # A sum is one fast pass, and is finite only if every term is.
    if not values.detach().sum(dtype=floating(values)).isfinite():
        raise InputError("The descriptors hold NaN or infinity. Remove or recompute those rows.")
