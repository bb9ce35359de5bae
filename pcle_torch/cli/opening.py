"""Opening the atlas that a command names."""

import importlib
import sys
from argparse import Namespace
from pathlib import Path

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.errors import InputError


def open_atlas(arguments: Namespace) -> Atlas:
    make_importable(arguments.config_dir)
    atlas = Atlas.load(
        arguments.atlas, arguments.device, model=arguments.model, allow=arguments.allow
    )
    if vars(arguments).get("pseudonyms") or vars(arguments).get("key"):
        from pcle_torch.atlas.edits.sharing import key_of, pseudonymised

        return pseudonymised(atlas, key_of(arguments.atlas, arguments.key))
    return atlas


def make_importable(config_dir: Path | None) -> None:
    """Let `_target_` name modules in the user's folder. They hide no installed package."""
    if config_dir is None:
        return
    if not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir}: no such folder.")
    if (folder := str(config_dir.resolve())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
