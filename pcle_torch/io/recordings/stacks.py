"""Read the pages of a TIFF stack as frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import tifffile

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import Array, decode_tiff_page, tiff_pixel_size
from pcle_torch.io.images import oriented
from pcle_torch.io.recordings.clips import (
    Footage,
    Stream,
    channel_of,
    check_size,
    damaged,
    positive,
    sampled,
)

SECONDS = {"s": 1.0, "sec": 1.0, "ms": 1e-3, "msec": 1e-3, "µs": 1e-6, "min": 60.0}


def open_stack(path: Path) -> Footage | None:
    """Read the directory and a few frames of a TIFF file; None if it has one image."""
    with _opened(path) as tiff:
        check_size(0, 0, len(tiff.pages))
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise damaged("its list of pages breaks off")
        pages = [k for k in range(len(tiff.pages)) if not tiff.pages.get(k).aspage().is_reduced]
        count = max(len(pages), _stated_count(tiff))
        if count <= 1:
            return None
        page = tiff.pages.first
        check_size(page.imagelength, page.imagewidth, count)
        if count > len(pages):  # ImageJ lists only the first page of a stack of over 4 GB
            end = page.dataoffsets[0] + count * page.nbytes
            if len(pages) > 1 or not page.is_final or end > tiff.filehandle.size:
                raise damaged(f"it holds {len(pages):,} of its {count:,} frames")
        load = partial(_samples, tiff, pages)
        return Footage(
            stream=partial(_stream, path, pages, count),
            first=load(0),
            count=count,
            rate=_rate(tiff),
            pixel_size_um=tiff_pixel_size(tiff),
            channel=channel_of(map(load, sampled(count))),
        )


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        yield tiff


def _ome_images(tiff: tifffile.TiffFile) -> list[ElementTree.Element]:
    """Read here, since tifffile's series would open the other files that the metadata names."""
    xml = tiff.ome_metadata
    return ElementTree.fromstring(xml).findall(".//{*}Pixels") if xml else []


def _stated_count(tiff: tifffile.TiffFile) -> int:
    """The frames that the metadata promises. Refuses pages that are not one sequence."""
    page = tiff.pages.first
    if images := _ome_images(tiff):
        channels, depths, times = (int(images[0].get(f"Size{axis}", 1)) for axis in "CZT")
        sizes = [channels // page.samplesperpixel, depths, times, len(images)]
    elif imagej := tiff.imagej_metadata:
        channels, depths, times = (int(imagej.get(k, 1)) for k in ("channels", "slices", "frames"))
        sizes = [channels, depths, times if depths * times > 1 else int(imagej.get("images", 1)), 1]
    elif tiff.is_shaped or tiff.is_lsm:
        series = tiff.series[0]
        channels, depths = (series.sizes.get(axis, 1) for axis in ("channel", "depth"))
        channels = 1 if channels == page.samplesperpixel else channels
        sizes = [channels, depths, series.size // page.size // depths // channels, 1]
    else:
        return 1
    channels, depths, times, places = sizes
    if channels > 1:
        raise InputError(
            f"the file holds {channels} channels. Save the one that you want as a file of its "
            "own, or, if they are in fact frames, mark them so (Image > Properties in ImageJ)."
        )
    if places > 1 or (depths > 1 and times > 1):
        raise InputError(
            "the file holds several depths or series. Save the one that you want as its own file."
        )
    return depths * times


def _rate(tiff: tifffile.TiffFile) -> float | None:
    if images := _ome_images(tiff):
        step, unit = images[0].get("TimeIncrement"), images[0].get("TimeIncrementUnit", "s")
    else:
        imagej = tiff.imagej_metadata or {}
        if "finterval" not in imagej:
            return positive(imagej.get("fps"))
        step, unit = imagej["finterval"], imagej.get("tunit", "s")
    interval = positive(step)
    return 1 / (interval * SECONDS[unit]) if interval and unit in SECONDS else None


def _stream(path: Path, pages: list[int], count: int) -> Stream:
    with _opened(path) as tiff:
        for number in range(count):
            yield None, partial(_samples, tiff, pages, number)


def _samples(tiff: tifffile.TiffFile, pages: list[int], number: int) -> Array:
    if number < len(pages):
        page = tiff.pages.get(pages[number]).aspage()
    else:  # a fresh copy of the only page, pointed at later pixels
        tiff.filehandle.seek(tiff.pages.first.offset)
        page = tifffile.TiffPage(tiff, index=0)
        page.dataoffsets = tuple(offset + number * page.nbytes for offset in page.dataoffsets)
    check_size(page.imagelength, page.imagewidth, None)
    raster = decode_tiff_page(page)
    return oriented(raster.samples, raster.orientation)
