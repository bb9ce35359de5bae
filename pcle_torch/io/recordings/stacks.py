"""Read the pages of a TIFF stack as frames. An OME-TIFF's may lie in several files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path

import tifffile

from pcle_torch.io.image_formats import Array, decode_tiff_page
from pcle_torch.io.images import oriented
from pcle_torch.io.recordings.clips import (
    Footage,
    Stream,
    channel_of,
    check_size,
    damaged,
    reading,
    sampled,
)
from pcle_torch.io.tiff_layout import TiffLayout

Plane = tuple[Path, int]  # a file and a page


def is_tiff(header: bytes) -> bool:
    return header.startswith((b"II", b"MM"))


def open_stack(path: Path) -> Footage | None:
    """Read the directory and a few frames of a TIFF file; None if it has one image."""
    with _opened(path) as tiff:
        check_size(0, 0, len(tiff.pages))
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise damaged("its list of pages breaks off")
        layout = TiffLayout(tiff, path)
        if (count := layout.count()) <= 1:
            return None
        page = layout.first
        check_size(page.imagelength, page.imagewidth, count)
        planes = _planes(layout, path, count)
        if len(planes) < count:  # ImageJ lists only the first page of a stack of over 4 GB
            end = page.dataoffsets[0] + count * page.nbytes
            if layout.ome or len(tiff.pages) > 1 or not page.is_final or end > tiff.filehandle.size:
                raise damaged(f"it holds {len(planes):,} of its {count:,} frames")
            planes = [(path, number) for number in range(count)]
        pixel_size_um, warnings = layout.pixel_size()
        warnings += decode_tiff_page(page).warnings
        rate = layout.rate()
    (first,) = (load() for _, load in _stream(planes[:1]))
    return Footage(
        stream=partial(_stream, planes),
        first=first,
        count=len(planes),
        rate=rate,
        pixel_size_um=pixel_size_um,
        channel=channel_of(
            load() for _, load in _stream([planes[k] for k in sampled(len(planes))])
        ),
        warnings=warnings,
    )


def stack_files(path: Path) -> list[Path]:
    """The files that hold the frames of a file: more than itself only for an OME-TIFF series."""
    with reading(path):
        with path.open("rb") as file:
            if not is_tiff(file.read(2)):
                return [path]
        with _opened(path) as tiff:
            if not tiff.is_ome:
                return [path]
            layout = TiffLayout(tiff, path)
            check_size(0, 0, count := layout.count())
            return list(dict.fromkeys(file for file, _ in _planes(layout, path, count))) or [path]


def _planes(layout: TiffLayout, path: Path, count: int) -> list[Plane]:
    own = [(path, page) for page in layout.pages]
    stated = layout.ome.planes(count) if layout.ome else []
    # Some writers list no planes, or all of them from a thumbnail on.
    is_plain = all(file == path for file, _ in stated) and sorted(stated) != own
    return own if is_plain else stated


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        yield tiff


def _stream(planes: list[Plane]) -> Stream:
    for file, run in groupby(planes, key=lambda plane: plane[0]):
        with reading(file), _opened(file) as tiff:
            for _, number in run:
                yield None, partial(_samples, file, tiff, number)


def _samples(file: Path, tiff: tifffile.TiffFile, number: int) -> Array:
    with reading(file):
        if number < len(tiff.pages):
            page = tiff.pages.get(number).aspage()
        elif tiff.is_imagej or tiff.is_shaped:  # a copy of the only page, pointed at later pixels
            tiff.filehandle.seek(tiff.pages.first.offset)
            page = tifffile.TiffPage(tiff, index=0)
            page.dataoffsets = tuple(offset + number * page.nbytes for offset in page.dataoffsets)
        else:
            raise damaged(f"it has no page {number + 1:,}")
        check_size(page.imagelength, page.imagewidth, None)
        raster = decode_tiff_page(page)
    return oriented(raster.samples, raster.orientation)
