"""OME-TIFF metadata: which image a file belongs to, and which pages of which files hold it.

tifffile's series would follow any path that the metadata names, and fill in zeros for a missing
file. Here only files in the same folder are opened.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import tifffile

from pcle_torch.errors import InputError


@dataclass(frozen=True)
class Ome:
    """What OME's metadata says of one file."""

    path: Path
    uuid: str | None
    images: list[ElementTree.Element]
    """The `Pixels` element of each image that has a plane in this file."""

    def planes(self, count: int) -> list[tuple[Path, int]]:
        """The file and the page of each of the first image's `count` planes, where stated."""
        found: dict[int, tuple[Path, int]] = {}
        renamed: dict[str | None, Path] = {}
        for data in self.images[0].findall("{*}TiffData"):
            first = int(data.get("FirstT", 0)) + int(data.get("FirstZ", 0))  # one of them is 0
            length = int(data.get("PlaneCount", 1 if "IFD" in data.attrib else count))
            file = self._file(data, renamed)
            for k in range(min(length or count, count - first)):
                found[first + k] = file, int(data.get("IFD", 0)) + k
        return [found[number] for number in sorted(found)]

    def holds(self, data: ElementTree.Element) -> bool:
        """Whether a `TiffData` element points at this file."""
        link = data.find("{*}UUID")
        if link is None:
            return True
        if self.uuid and link.text:
            return link.text.strip() == self.uuid
        return _beside(self.path, link.get("FileName")) == self.path

    def _file(self, data: ElementTree.Element, renamed: dict[str | None, Path]) -> Path:
        link = data.find("{*}UUID")
        if link is None or self.holds(data):
            return self.path
        named, uuid = _beside(self.path, link.get("FileName")), (link.text or "").strip()
        if named.is_file():
            return named
        if not renamed:
            renamed.update(_uuids(self.path.parent))
        if uuid not in renamed:
            raise InputError(
                "it is one file of an OME-TIFF series, and another, "
                f"{link.get('FileName', uuid)}, is not beside it. "
                "Keep all of them in one folder, or save the series as one file."
            )
        return renamed[uuid]


def read_ome(tiff: tifffile.TiffFile, path: Path, shape: tuple[int, int]) -> Ome | None:
    """None for a file that has no OME metadata on an image of `shape` (H, W)."""
    if not tiff.ome_metadata:
        return None
    root = ElementTree.fromstring(tiff.ome_metadata)
    ome = Ome(path, root.get("UUID"), [])
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        master = _beside(path, pointer.get("MetadataFile"))
        if not master.is_file():
            return None
        is_tiff = master.suffix.lower() != ".ome" and master.suffix.lower() != ".xml"
        root = ElementTree.fromstring(_description(master) if is_tiff else master.read_bytes())
    images = [
        image
        for image in root.findall(".//{*}Pixels")
        if (int(image.get("SizeY", 0)), int(image.get("SizeX", 0))) == shape
    ]
    own = [image for image in images if any(map(ome.holds, image.findall("{*}TiffData")))]
    ome.images.extend(own or images)
    return ome if ome.images else None


def _beside(path: Path, name: str | None) -> Path:
    return path.parent / PureWindowsPath(name or "").name


def _description(file: Path) -> str:
    with file.open("rb") as opened, tifffile.TiffFile(opened) as tiff:
        return tiff.pages.first.description


def _uuids(folder: Path) -> Iterator[tuple[str | None, Path]]:
    for file in sorted(folder.glob("[!.]*.[tT][iI][fF]*")):
        try:
            found = re.search(r"""<(?:\w+:)?OME\b[^>]*\bUUID=["']([^"']+)""", _description(file))
        except (OSError, ValueError, IndexError):  # no part of the series, then
            continue
        yield found[1] if found else None, file
