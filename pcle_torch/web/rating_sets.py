"""What a rater's page is told of their work. Nothing in it names a case."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from pcle_torch.atlas.store import mosaic_files
from pcle_torch.rating.rounds import Rounds
from pcle_torch.rating.store import Rater, RatingStore, Round
from pcle_torch.report.scale_bar import pixel_bar, scale_bar
from pcle_torch.web.site import Edition

UNDO_DEPTH = 24
"""How many steps the page can undo without asking. Each answer tells it of older ones."""


class Picture(NamedTuple):
    name: str
    size: tuple[int, int]
    """Its mosaic's width and height."""


@lru_cache(1)
def rounds_of(edition: Edition) -> Rounds:
    return Rounds(edition.atlas)


def pictures(edition: Edition, row: int) -> list[Picture]:
    """A case's mosaics, the largest first."""
    names = edition.atlas.index.holdings[row].mosaics
    found = [Picture(name, _size(mosaic_files(edition.folder, name)[0])) for name in names]
    return sorted(found, key=lambda each: -each.size[0] * each.size[1])


def page_state(edition: Edition, store: RatingStore, rater: Rater) -> dict[str, object]:
    """The set to work on, and the sets that undoing leads back to."""
    rounds = rounds_of(edition)
    rounds.advance(store, rater)
    work = store.work(rater, UNDO_DEPTH)
    sets = {key: _set(edition, each) for key, each in work.rounds.items() if rounds.holds(each)}
    # A step that cannot be shown is not undone, and so neither are those before it.
    hidden = [i for i, step in enumerate(work.history, 1) if step.round not in sets]
    return {
        "done": work.done,
        "latest": work.latest,
        "round": work.current,
        "sets": sets,
        "history": [step._asdict() for step in work.history[max(hidden, default=0) :]],
    }


def _set(edition: Edition, round_: Round) -> dict[str, object]:
    """`extent` holds any of its mosaics, so that all can be shown at one magnification."""
    rows = {slot: rounds_of(edition).rows[case] for slot, case in round_.cases.items()}
    sizes = {slot: [each.size for each in pictures(edition, row)] for slot, row in rows.items()}
    extent = [max(size[axis] for own in sizes.values() for size in own) for axis in (0, 1)]
    across = max(extent)
    bar = scale_bar(across, edition.atlas.settings.pixel_size_um) or pixel_bar(across)
    slots = [
        {
            "slot": slot,
            "score": round_.scores.get(slot),
            "skipped": slot in round_.skipped,
            "mosaics": sizes[slot],
            "videos": len(edition.atlas.index.holdings[row].videos),
        }
        for slot, row in rows.items()
    ]
    return {"slots": slots, "extent": extent, "bar": [bar.label, bar.share * across]}


def _size(file: Path) -> tuple[int, int]:
    try:
        with Image.open(file) as image:
            return image.size
    except OSError:  # reported when its picture is asked for
        return 1, 1
