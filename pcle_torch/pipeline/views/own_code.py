"""Building the modules that a user names by `_target_`, and telling when their source changes."""

import ast
import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from pcle_torch.errors import InputError
from pcle_torch.io.files import content_digest
from pcle_torch.settings.choices import TARGET

DIGEST = "_digest_"


@contextmanager
def building(key: str, config: Mapping[str, Any]) -> Iterator[None]:
    """Turn a failure into a message, and keep the global random generator as it was."""
    try:
        with torch.random.fork_rng([]):
            yield
    except Exception as error:
        raise InputError(
            f"{key} ({config[TARGET]}) cannot be built ({type(error).__name__}: {error}). Check "
            "its name and arguments, and that its file is installed or in the --config-dir."
        ) from error


def target_of(key: str, config: Mapping[str, Any]) -> Any:
    with building(key, config):
        return pkgutil.resolve_name(config[TARGET])


def arguments_of(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in (TARGET, DIGEST)}


def build(key: str, config: Mapping[str, Any], seed: int, *first: Tensor) -> nn.Module:
    """The module that the setting `key` names, with seeded weights."""
    target = target_of(key, config)
    with building(key, config):
        torch.default_generator.manual_seed(seed)
        module = target(*first, **arguments_of(config))
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{key} ({config[TARGET]}) is not a torch.nn.Module. Derive it from that class."
        )
    return module


@cache  # by the object, so that a file edited after its import does not pass for the running code
def source_of(target: Any) -> list[str]:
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
