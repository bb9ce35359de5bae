"""A copy of an atlas that names nobody."""

import re
import secrets
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import torch

from pcle_torch.atlas import store
from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.edits.pseudonyms import FILE_NAME, Key
from pcle_torch.atlas.edits.refitting import trained_count
from pcle_torch.atlas.examining import examine_indexed
from pcle_torch.atlas.fitted import PathLike
from pcle_torch.atlas.index import Holding, Index
from pcle_torch.errors import InputError
from pcle_torch.pipeline.steps.concepts import ConceptSVMs
from pcle_torch.settings import Settings
from pcle_torch.settings.groups import DataSettings, ProtocolSettings


def share(
    atlas: PathLike,
    folder: PathLike,
    settings: Settings | None = None,
    *,
    images: bool = True,
    key: PathLike | None = None,
) -> Path:
    """Write a working atlas with pseudonyms into a new folder, and return the path of the key.

    The key is `pseudonyms.csv` beside the atlas, unless another file is named. Without `images`,
    the copy has no mosaics, videos or histology. `settings` say how to open the atlas.
    """
    source, target, local = store.locate(atlas), Path(folder).resolve(), settings or Settings()
    file = key_of(source, key).path
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{folder} exists, and what it holds would be shared. Name a new folder.")
    if target.is_relative_to(source):
        raise InputError(f"{folder} lies inside the atlas. Name a folder outside it.")
    if file.is_relative_to(target):
        raise InputError(f"The key {file} would be shared too. Keep it outside {folder}.")
    whole = Atlas.load(source, local.device, model=local.deep.folder, allow=local.allow)
    if not images:
        whole = _with_svm_features(whole)
    named = pseudonymised(whole, Key(file))
    index = _unlinked(named.index, images)
    kept = replace(impersonal(whole.settings), videos=whole.settings.videos and images)
    replace(named, settings=kept, index=index).save(target)
    return file


def key_of(atlas: PathLike, key: PathLike | None) -> Key:
    """The key that is named, or else the one beside the atlas."""
    folder = store.locate(atlas)
    file = Path(key or folder.parent / FILE_NAME).resolve()
    if file.is_relative_to(folder):
        raise InputError(f"The key {file} would travel with the atlas. Keep it outside.")
    return Key(file)


def pseudonymised(atlas: Atlas, key: Key) -> Atlas:
    """With pseudonyms and no kept columns, and in their order, since the table's may tell dates."""
    cases, count = key.renamed(atlas.index.cases), trained_count(atlas)
    rows = sorted(range(len(cases)), key=lambda row: (row >= count, cases[row].id))
    states = dict(atlas.states)

    def reorder(step: str, order: list[int], *names: str) -> None:
        states[step] = states[step] | {name: states[step][name][order] for name in names}

    if isinstance(step := atlas.method.detector, ConceptSVMs):
        order = [row for row in rows if row < len(states[step.name]["support"])]
        reorder(step.name, order, "support", "weights")
    if diagnosis := atlas.plan.diagnosis:
        support = states[diagnosis.classifier.name]["support"]
        order = torch.unique(support.cpu(), dim=0, return_inverse=True)[1].argsort().tolist()
        reorder(diagnosis.classifier.name, order, "support", "owners", "weights")
    return replace(atlas, states=states, index=replace(atlas.index, cases=cases).subset(rows))


def _with_svm_features(atlas: Atlas) -> Atlas:
    """An atlas of format 1 or 2 may have them only in its images."""
    plan, index = atlas.plan, atlas.index
    if plan.refittable or not plan.diagnosis or not atlas.searches_mosaics:
        return atlas
    step = plan.diagnosis.classifier.features
    outputs = index.outputs | {step.name: examine_indexed(atlas, range(len(atlas))).output(step)}
    return replace(atlas, index=replace(index, outputs=outputs))


def _unlinked(index: Index, images: bool) -> Index:
    """With random names for digests and files, which would otherwise point to the recordings."""
    names: dict[str, str] = defaultdict(lambda: secrets.token_hex(16))

    def holding(old: Holding) -> Holding:
        digests, mosaics, histology, videos = (
            [names[name] for name in own]
            for own in (old.digests, old.mosaics, old.histology, old.videos)
        )
        if not images:
            return Holding(digests, [], old.spans, [], [], added=old.added)
        return Holding(digests, mosaics, old.spans, histology, videos, old.origins, old.added)

    holdings = [holding(old) for old in index.holdings]
    if not images:
        return Index(index.cases, holdings, index.outputs, {}, {}, {}, {})
    return Index(
        index.cases,
        holdings,
        index.outputs,
        {names[name]: own for name, own in index.loaders.items()},
        {names[name]: own for name, own in index.previews.items()},
        {names[name]: own for name, own in index.videos.items()},
        {names[name]: own for name, own in index.tracks.items()},
    )


def impersonal(settings: Settings) -> Settings:
    """Without how the table was read and split, and without the folder of the deep model."""
    model = settings.deep.model
    on_hub = re.fullmatch(r"torchvision:\w+|\w[\w.-]*/[\w.-]+", model) and not Path(model).exists()
    if not on_hub:  # methods are named after DINOv2 where the model is
        model = "dinov2" if "dinov2" in model.lower() else "model"
    return replace(
        settings,
        data=DataSettings(positive=settings.data.positive),
        protocol=ProtocolSettings(),
        deep=replace(settings.deep, model=model),
    )
