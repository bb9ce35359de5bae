"""From an image's descriptors to one signature: counts of words, or residuals from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.ops.batching import has_queue
from pcle_torch.ops.learning import soft_counts
from pcle_torch.ops.precision import floating, full_precision
from pcle_torch.ops.words import LogitMap, count_runs, logit_map, shares, word_counts

RunSums = Callable[[Tensor, tuple[int, ...]], Tensor]
"""From (n, D) descriptors and the lengths of their S runs to a sum for each run, (S, F)."""

_LINEAR_BELOW = 1e-8  # of a unit vector's entries, where the signed square root levels its slope


class Aggregation(nn.Module, ABC):
    """Sums over an image's descriptors, each shared among the words, and then a normalisation.

    Args:
        centres: the words, (K, D). They are copied into the parameter `centres`.
        temperature: t in the shares, softmax(−‖x − c‖²/t). It becomes the parameter
            `temperature`, whose sign is ignored, so that an update may overshoot 0.
        soft: if false the nearest word takes all, and no gradient passes through the shares.
    """

    distance: str
    """How signatures are compared."""

    def __init__(self, centres: Any, temperature: Any, *, soft: bool = True) -> None:
        super().__init__()
        centres = torch.as_tensor(centres).detach()
        centres = centres.to(floating(centres), copy=True)
        if not isinstance(temperature, Tensor) or not temperature.is_floating_point():
            temperature = torch.as_tensor(temperature, dtype=centres.dtype)
        if centres.ndim != 2 or not centres.numel() or temperature.numel() != 1:
            raise InputError(
                f"Centres of shape {tuple(centres.shape)} and a temperature of shape "
                f"{tuple(temperature.shape)}: pass (K, D) and one number."
            )
        temperature = temperature.detach().reshape(()).to(centres.device, copy=True)
        can_look = not has_queue(centres.device)  # without waiting
        if can_look and not (centres.isfinite().all() and 0 < temperature < torch.inf):
            raise InputError("The centres must be finite, and the temperature finite and above 0.")
        self.centres, self.temperature = nn.Parameter(centres), nn.Parameter(temperature)
        self.soft = soft

    def extra_repr(self) -> str:
        return f"words={len(self.centres)}, length={self.centres.shape[1]}, soft={self.soft}"

    def forward(self, descriptors: Tensor, valid: Tensor | None = None) -> Tensor:
        """(B, N, D) descriptors and (B, N) valid, bool or 0/1 → (B, F) signatures.

        Invalid rows may hold anything, and an image with no valid row gives zeros. A valid row
        that is not finite gives NaN. Results are float64 for float64 descriptors, else float32.
        """
        descriptors = torch.as_tensor(descriptors)
        valid = None if valid is None else torch.as_tensor(valid, device=descriptors.device).bool()
        self.check(descriptors, valid)
        with full_precision():
            return self.finish(self.sums(descriptors.to(floating(descriptors)), valid))

    def check(self, descriptors: Tensor, valid: Tensor | None) -> None:
        """Refuse shapes that `forward` cannot take."""
        if descriptors.ndim != 3 or (valid is not None and valid.shape != descriptors.shape[:2]):
            raise InputError(
                f"Descriptors of shape {tuple(descriptors.shape)}: pass (B, N, D), "
                "with `valid` of shape (B, N)."
            )
        self._check_length(descriptors)

    def assign(self, descriptors: Tensor) -> Tensor:
        """Each descriptor's share of each word: (…, D) → (…, K)."""
        self._check_length(descriptors)
        return shares(descriptors, self._logits(floating(descriptors)), self.soft)

    @abstractmethod
    def sums(self, descriptors: Tensor, valid: Tensor | None) -> Tensor:
        """(B, N, D), (B, N) bool → (B, F), which add up over the parts of an image.

        `valid` as floats, 0 or 1, saves a copy where the invalid rows are known to be finite.
        """

    @abstractmethod
    def run_sums(self) -> RunSums:
        """`sums` for float32 runs of any lengths, under the present words and with no gradient."""

    @abstractmethod
    def finish(self, sums: Tensor) -> Tensor:
        """(B, F) sums → (B, F) signatures."""

    def _heat(self) -> Tensor:
        return self.temperature.abs().clamp_min(torch.finfo(self.temperature.dtype).tiny)

    def _logits(self, dtype: torch.dtype) -> LogitMap:
        return logit_map(self.centres, self._heat(), dtype)

    def _check_length(self, descriptors: Tensor) -> None:
        if descriptors.shape[-1:] != self.centres.shape[1:]:
            raise InputError(
                f"Descriptors of shape {tuple(descriptors.shape)} do not match words of length "
                f"{self.centres.shape[1]}. Use the descriptor that the vocabulary was fitted on."
            )


