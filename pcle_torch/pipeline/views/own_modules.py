"""Researchers' own descriptor modules: `views.NAME._target_`, with its arguments."""

import ast
import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial
from importlib.util import resolve_name
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.io.files import content_digest, fingerprint
from pcle_torch.nn.descriptors import Descriptors
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import Settings

TARGET, DIGEST = "_target_", "_digest_"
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


def module_view(name: str, settings: Settings) -> View:
    """Nothing is imported until a mosaic is described."""
    config = settings.views[name]
    radius = config.get("radius")
    return View(
        f"views.{name}",
        fingerprint(config, settings.seed),
        radius if type(radius) is int and radius > 0 else RADIUS,
        partial(_Checked, name, config, settings.seed),
        f"views.{name} gives no valid descriptor for it. Leave it out, or change that module.",
    )


def resolve_modules(settings: Settings) -> None:
    """Record a digest of each module's source and weights."""
    for name, config in settings.views.items():
        settings.views[name] = {**config, DIGEST: _Checked(name, config, settings.seed).digest()}


def admit_modules(settings: Settings, allow: Collection[str], folder: Path) -> None:
    """Refuse an atlas whose modules the user has not allowed, or that have since changed."""
    if refused := [c[TARGET] for c in settings.views.values() if c[TARGET] not in allow]:
        raise InputError(
            f"{folder}: this atlas describes images by running the Python code {refused[0]}. If "
            f"you trust the atlas and that code, add --allow {refused[0]}, and --config-dir DIR "
            f"if the code is in a folder (for `pcle evaluate` and in Python: allow={refused[0]})."
        )
    for name, config in settings.views.items():
        if not _Checked(name, config, settings.seed).matches(config.get(DIGEST)):
            raise InputError(
                f"{folder}: the source or weights of {config[TARGET]} are not those that the atlas "
                "was trained with. Restore them, or train the atlas again."
            )


class _Checked(nn.Module):
    """A user's module, whose mistakes become messages. Its arguments are plain values."""

    def __init__(self, name: str, config: Mapping[str, Any], seed: int) -> None:
        super().__init__()
        self.title = f"views.{name} ({config[TARGET]})"
        arguments = {key: x for key, x in config.items() if key not in (TARGET, DIGEST)}
        try:
            with torch.random.fork_rng([]):
                target = pkgutil.resolve_name(config[TARGET])
                torch.default_generator.manual_seed(seed)
                self.inner = target(**arguments)
        except Exception as error:
            raise InputError(
                f"{self.title} cannot be built ({type(error).__name__}: {error}). Check its name "
                "and arguments, and that its file is installed or in the --config-dir."
            ) from error
        if not isinstance(self.inner, nn.Module):
            raise InputError(f"{self.title} is not a torch.nn.Module. Derive it from that class.")
        makers: list[Any] = [target, type(self.inner)]
        self.source = [_source(each) for each in makers]
        self.width: int | None = None
        for key in ("margin", "stride", "step"):  # see features/tiling.py
            if hasattr(self.inner, key):
                setattr(self, key, getattr(self.inner, key))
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


@cache  # by the object, so that a file edited after its import does not pass for the running code
def _source(target: Any) -> list[str]:
    """Digests of the file that defines `target`, and of the user's files that it imports."""
    first = inspect.getmodule(target)
    if first is None or not getattr(first, "__file__", None):  # typed into a notebook
        members = vars(target).values() if inspect.isclass(target) else [target]
        codes = [x.__code__ for x in members if inspect.isfunction(x)]
        return [code.co_code.hex() + repr(code.co_consts) for code in codes]
    package, folder = first.__name__.partition(".")[0], Path(first.__file__ or "").parent
    installed = bool({"site-packages", "dist-packages"} & set(folder.parts))
    seen, waiting = {}, [first]
    while waiting:
        module = waiting.pop()
        file = Path(getattr(module, "__file__", None) or "")
        near = folder in (file.parent, file.parent.parent)
        near |= module.__name__.partition(".")[0] == package
        near &= module.__name__.partition(".")[0] != "pcle_torch"  # an upgrade changes no result
        if near and module.__name__ not in seen and file.is_file():
            seen[module.__name__] = content_digest(file)
            if file.suffix == ".py" and not installed:
                waiting += [sys.modules[n] for n in _imports(module, file) if n in sys.modules]
    return sorted(seen.values())


def _imports(module: ModuleType, file: Path) -> Iterator[str]:
    """The names that a file imports at its top level, some of which are modules."""
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
