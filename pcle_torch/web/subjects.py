"""What is being looked at, an upload or a case of the atlas."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fastapi import HTTPException

from pcle_torch.atlas.examining import examine_case
from pcle_torch.atlas.results import QueryResult
from pcle_torch.cohort.cohort import Case
from pcle_torch.io.encoding import seconds_of
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.pipeline.graph import Run
from pcle_torch.report.answer.tissue import Tissue
from pcle_torch.report.answer.view import Video
from pcle_torch.web.site import GONE, Edition

NEIGHBOURS = 5


@dataclass(eq=False)
class Subject:
    edition: Edition
    title: str
    run: Run
    """Over this one case."""
    case: Case | None = None
    """If the atlas holds it. Its own patient is then left out of its neighbours."""
    video_files: tuple[Path, ...] = ()
    starts: tuple[float, ...] = (0.0,)
    """The second at which each of its recordings was begun."""
    labelled: bool = False
    """Whether only labelled cases may be its neighbours."""

    def __post_init__(self) -> None:
        self.tissue = Tissue(self.edition.atlas, self.run, 0, self.case)

    @classmethod
    def of_case(cls, edition: Edition, row: int) -> "Subject":
        case, run = edition.cases[row], examine_case(edition.atlas, row)
        starts = tuple(start or 0.0 for start, _ in edition.atlas.index.holdings[row].spans)
        return cls(edition, case.id, run, case, edition.videos(row), starts)

    def check(self, number: int) -> int:
        """The number, if there is such a mosaic."""
        if not 0 <= number < len(self.tissue):
            raise HTTPException(404, GONE)
        return number

    def mosaic(self, number: int) -> Mosaic:
        return self.tissue.mosaic(self.check(number))

    @cached_property
    def result(self) -> QueryResult:
        return self.answer(self.run, whole=True)

    @cached_property
    def among_labelled(self) -> "Subject":
        other = replace(self, labelled=True)
        other.tissue = self.tissue
        return other

    def videos(self, base: str) -> list[Video]:
        """Each is tied to its recording, unless it is unclear which of them are stills."""
        moving = sorted({segment.recording for segment in self.result.segments if segment.end})
        addresses = [f"{base}/videos/{number}.mp4" for number in range(len(self.video_files))]
        if len(moving) != len(addresses):
            untied = [Video(None, number, self.starts[number]) for number in moving]
            return [*map(Video, addresses), *untied]
        return [
            Video(address, number, self.starts[number], self.starts[number] + seconds_of(file))
            for address, number, file in zip(addresses, moving, self.video_files, strict=True)
        ]

    def answer(self, run: Run, whole: bool) -> QueryResult:
        """For a run over its tissue: the `whole` of it, or a part."""
        atlas = self.edition.atlas
        return atlas.answer(
            run, NEIGHBOURS, self.case, segments=whole, parts=not whole, labelled=self.labelled
        )[0]
