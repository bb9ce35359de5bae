"""From an atlas to its manifest and tensors, and back."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from pcle_torch.atlas import store
from pcle_torch.atlas.fitted import Fitted, PathLike
from pcle_torch.atlas.index import Index
from pcle_torch.ops.devices import resolve_device
from pcle_torch.pipeline.codes import label_codes
from pcle_torch.pipeline.graph import State
from pcle_torch.pipeline.views.own_modules import admit_modules
from pcle_torch.settings import Settings, portable
from pcle_torch.settings.rules import as_list, assign


def write_atlas(atlas: Fitted, folder: Path) -> None:
    """Write into a folder from `store.writing`."""
    tensors = {
        f"{step}/{key}": value
        for step, state in atlas.states.items()
        for key, value in state.items()
    }
    manifest = {
        "version": atlas.version,
        "simulated": atlas.simulated,
        "classes": atlas.classes,
        "concepts": atlas.concepts,
        "settings": asdict(portable(atlas.settings)),
        "state": store.write_tensors(folder, tensors),
        **atlas.index.write(folder),
    }
    store.commit(folder, manifest, {manifest["state"], manifest["index"], *atlas.index.names})


def read_atlas(
    path: PathLike, device: str, model: PathLike | None, allow: str | Sequence[str] | None
) -> Fitted:
    """See `Atlas.load`."""
    folder, target = store.locate(path), resolve_device(device)
    with store.reading(folder):
        manifest, tensors, outputs = store.read_snapshot(folder, target)
        settings = Settings()
        settings.mosaic.motion = "rigid"  # how the mosaics were made if the manifest does not say
        assign(settings, manifest["settings"])
        settings = replace(portable(settings), device=device)
        settings.deep.folder = None if model is None else os.fspath(model)
        settings.check()
        admit_modules(settings, as_list(allow), folder)
        states: dict[str, State] = {}
        for key, value in tensors.items():
            step, _, name = key.rpartition("/")
            states.setdefault(step, {})[name] = value
        index = Index.read(folder, manifest, outputs)
        classes, concepts = tuple(manifest["classes"]), tuple(manifest["concepts"])
        atlas = Fitted(settings, classes, concepts, manifest["simulated"], states, index)
        atlas.version = manifest.get("version", "0.1.0")  # the only one that wrote format 1
        if any(step.name not in index.outputs for step in atlas.plan.indexed):
            raise ValueError("the index does not match the settings")
        label_codes(index.cases, atlas.classes)
    return atlas
