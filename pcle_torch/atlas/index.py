"""The indexed cases of an atlas: who they are, and each step's output for them."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcle_torch.atlas import store
from pcle_torch.atlas.playback import write_playback
from pcle_torch.cohort.cohort import Case
from pcle_torch.io.files import replacing, write_bytes
from pcle_torch.io.images import preview
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.mosaic.track import Track
from pcle_torch.pipeline.corpus.sources import Source
from pcle_torch.pipeline.graph import Run, Step
from pcle_torch.pipeline.steps.embedding import HISTOLOGY, EmbeddedHistology
from pcle_torch.progress import track
from pcle_torch.threads import in_threads


@dataclass(frozen=True)
class Holding:
    """What an atlas has of one case."""

    digests: list[str]
    """Of its recordings' bytes, to recognise them again. Their paths are not kept."""
    mosaics: list[str]
    spans: list[list[float | None]]
    """The seconds of each recording that were used: its `start` and `end`."""
    histology: list[str]
    """The previews of its histology images."""
    videos: list[str]
    """Its masked videos."""
    origins: list[int] = field(default_factory=list)
    """The recording that each mosaic is from, by number. Formats 1 and 2 do not say."""
    added: bool = False
    """Whether it came after training, so that nothing was fitted on it."""

    def by_recording(self) -> list[list[str]]:
        """Its mosaics, recording by recording."""
        origins = self.origins or [0] * len(self.mosaics)
        found: list[list[str]] = [[] for _ in range(max(origins, default=0) + 1)]
        for name, origin in zip(self.mosaics, origins, strict=True):
            found[origin].append(name)
        return found


