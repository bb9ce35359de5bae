"""A view: one way to describe a mosaic."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import nn

from pcle_torch.errors import InputError, listing

VERSION = 1
"""Part of every key. Raise it with any change to a descriptor or to how it is sampled."""


@dataclass(frozen=True)
class View:
    """A descriptor with its settings."""

    name: str
    key: str
    """Changes whenever the descriptors would."""
    radius: int
    """About how far a descriptor sees, in pixels."""
    module: Callable[[], nn.Module] = field(compare=False)
    too_small: str = field(compare=False)
    """What to tell the user about a case that yields no descriptor."""
    features: str | None = None
    """The column of precomputed features that stands in for a module."""
    precision: Callable[[torch.device], torch.dtype] | None = field(default=None, compare=False)
    """The type that it computes in, if that depends on the device. Cache keys include it."""


class TooSmallError(InputError):
    """Some cases yield no descriptor. `rows` has each of them with its message."""

    def __init__(self, rows: list[tuple[int, str]]) -> None:
        super().__init__(listing([message for _, message in rows]))
        self.rows = rows