class SoftWords(Aggregation):
    """Each word's share of an image's descriptors, (B, K), summing to 1.

    Where no gradient is needed, a kernel counts them without a (B, N, K) tensor in memory.

    Examples:
        >>> words = SoftWords([[0.], [1.]], temperature=0.01)
        >>> words(torch.tensor([[[0.], [.1], [.2], [.9]]])).detach()
        tensor([[0.7500, 0.2500]])
    """

    distance = "chi2"

    def sums(self, descriptors: Tensor, valid: Tensor | None) -> Tensor:
        centres, temperature = self.centres, self._heat()
        learning = any(x.requires_grad for x in (descriptors, centres, temperature))
        if not (learning and torch.is_grad_enabled() and self.soft and descriptors.numel()):
            valid = None if valid is None else valid.bool()
            return word_counts(descriptors, valid, centres, temperature, self.soft)
        rows, real = _cleared(descriptors, valid)
        return soft_counts(rows, real, centres.to(rows.dtype), temperature.to(rows.dtype))

    @torch.no_grad()
    def run_sums(self) -> RunSums:
        words = self._logits(torch.float32)

        def count(rows: Tensor, lengths: tuple[int, ...]) -> Tensor:
            self._check_length(rows)
            return count_runs(rows.detach(), None, lengths, *words, self.soft)

        return count

    def finish(self, sums: Tensor) -> Tensor:
        totals = sums.sum(1, keepdim=True)
        return sums / totals.masked_fill(totals == 0, 1)


class VLAD(Aggregation):
    """Each word's summed residuals x − c, word after word, (B, K·D) (Jégou et al. 2012).

    The result is their signed square root, at unit length. The root of v, an entry of the unit
    vector of residuals, is v / √(|v| + 10⁻⁸), so its gradient is finite at 0.
    """

    distance = "euclidean"

    def sums(self, descriptors: Tensor, valid: Tensor | None) -> Tensor:
        rows, real = _cleared(descriptors, valid)
        words = self._logits(rows.dtype)
        parts = shares(rows, words, self.soft) * real[..., None]
        spokes = self.centres.to(rows.dtype) - words.origin
        return (parts.mT @ (rows - words.origin) - parts.sum(1)[..., None] * spokes).flatten(1)

    @torch.no_grad()
    def run_sums(self) -> RunSums:
        words = self._logits(torch.float32)
        spokes = self.centres.float() - words.origin

        @torch.no_grad()
        @full_precision()
        def add(rows: Tensor, lengths: tuple[int, ...]) -> Tensor:
            self._check_length(rows)
            parts = shares(rows, words, self.soft).split(list(lengths))
            # A column of ones gives each word's count in the same product.
            runs = nn.functional.pad(rows - words.origin, (0, 1), value=1).split(list(lengths))
            sums = torch.stack([part.T @ run for part, run in zip(parts, runs, strict=True)])
            return (sums[..., :-1] - sums[..., -1:] * spokes).flatten(1)

        return add

    def finish(self, sums: Tensor) -> Tensor:
        unit = _unit(sums)
        return _unit(unit * (unit.abs() + _LINEAR_BELOW).rsqrt())


def _cleared(descriptors: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
    """The descriptors with zeros in the invalid rows, and (B, N) weights of 1 or 0."""
    if valid is None:
        return descriptors, descriptors.new_ones(descriptors.shape[:2])
    if valid.is_floating_point():
        return descriptors, valid.to(descriptors.dtype)
    return descriptors.where(valid[..., None], 0), valid.to(descriptors.dtype)


def _unit(rows: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return rows / lengths.masked_fill(lengths == 0, 1)
