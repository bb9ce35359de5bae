"""Answers for a page that holds its own pictures and videos, within limits on its size."""

import base64
import math
import tempfile
from collections.abc import Callable, Hashable
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path

from PIL import Image

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.playback import stated_end, write_playback
from pcle_torch.atlas.results import Neighbour, QueryResult
from pcle_torch.pipeline.corpus.sources import Source
from pcle_torch.pipeline.graph import Run
from pcle_torch.report.answer.rulers import rulers
from pcle_torch.report.answer.timeline import class_colours
from pcle_torch.report.answer.tissue import Tissue, places_of_cases
from pcle_torch.report.answer.view import Answer, Drawn, Match, Video, outline
from pcle_torch.report.pages import Card
from pcle_torch.report.pictures import data_url, jpeg_url, picture
from pcle_torch.report.stars import star

VIDEO_MB = 25
"""For all of a page's videos together."""
MOST_PICTURED, MOST_MATCHED = 150, 30
"""Cases in one answer, beside the neighbours of the whole and of its findings."""
MOSAIC_PIXELS = 12e6
"""One answer's mosaics share this many, so that hundreds of them are smaller than a few."""
LARGE, CARD, SMALL = 900, 280, 72  # pixels across


class Embedder:
    """Makes one page's answers. Each picture is kept once, under a name."""

    def __init__(self, atlas: Atlas) -> None:
        self._atlas = atlas
        self._rows = {case.id: row for row, case in enumerate(atlas.index.cases)}
        self._places = places_of_cases(atlas, 2 * MOST_MATCHED)
        self._largest, self._picture = cache(self._largest_of), cache(self._picture_of)
        self._colours = class_colours(atlas.classes, atlas.positive)
        self._names: dict[Hashable, str] = {}
        self._urls: dict[str, str] = {}
        self._shown: set[str] = set()
        self._video_room = VIDEO_MB * 1e6
        self.is_cut = False
        """Whether some neighbours have no picture or no match."""

    def unshown(self) -> dict[str, str]:
        """The pictures that no `src` holds. Ask once the answers have been drawn."""
        return {name: url for name, url in self._urls.items() if name not in self._shown}

    def answer(self, run: Run, row: int, result: QueryResult) -> Answer:
        tissue, (matched, pictured) = Tissue(self._atlas, run, row), _chosen(result)

        def match(case: Neighbour, segment: int | None) -> Match:
            other = self._rows[case.id]
            if not self._atlas.index.holdings[other].mosaics:
                return Match(None)
            self.is_cut |= case.id not in matched
            wanted = case.id in matched and tissue.has_places
            if wanted and (pair := tissue.match(self._places(other), segment)):
                here, there = pair
                return self._picture(other, there.mosaic)._replace(
                    here=outline(here), there=outline(there)
                )
            if case.id in pictured:
                return self._picture(other, self._largest(other))
            return Match(None)

        sources = enumerate(run.corpus.sources[row])
        return Answer(
            result,
            tissue,
            [self._drawn(tissue, row, number) for number in range(len(tissue))],
            [self._video(own, number) for number, own in sources if own.summary.frames > 1],
            self._card,
            match,
            [self._slide(case) for case in result.histology],
            self._source,
        )

    def _source(self, name: str) -> str:
        self._shown.add(name)
        return self._urls[name]

    def _keep(self, key: Hashable, draw: Callable[[], Image.Image]) -> str:
        if key not in self._names:
            name = self._names[key] = f"#{len(self._names)}"
            self._urls[name] = data_url(draw())
        return self._names[key]

    def _drawn(self, tissue: Tissue, row: int, number: int) -> Drawn:
        size = min(LARGE, round(math.sqrt(MOSAIC_PIXELS / len(tissue))))
        layers = {
            str(i): tissue.concept_layer(number, i, size // 4) for i in tissue.mapped_concepts
        }
        if tissue.has_class_map:
            layers["classes"] = tissue.class_layer(number, size // 4)

        def keep(kind: str, image: Image.Image) -> str:
            return self._keep((row, number, kind), lambda: image)

        mosaic = tissue.mosaic(number)
        return Drawn(
            keep("plain", picture(mosaic, size)),
            keep("small", picture(mosaic, SMALL)) if len(tissue) > 1 else None,
            {kind: keep(kind, layer) for kind, layer in layers.items()},
        )

    def _picture_of(self, row: int, number: int) -> Match:
        name = self._atlas.index.holdings[row].mosaics[number]
        mosaic = self._atlas.index.loaders[name]()
        bars = rulers(mosaic.mask.shape[1], self._atlas.settings.pixel_size_um)
        return Match(self._keep(name, lambda: picture(mosaic, CARD)), rulers=bars)

    def _largest_of(self, row: int) -> int:
        areas = [int(mosaic.mask.count_nonzero()) for mosaic in self._atlas.index.mosaics(row)]
        return areas.index(max(areas))

    def _card(self, case_id: str) -> tuple[None, Card]:
        case = self._atlas.index.cases[row := self._rows[case_id]]
        rays = star(self._atlas.case_strengths(row), case.concepts)
        return None, Card(
            case.id, None, case.patient, case.label, None, rays, self._colours.get(case.label or "")
        )

    def _slide(self, case: Neighbour) -> tuple[None, Card]:
        index = self._atlas.index
        names = index.holdings[self._rows[case.id]].histology
        image = jpeg_url(index.previews[names[0]]()) if names else None
        return None, Card(
            case.id,
            image,
            case.patient,
            case.label,
            case.distance,
            colour=self._colours.get(case.label or ""),
        )

    def _video(self, source: Source, recording: int) -> Video:
        video = partial(Video, recording=recording, start=source.recording.start or 0.0)
        with tempfile.TemporaryDirectory(prefix="pcle-video-") as folder:
            path = Path(folder) / "masked.mp4"
            end = write_playback(source, path, self._video_room)
            if end is None:
                why = f"The video is left out: this page holds at most {VIDEO_MB:g} MB of video."
                return video(None, end=stated_end(source), absence=why)
            content = path.read_bytes()
        self._video_room -= len(content)
        return video("data:video/mp4;base64," + base64.b64encode(content).decode(), end=end)


def _chosen(result: QueryResult) -> tuple[set[str], set[str]]:
    """The cases to match, and those to picture. The segments' nearest come before their next."""
    sure = {case.id for finding in result.findings for case in finding.neighbours}
    sure |= {case.id for case in result.neighbours}
    ranks = zip_longest(*(segment.neighbours for segment in result.segments))
    ids = dict.fromkeys(case.id for rank in ranks for case in rank if case)
    further = [case for case in ids if case not in sure]
    return sure.union(further[:MOST_MATCHED]), sure.union(further[:MOST_PICTURED])
