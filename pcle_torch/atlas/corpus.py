"""A set of cases with their mosaics at the working scale."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from pcle_torch.atlas.sources import Source
from pcle_torch.data.cache import Cache
from pcle_torch.data.cohort import Case
from pcle_torch.data.files import fingerprint
from pcle_torch.data.images import MAX_PIXELS
from pcle_torch.devices import resolve_device
from pcle_torch.errors import InputError, listing
from pcle_torch.mosaic.image import Mosaic, rescale, scaled_shape
from pcle_torch.progress import track
from pcle_torch.settings import Settings

MAX_RESCALE = 16
"""A pixel size further than this factor from the working scale is taken for a wrong unit."""


@dataclass(frozen=True)
class Piece:
    """One mosaic of a case, loaded when it is asked for."""

    source: Source
    index: int
    factor: float

    @property
    def key(self) -> str:
        return fingerprint(self.source.key, self.index, self.factor)

    def load(self) -> Mosaic:
        return rescale(self.source.mosaic(self.index), self.factor)


class Corpus:
    """Reads every recording once, and names all the bad ones before any long work.

    `pixel_size_um` is the working scale: the one in the settings or else, unless the scale is
    `fixed` (as an atlas's is), the median of the known sizes.
    """

    def __init__(self, cases: Sequence[Case], settings: Settings, *, fixed: bool = False) -> None:
        self.cases, self.settings = tuple(cases), settings
        self.device = resolve_device(settings.device)
        self.cache = Cache(settings.cache)
        self.cache.prune(settings.cache_gb * 1e9)
        self.sources = self._read()
        sizes = [s.pixel_size_um for sources in self.sources for s in sources if s.pixel_size_um]
        self.pixel_size_um = settings.pixel_size_um
        if self.pixel_size_um is None and sizes and not fixed:
            self.pixel_size_um = statistics.median_low(sizes)
        self.pieces = [
            [Piece(s, i, self._factor(s)) for s in sources for i in range(len(s.summary.shapes))]
            for sources in self.sources
        ]

    def __len__(self) -> int:
        return len(self.cases)

    def mosaics(self, row: int) -> Iterator[Mosaic]:
        return (piece.load() for piece in self.pieces[row])

    def key(self, row: int) -> str:
        """Names a case's content."""
        return fingerprint([piece.key for piece in self.pieces[row]])

    def name(self, row: int) -> str:
        """Names a case in a message."""
        return ", ".join(str(source.path) for source in self.sources[row])

    def case_warnings(self, row: int) -> list[str]:
        """What the user should know about one case's recordings."""
        found = []
        for source in self.sources[row]:
            found += source.summary.warnings
            if self.pixel_size_um and not source.pixel_size_um:
                found.append(
                    f"The pixel size is unknown and taken to be {self.pixel_size_um:g} µm. "
                    "Give it in the pixel_size_um column, or with --pixel-size-um."
                )
            elif source.pixel_size_um and not self.pixel_size_um:
                found.append("The atlas's pixel size is unknown, so the image was not rescaled.")
        return list(dict.fromkeys(found))

    def warnings(self) -> list[str]:
        """The cases' warnings, each once, and files that stand under two patients."""
        cases = defaultdict(list)
        for row, case in enumerate(self.cases):
            for warning in self.case_warnings(row):
                cases[warning].append(case.id)
        found = [f"{listing(ids, ', ', 3)}: {warning}" for warning, ids in cases.items()]
        return found + self.copies()

    def copies(self) -> list[str]:
        """A message for each recording that is filed under more than one patient."""
        owners: dict[str, dict[str, str]] = defaultdict(dict)
        for case, sources in zip(self.cases, self.sources, strict=True):
            for source in sources:
                owners[source.digest][case.patient] = f"{source.path.name} ({case.patient})"
        return [
            f"The same file stands under several patients, which flatters every result: "
            f"{listing(list(files.values()), ', ', 3)}. Keep one of them."
            for files in owners.values()
            if len(files) > 1
        ]

    def _read(self) -> list[list[Source]]:
        def read(case: Case) -> tuple[list[Source], list[str]]:
            sources, problems = [], []
            for recording in case.recordings:
                try:
                    sources.append(Source(recording, self.settings, self.cache))
                except InputError as error:
                    problems.append(
                        f"row {recording.row}: {error}" if recording.row else str(error)
                    )
            return sources, problems

        pool = ThreadPoolExecutor(torch.get_num_threads())
        try:
            results = list(track(pool.map(read, self.cases), "Reading recordings", len(self)))
        finally:
            pool.shutdown(cancel_futures=True)
        if problems := [problem for _, problems in results for problem in problems]:
            raise InputError(listing(problems))
        return [sources for sources, _ in results]

    def _factor(self, source: Source) -> float:
        if not (self.pixel_size_um and source.pixel_size_um):
            return 1.0
        factor = source.pixel_size_um / self.pixel_size_um
        sizes = [scaled_shape(tuple(shape), factor) for shape in source.summary.shapes]
        if not 1 / MAX_RESCALE <= factor <= MAX_RESCALE or any(
            h * w > MAX_PIXELS for h, w in sizes
        ):
            raise InputError(
                f"{source.path}: its pixel size of {source.pixel_size_um:g} µm is too far from the "
                f"working scale of {self.pixel_size_um:g} µm (at most {MAX_RESCALE}×, and "
                f"{MAX_PIXELS:,} pixels after rescaling). Check that it is in micrometres."
            )
        return factor
