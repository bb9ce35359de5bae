"""A researcher's own aggregation: `aggregation._target_`, with its arguments."""

from collections.abc import Mapping
from contextlib import suppress
from inspect import signature
from typing import Any, get_args

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.models.search import Distance
from pcle_torch.ops.sift import LENGTH
from pcle_torch.pipeline.views.own_code import arguments_of, build, building, target_of
from pcle_torch.settings.choices import COUNT, TARGET

DISTANCE = "_distance_"
"""Training records the module's `distance` under this key."""


class OwnAggregation(nn.Module):
    """A user's `Class(centres, temperature, **arguments)`, whose mistakes become messages."""

    def __init__(
        self, config: Mapping[str, Any], centres: Tensor, temperature: Tensor, seed: int
    ) -> None:
        super().__init__()
        self.title, self.distance = f"aggregation ({config[TARGET]})", distance_of(config)
        words = centres.clone(), temperature.to(centres.dtype, copy=True)
        self.inner = build("aggregation", _without_count(config), seed, *words).to(centres.device)
        if getattr(self.inner, "distance", self.distance) != self.distance:
            raise InputError(f"{self.title}: make its `distance` an attribute of the class.")
        self.eval()

    def forward(self, descriptors: Tensor, valid: Tensor) -> Tensor:
        """(B, N, D), (B, N) → (B, F)."""
        try:
            out = self.inner(descriptors, valid.bool())
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"{self.title} failed on descriptors of shape {tuple(descriptors.shape)} "
                f"({type(error).__name__}: {error}). Correct the module."
            ) from error
        shape = tuple(out.shape) if isinstance(out, Tensor) else ()
        if len(shape) != 2 or shape[0] != len(descriptors) or not shape[1]:
            raise InputError(
                f"{self.title} gave the shape {shape} for descriptors of shape "
                f"{tuple(descriptors.shape)}. Return one tensor, (B, F)."
            )
        signatures: Tensor = out.float()
        return signatures


def distance_of(config: Mapping[str, Any]) -> Distance:
    distance: Distance = config.get(DISTANCE, "euclidean")
    return distance


def find_distance(config: Mapping[str, Any], seed: int) -> str:
    """The module's distance. A wrong name or argument is refused before any image is described."""
    own = _without_count(config)
    found = target_of("aggregation", own)
    with building("aggregation", own):
        signature(found).bind("centres", "temperature", **arguments_of(own))
    shape, generator = (config.get("count", COUNT), LENGTH), torch.Generator().manual_seed(0)
    with suppress(InputError):  # it may need descriptors of another length, which is not known yet
        words = torch.rand(shape, generator=generator), torch.ones(())
        found = build("aggregation", own, seed, *words)
    distance = getattr(found, "distance", "euclidean")
    if distance not in get_args(Distance):
        raise InputError(
            f"aggregation ({config[TARGET]}) has the distance {distance!r}. "
            f"Choose one of {', '.join(get_args(Distance))}."
        )
    return distance


def _without_count(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in ("count", DISTANCE)}
