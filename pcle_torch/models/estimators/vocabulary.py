"""Visual words, and the signatures that count them (André et al. 2012).

The paper gives each descriptor to its nearest word. Soft assignment, the softmax of
−‖x − c‖²/t, is our addition: it makes signatures differentiable.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from torch import Tensor

from pcle_torch.arrays import as_tensor, in_kind
from pcle_torch.errors import InputError
from pcle_torch.models.estimators.base import Estimator, as_matrix, holds_matrices
from pcle_torch.models.kmeans import kmeans
from pcle_torch.models.vocabulary import check_finite, median_gap, share_out
from pcle_torch.nn.aggregation import SoftWords
from pcle_torch.ops.batching import in_batches, upload
from pcle_torch.ops.precision import floating, full_precision

Fit = TypeVar("Fit", bound=Callable[..., Any])


def _without_labels(fit: Fit) -> Fit:
    """Drop the labels that scikit-learn passes after images, in the place that `patients` has."""

    @wraps(fit)
    def call(self: Any, descriptors: Any, *others: Any, y: Any = None, **named: Any) -> Any:
        return fit(
            self, descriptors, *(others[1:] if holds_matrices(descriptors) else others), **named
        )

    return cast(Fit, call)


class Vocabulary(Estimator):
    """k-means words over descriptors of any length, sign and scale.

    Args:
        count: the number of words.
        soft: share each descriptor among nearby words; otherwise the nearest takes it all.
        softness: the temperature, as a share in (0, 1] of the median gap between a descriptor's
            squared distances to its two nearest words. Above 1, all signatures grow alike.
        sample: the most descriptors that k-means sees.
        iterations: the most Lloyd iterations.
        seed: decides the sample and the first centres.

    Fitting sets `centres_` (K, D) and `temperature_` (0-d, float64). Inputs are arrays or tensors,
    and results are of their kind and device. Each call checks its input, and waits for a GPU once
    to do so.
    """

    __metadata_request__fit: ClassVar = {"descriptors": UNUSED}
    __metadata_request__transform: ClassVar = {"descriptors": UNUSED}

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

    @_without_labels
    @torch.no_grad()
    @full_precision()
    def fit(self, descriptors: Any, patients: Any = None) -> Self:
        """Learn words from (n, D) descriptors. With a patient a row, patients weigh equally.

        It also takes B images, as (B, N, D) or a list of (N, D). Then a second argument is
        scikit-learn's `y`, and is ignored: pass a patient an image by name, as `patients=`.
        """
        self._check_settings()
        nested = holds_matrices(descriptors)
        parts = _images(descriptors) if nested else [as_matrix(descriptors, "descriptors")]
        rows = len(parts) if nested else len(parts[0])
        descriptors = torch.cat(parts) if parts[1:] else parts[0]
        if patients is not None:
            patients = _codes(patients, rows)
            if nested:
                patients = patients.repeat_interleave(torch.tensor([len(own) for own in parts]))
        if len(descriptors) > self.sample:  # k-means checks those that it sees
            check_finite(descriptors)
        generator = torch.Generator().manual_seed(self.seed)
        sample = self._draw(descriptors, patients, generator).to(floating(descriptors))
        self.centres_ = kmeans(sample, self.count, iterations=self.iterations, seed=self.seed)
        probe = torch.randperm(len(sample), generator=generator)[:2048]
        self.temperature_ = self.softness * median_gap(
            sample[upload(probe, sample.device)], self.centres_
        )
        self.n_features_in_ = descriptors.shape[1]
        return self

    def fit_transform(self, descriptors: Any, y: Any = None, *, patients: Any = None) -> Any:
        """`fit`, then `transform`. `y`, the labels that a Pipeline passes, is ignored."""
        return self.fit(descriptors, patients=patients).transform(descriptors)

    def module(self) -> SoftWords:
        """The words as a trainable torch module, with its own copy of them."""
        return SoftWords(**self.state(), soft=self.soft)

    def assign(self, descriptors: Any) -> Any:
        """Each descriptor's share of each word, one-hot unless `soft`: (…, D) → (…, K)."""
        rows = as_tensor(descriptors, "descriptors")
        found = self._fixed(rows.device).assign(rows)
        check_finite(found)
        return in_kind(found, descriptors)

    def counts(self, descriptors: Any) -> Any:
        """Summed assignments, with no gradient: (n, D) → (K,). The counts of tiles add up."""
        rows = as_matrix(descriptors, "descriptors").detach()
        words = self._fixed(rows.device)
        words.check(rows[None], None)
        counts = words.sums(rows[None], None)[0]
        check_finite(counts)
        return in_kind(counts, descriptors)

    def transform(self, descriptors: Any, valid: Any = None) -> Any:
        """Signatures that sum to 1: (B, N, D), (B, N) → (B, K).

        A list of (N, D) may differ in N, and in (B, D) each image has one descriptor. Gradients
        reach descriptors that require them, if `soft`. To train the words, see `module`.
        """
        self._check_fitted()
        if not holds_matrices(descriptors):
            rows = as_matrix(descriptors, "descriptors")
            batches = [self._signatures(rows[:, None], valid)]
        elif getattr(descriptors, "ndim", None) == 3:
            batches = [self._signatures(as_tensor(descriptors, "descriptors"), valid)]
        else:
            images, descriptors = _images(descriptors), next(iter(descriptors))
            if valid is not None and len(valid) != len(images):
                raise InputError(f"`valid` has {len(valid)} rows for {len(images)} images.")
            batches = [
                self._signatures(
                    own[None], None if valid is None else as_tensor(valid[n], "valid")[None]
                )
                for n, own in enumerate(images)
            ]
        signatures = torch.cat(batches)
        totals = signatures.detach().sum(1)
        if not (totals > 0).all():
            check_finite(totals)
            raise InputError(
                f"Image {int(totals.argmin())} of the batch has no valid descriptor. "
                "Check its mask, or use smaller sift.radii or sift.step."
            )
        return in_kind(signatures, descriptors)

    def state(self) -> dict[str, Tensor]:
        """What fitting learned. The constructor's settings are not part of it."""
        self._check_fitted()
        return {"centres": self.centres_, "temperature": self.temperature_}

    def load_state(self, state: Mapping[str, Tensor]) -> Self:
        """Take over the result of `state`."""
        self.centres_, self.temperature_ = state["centres"], state["temperature"]
        self.n_features_in_ = self.centres_.shape[1]
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _signatures(self, images: Tensor, valid: Any) -> Tensor:
        """(B, N, D), (B, N) → (B, K), with zeros for an image that has no valid descriptor."""
        self._check_width(images, "Use the descriptor that the vocabulary was fitted on.")
        words = self._fixed(images.device)
        keep = None if valid is None else as_tensor(valid, "valid")
        words.check(images, keep)

        def count(part: slice) -> Tensor:
            found: Tensor = words(images[part], None if keep is None else keep[part])
            return found

        batch = max(1, len(images))
        return torch.cat(list(in_batches(count, batch, batch, "count words")))

    def _fixed(self, device: torch.device) -> SoftWords:
        state = {name: upload(value.detach(), device) for name, value in self.state().items()}
        return SoftWords(**state, soft=self.soft).requires_grad_(False)

    def _draw(
        self, descriptors: Tensor, codes: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        if len(descriptors) <= self.sample:
            return descriptors
        order = torch.randperm(len(descriptors), generator=generator)
        if codes is None:
            return descriptors[order[: self.sample].to(descriptors.device)]
        sizes = codes.bincount().tolist()
        shuffled = order[codes[order].argsort(stable=True)].split(sizes)
        quota = share_out(sizes, self.sample)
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


def _images(descriptors: Any) -> list[Tensor]:
    """Each image's (N, D) descriptors."""
    images = [as_matrix(own, f"image {number}") for number, own in enumerate(descriptors)]
    if len(lengths := {own.shape[1] for own in images}) != 1:
        raise InputError(
            f"The images have descriptors of lengths {sorted(lengths)}. Pass one length."
        )
    return images


def _codes(patients: Any, rows: int) -> Tensor:
    """(rows,) numbers from 0, in the order in which the patients first appear."""
    names = patients.tolist() if isinstance(patients, Tensor) else patients
    names = names if hasattr(names, "__len__") else np.asarray(names)
    if len(names) != rows:
        raise InputError(f"{len(names)} patients for {rows} rows. Give one a row.")
    code = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return torch.from_numpy(np.fromiter((code[name] for name in names), np.int64))
