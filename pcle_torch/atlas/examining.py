"""An atlas's fitted steps applied to new tissue. Nothing is fitted."""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pcle_torch.atlas.fitted import Fitted, PathLike
from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.cohort import Case, Cohort, match_label
from pcle_torch.errors import InputError
from pcle_torch.models.search import pairwise
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.mosaic.track import Track
from pcle_torch.pipeline.corpus.cache import MemoryCache
from pcle_torch.pipeline.corpus.copies import pixels_digest
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.corpus.pixel_sizes import check_scale
from pcle_torch.pipeline.corpus.reading import recording_of
from pcle_torch.pipeline.corpus.sources import HeldSource, Source
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.intake import take_in
from pcle_torch.pipeline.steps.own import needs_of, query_recordings
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.settings import LOCAL, Settings
from pcle_torch.settings.groups import DataSettings


def examine(
    atlas: Fitted,
    sources: Sequence[Any],
    pixel_size_um: float | None = None,
    *,
    features: Mapping[str, PathLike] | None = None,
    scratch: Path | None = None,
    start: float | None = None,
    end: float | None = None,
    mask: Any = None,
    field_um: float | None = None,
) -> Run:
    """The fitted steps applied to new files, or to frames in memory.

    Nothing of them goes to the cache. Their mosaics lie in `scratch`, or in a temporary folder
    for as long as the run lasts. `start`, `end` and `mask` are those of `make_mosaics`.
    """
    part: dict[str, Any] = {"start": start, "end": end, "mask": mask, "field_um": field_um}
    cases = query_cases(atlas, sources, pixel_size_um, features=features, **part)
    return examine_cases(atlas, cases, scratch)


def query_cases(
    atlas: Fitted,
    sources: Sequence[Any],
    pixel_size_um: float | None = None,
    *,
    features: Mapping[str, PathLike] | None = None,
    start: float | None = None,
    end: float | None = None,
    mask: Any = None,
    field_um: float | None = None,
) -> list[Case]:
    """A case for each source, named by its file. Nothing is read."""
    check_scale(pixel_size_um, field_um)
    needs = needs_of([atlas.method.signature])
    files = {name: Path(path) for name, path in (features or {}).items()}
    given = [recording_of(source, start, end, mask) for source in sources]
    recordings = query_recordings(given, files, needs)
    names = [x if isinstance(x, str | os.PathLike) else "frames" for x in sources]
    return [
        Case(os.fspath(name), "", (replace(x, pixel_size_um=pixel_size_um, field_um=field_um),))
        for name, x in zip([*names, *files.values()], recordings, strict=False)
    ]


def examine_cases(atlas: Fitted, cases: Sequence[Case], scratch: Path | None = None) -> Run:
    needs = needs_of([atlas.method.signature])
    settings = replace(atlas.settings, data=DataSettings(), cache=str(scratch) if scratch else None)
    corpus = Corpus(cases, settings, fixed=True, needs=needs)
    return Run(DescriptorStore(corpus), atlas.states)


def examine_mosaics(
    atlas: Fitted, mosaics: Sequence[Mosaic], tracks: Sequence[Track | None] | None = None
) -> Run:
    """A run over one case made of these mosaics, which are at the working scale.

    With their `tracks`, its segments have times.
    """
    if not atlas.searches_mosaics:
        raise InputError("This atlas needs precomputed features, so tissue alone is no query.")
    loaders = [partial(Mosaic, *mosaic) for mosaic in mosaics]
    tracks, size = tracks or [None] * len(mosaics), atlas.settings.pixel_size_um
    source = HeldSource(loaders, tracks, uuid.uuid4().hex, size)
    return _examine_held(atlas, [Case("", "", ())], [[source]])


def examine_case(atlas: Fitted, row: int) -> Run:
    """A run over one indexed case."""
    return examine_indexed(atlas, [row])


def examine_indexed(atlas: Fitted, rows: Sequence[int]) -> Run:
    """A run over indexed cases, which starts from the outputs in the index."""
    index, size = atlas.index.subset(rows), atlas.settings.pixel_size_um

    def source(names: list[str], digest: str) -> Source:
        loaders, tracks = [index.loaders[x] for x in names], [index.tracks[x]() for x in names]
        return HeldSource(loaders, tracks, digest, size)

    sources = [list(map(source, own.by_recording(), own.digests)) for own in index.holdings]
    run = _examine_held(atlas, index.cases, sources)
    run.assume(index.outputs)
    return run


def _examine_held(atlas: Fitted, cases: Sequence[Case], sources: list[list[Source]]) -> Run:
    settings = replace(atlas.settings, data=DataSettings(positive=atlas.settings.data.positive))
    needs = needs_of([atlas.method.signature])
    corpus = Corpus((), settings, fixed=True, cache=MemoryCache(), needs=needs)
    return Run(DescriptorStore(corpus.holding(cases, sources)), atlas.states)


def examine_cohort(atlas: Fitted, cohort: Cohort, local: Settings) -> tuple[Cohort, Run]:
    """The fitted steps applied to the usable part of a cohort, in this atlas's terms and scale.

    Only the `data`, `protocol` and machine's keys of `local` are used.
    """
    keys = ("data", "protocol", *LOCAL)
    settings = replace(atlas.settings, **{key: getattr(local, key) for key in keys})
    steps = atlas.plan.signatures
    cohort, descriptors = take_in(_in_own_terms(atlas, cohort), settings, steps, fixed=True)
    return cohort, Run(descriptors, atlas.states)


def held_copies(atlas: Fitted, run: Run) -> dict[int, Case]:
    """The run's rows whose pixels are those of their nearest indexed case, with that case."""
    index, method, found = atlas.index, atlas.method, {}
    held = index.outputs[method.signature.name]
    for row, own in enumerate(run.output(method.signature).split(1)):
        if run.corpus.pieces[row]:
            nearest = int(pairwise(own, held, method.distance).argmin())
            if not index.holdings[nearest].mosaics and own[0].allclose(held[nearest], 1e-4, 1e-6):
                found[row] = index.cases[nearest]  # shared without images: its signature must do
            theirs = set(map(pixels_digest, index.mosaics(nearest)))
            if not theirs.isdisjoint(map(pixels_digest, run.corpus.mosaics(row))):
                found[row] = index.cases[nearest]
    return found


def _in_own_terms(atlas: Fitted, cohort: Cohort) -> Cohort:
    """The cohort with labels and concepts spelled as in this atlas. Refuses a new class."""
    try:
        names = {label: match_label(label, atlas.classes) for label in cohort.classes}
    except InputError:
        raise InputError(
            f"{cohort.table}: its classes ({', '.join(cohort.classes)}) are not all among the "
            f"atlas's ({', '.join(atlas.classes) or 'none'}). Rename them, or train a new atlas."
        ) from None
    own = {folded(name): name for name in atlas.concepts}
    cases = tuple(
        replace(
            case,
            label=case.label and names[case.label],
            concepts={own.get(folded(name), name): x for name, x in case.concepts.items()},
        )
        for case in cohort.cases
    )
    return replace(cohort, cases=cases, concepts=atlas.concepts)
