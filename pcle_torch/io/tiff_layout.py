"""Which pages of a TIFF file are its frames, and what its metadata says of them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import tifffile

from pcle_torch.errors import InputError
from pcle_torch.io.ome import read_ome
from pcle_torch.io.pixel_shape import micrometres, positive, shape_warnings

SECONDS = {"s": 1.0, "sec": 1.0, "ms": 1e-3, "msec": 1e-3, "µs": 1e-6, "min": 60.0}


class TiffLayout:
    """Of an open file. Thumbnails are no frames, wherever they stand."""

    def __init__(self, tiff: tifffile.TiffFile, path: Path) -> None:
        self._tiff = tiff
        listed = [
            (page.imagelength, page.imagewidth, page.is_reduced or page.is_mask)
            for page in _pages(tiff)
        ]
        height, width, _ = max(listed, key=lambda page: (not page[2], page[0] * page[1]))
        counts = Counter(listed)
        thumbnails = {
            page
            for page, count in counts.items()
            if page[2]
            or (count <= counts[height, width, False] and _is_thumbnail(*page[:2], height, width))
            or (count == 1 and 3 * page[0] * page[1] <= height * width)  # of a fixed size
        }
        self.pages = [number for number, page in enumerate(listed) if page not in thumbnails]
        self.first = tiff.pages.get(self.pages[0] if self.pages else 0).aspage()
        if not self.pages:  # cameras hang the picture under its thumbnail
            below = [page.aspage() for page in self.first.pages or ()]
            self.first = max([self.first, *below], key=lambda page: page.size)
        self.ome = read_ome(tiff, path, (self.first.imagelength, self.first.imagewidth))

    def count(self) -> int:
        """The frames that there are, or are promised. Refuses pages that are not one sequence."""
        channels, depths, times, places = self.sizes()
        if channels > 1:
            raise InputError(
                f"the file holds {channels} channels. Save the one that you want as a file of its "
                "own, or, if they are in fact frames, mark them so (Image > Properties in ImageJ)."
            )
        if places > 1 or (depths > 1 and times > 1):
            raise InputError(
                "the file holds several depths or series. "
                "Save the one that you want as its own file."
            )
        return max(len(self.pages), depths * times)

    def sizes(self) -> list[int]:
        """The channels, depths, times and places that the metadata states."""
        tiff, page = self._tiff, self.first
        if self.ome:
            channels, depths, times = (int(self.ome.images[0].get(f"Size{a}", 1)) for a in "CZT")
            return [channels // page.samplesperpixel, depths, times, len(self.ome.images)]
        if imagej := tiff.imagej_metadata:
            channels, depths, times = (
                int(imagej.get(key, 1)) for key in ("channels", "slices", "frames")
            )
            times = times if depths * times > 1 else int(imagej.get("images", 1))
            return [channels, depths, times, 1]
        for series in tiff.series if tiff.is_shaped or tiff.is_lsm else ():
            if series.keyframe.shape == page.shape:
                channels, depths = (series.sizes.get(axis, 1) for axis in ("channel", "depth"))
                channels = 1 if channels == page.samplesperpixel else channels
                return [channels, depths, series.size // page.size // depths // channels, 1]
        return [1, 1, 1, 1]

    def rate(self) -> float | None:
        if self.ome:
            image = self.ome.images[0]
            step, unit = image.get("TimeIncrement"), image.get("TimeIncrementUnit", "s")
        else:
            imagej = self._tiff.imagej_metadata or {}
            if "finterval" not in imagej:
                return positive(imagej.get("fps"))
            step, unit = imagej["finterval"], imagej.get("tunit", "s")
        interval = positive(step)
        return 1 / (interval * SECONDS[unit]) if interval and unit in SECONDS else None

    def pixel_size(self) -> tuple[float | None, list[str]]:
        """Micrometres across a pixel, and a warning if it is not square.

        Only OME and ImageJ state a size: plain dots per inch describe a print, not tissue.
        """
        steps = []
        for axis in "XY":
            count, length = self.first.tags.valueof(f"{axis}Resolution", (0, 0))
            steps.append(length / count if count else None)
        across = down = None
        if self.ome:
            image = self.ome.images[0]
            across, down = (
                micrometres(image.get(key), image.get(f"{key}Unit", "µm"))
                for key in ("PhysicalSizeX", "PhysicalSizeY")
            )
        elif imagej := self._tiff.imagej_metadata:
            across = micrometres(steps[0], imagej.get("unit"))
            down = micrometres(steps[1], imagej.get("yunit", imagej.get("unit")))
        return across, shape_warnings(across, down) if across else shape_warnings(*steps)


def _pages(tiff: tifffile.TiffFile) -> Iterator[tifffile.TiffPage]:
    return (tiff.pages.get(number).aspage() for number in range(len(tiff.pages)))


def _is_thumbnail(rows: int, columns: int, height: int, width: int) -> bool:
    """Not every writer marks one: it has the picture's proportions, at half its size or less."""
    return 2 * rows <= height + 1 and abs(rows * width / height - columns) <= 1 + width / height
