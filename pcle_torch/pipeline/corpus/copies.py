"""Recordings that stand under several patients, as the same file or as the same pixels."""

from collections import defaultdict
from pathlib import Path

from pcle_torch.errors import InputError, listing
from pcle_torch.io.files import bytes_digest
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.pipeline.corpus.corpus import Corpus


def pixels_digest(mosaic: Mosaic) -> str:
    """A name for a mosaic's pixels, whatever file they came in."""
    return bytes_digest(repr(mosaic.image.shape).encode() + mosaic.image.cpu().numpy().tobytes())


def copied_recordings(corpus: Corpus) -> list[str]:
    """A message for each such recording. A mosaic is read only if another patient's is its size."""
    held = [
        (case.patient, source)
        for case, own in zip(corpus.cases, corpus.sources, strict=True)
        for source in own
    ]
    sized = defaultdict(set)
    for patient, source in held:
        for shape in source.summary.shapes:
            sized[tuple(shape)].add(patient)
    owners: dict[str, dict[str, Path]] = defaultdict(dict)
    for patient, source in held:
        owners[source.digest].setdefault(patient, source.path)
        for index, shape in enumerate(source.summary.shapes):
            if len(sized[tuple(shape)]) > 1:
                owners[pixels_digest(source.mosaic(index))].setdefault(patient, source.path)
    return _messages("The same file, or a copy of its pixels, stands", owners)


def copied_features(corpus: Corpus) -> list[str]:
    """The same for precomputed features, which different tissue can share."""
    owners: dict[str, dict[str, Path]] = defaultdict(dict)
    for row, case in enumerate(corpus.cases):
        for digest, path in corpus.digests(row)[len(corpus.sources[row]) :]:
            owners[digest].setdefault(case.patient, path)
    return _messages("The same file stands", owners)


def refuse_copies(corpus: Corpus) -> None:
    """A held-out case must not have its own copy among the cases that it is compared with."""
    if found := copied_recordings(corpus):
        raise InputError(listing(found))


def _messages(subject: str, owners: dict[str, dict[str, Path]]) -> list[str]:
    groups = (
        listing([f"{path} ({patient})" for patient, path in files.items()], ", ", 3)
        for files in owners.values()
        if len(files) > 1
    )
    return [
        f"{subject} under several patients, which flatters every result: {group}. "
        "Correct the patient, or keep one of them."
        for group in dict.fromkeys(groups)
    ]