@dataclass
class Index:
    cases: list[Case]
    holdings: list[Holding]
    outputs: dict[str, Tensor]
    """By step name, a row for each case."""
    loaders: dict[str, Callable[[], Mosaic]] = field(repr=False)
    """By mosaic name."""
    previews: dict[str, Callable[[], bytes]] = field(repr=False)
    """JPEG files, by name."""
    videos: dict[str, Callable[[Path], object]] = field(repr=False)
    """By name, a call that writes the video to a path."""
    tracks: dict[str, Callable[[], Track | None]] = field(repr=False)
    """By mosaic name."""

    @property
    def names(self) -> set[str]:
        """Of all its files."""
        return {*self.loaders, *self.previews, *self.videos}

    def recordings(self) -> Iterator[tuple[str, Case, list[float | None]]]:
        """Each one's digest, case and span."""
        for case, holding in zip(self.cases, self.holdings, strict=True):
            for digest, span in zip(holding.digests, holding.spans, strict=True):
                yield digest, case, span

    @classmethod
    def of(cls, run: Run, steps: Iterable[Step]) -> "Index":
        corpus, steps = run.corpus, list(steps)
        slides: dict[int, list[Source]] = {}
        if any(isinstance(step, EmbeddedHistology) for step in steps):
            of_histology, rows = run.in_form(HISTOLOGY)
            slides = dict(zip(rows, of_histology.corpus.sources, strict=True))
        moving = [
            [source for source in own if source.summary.frames > 1 and run.settings.videos]
            for own in corpus.sources
        ]
        holdings = [
            Holding(
                [digest for digest, _ in corpus.digests(row)],
                [piece.key for piece in pieces],
                _spans(sources, corpus.features[row]),
                [source.digest for source in slides.get(row, ())],
                [source.key for source in moving[row]],
                [sources.index(piece.source) for piece in pieces],
            )
            for row, (sources, pieces) in enumerate(zip(corpus.sources, corpus.pieces, strict=True))
        ]
        outputs = {step.name: run.output(step) for step in steps}
        loaders: dict[str, Callable[[], Mosaic]]
        loaders = {piece.key: piece.load for pieces in corpus.pieces for piece in pieces}
        previews: dict[str, Callable[[], bytes]]
        previews = {s.digest: partial(preview, s.path) for own in slides.values() for s in own}
        videos: dict[str, Callable[[Path], object]]
        videos = {source.key: partial(write_playback, source) for own in moving for source in own}
        tracks: dict[str, Callable[[], Track | None]]
        tracks = {piece.key: piece.track for pieces in corpus.pieces for piece in pieces}
        return cls(list(corpus.cases), holdings, outputs, loaders, previews, videos, tracks)

    def joined(self, other: "Index") -> "Index":
        outputs = {
            name: torch.cat([own, other.outputs[name]]) for name, own in self.outputs.items()
        }
        cases, holdings = self.cases + other.cases, self.holdings + other.holdings
        loaders, previews = other.loaders | self.loaders, other.previews | self.previews
        videos, tracks = other.videos | self.videos, other.tracks | self.tracks
        return Index(cases, holdings, outputs, loaders, previews, videos, tracks)

    def subset(self, rows: Sequence[int]) -> "Index":
        """These cases in this order, with their files alone."""
        holdings = [self.holdings[row] for row in rows]
        return Index(
            [self.cases[row] for row in rows],
            holdings,
            {name: output[list(rows)] for name, output in self.outputs.items()},
            {name: self.loaders[name] for own in holdings for name in own.mosaics},
            {name: self.previews[name] for own in holdings for name in own.histology},
            {name: self.videos[name] for own in holdings for name in own.videos},
            {name: self.tracks[name] for own in holdings for name in own.mosaics},
        )

    def mosaics(self, row: int) -> Iterator[Mosaic]:
        return (self.loaders[name]() for name in self.holdings[row].mosaics)

    def write(self, folder: Path) -> dict[str, Any]:
        """Write the files that `folder` lacks, and return this index's part of the manifest."""

        def write_mosaic(name: str) -> None:
            if not all(path.is_file() for path in store.mosaic_files(folder, name)):
                if path := self.tracks[name]():  # first, since the mosaic's files mean done
                    store.write_track(folder, name, path)
                store.write_mosaic(folder, name, self.loaders[name]())

        def write_video(name: str) -> None:
            if not (path := store.video_file(folder, name)).is_file():
                with replacing(path, durable=True) as scratch:
                    self.videos[name](scratch)

        names, videos = list(self.loaders), list(self.videos)
        list(track(in_threads(write_mosaic, names), "Storing mosaics", len(names)))
        list(track(in_threads(write_video, videos), "Storing videos", len(videos)))
        for name, load in self.previews.items():
            if not (path := store.histology_file(folder, name)).is_file():
                write_bytes(path, load(), durable=True)
        cases = [
            {
                "id": case.id,
                "patient": case.patient,
                "label": case.label,
                "fine_labels": case.fine_labels,
                "concepts": dict(case.concepts),
                "extra": dict(case.extra),
                "holding": vars(holding),
            }
            for case, holding in zip(self.cases, self.holdings, strict=True)
        ]
        return {"index": store.write_tensors(folder, self.outputs), "cases": cases}

    @classmethod
    def read(cls, folder: Path, manifest: dict[str, Any], outputs: dict[str, Tensor]) -> "Index":
        cases = [
            Case(
                id=entry["id"],
                patient=entry["patient"],
                recordings=(),
                label=entry["label"],
                fine_labels=tuple(entry["fine_labels"]),
                concepts=entry["concepts"],
                extra=entry["extra"],
            )
            for entry in manifest["cases"]
        ]
        holdings = [Holding(**entry["holding"]) for entry in manifest["cases"]]
        if any(len(output) != len(cases) for output in outputs.values()):
            raise ValueError("the index and the list of cases differ in length")
        names = [name for holding in holdings for name in holding.mosaics]
        slides = (name for holding in holdings for name in holding.histology)
        videos = (name for holding in holdings for name in holding.videos)
        return cls(
            cases,
            holdings,
            outputs,
            {name: partial(store.read_mosaic, folder, name) for name in names},
            {name: store.histology_file(folder, name).read_bytes for name in slides},
            {name: partial(shutil.copyfile, store.video_file(folder, name)) for name in videos},
            {name: partial(store.read_track, folder, name) for name in names},
        )


def _spans(sources: list[Source], features: object) -> list[list[float | None]]:
    """One for each of a case's digests, the last of which may be that of its features."""
    spans = [[source.recording.start, source.recording.end] for source in sources]
    return [*spans, [None, None]] if features else spans
