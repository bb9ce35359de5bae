"""`pcle mosaic`."""

import json
import math
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import torch

from pcle_torch.cli.arguments import files_and_keys
from pcle_torch.cli.config import make_settings
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.terminal import say
from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.cohort import Case, Recording, listed_cases
from pcle_torch.errors import InputError, listing
from pcle_torch.io.files import naming, write_csv, write_json
from pcle_torch.io.images import write_png
from pcle_torch.mosaic.image import cut_out
from pcle_torch.ops.masks import rectangle_inside
from pcle_torch.pipeline.corpus.reading import Reading
from pcle_torch.settings import Settings

LISTING = "mosaics.json"
TABLE = "mosaics.csv"


def run(arguments: Namespace) -> None:
    files, keys = files_and_keys([arguments.file, *arguments.overrides])
    settings = make_settings([f"device={arguments.device}", *keys])
    start, end, output = arguments.start, arguments.end, arguments.output
    if not 0 <= (start or 0) < (math.inf if end is None else end):
        raise InputError("--start and --end are seconds from 0, and --start must be the earlier.")
    given, device = Recording(None, arguments.mask, start=start, end=end), announce(settings.device)
    tables = [listed_cases(file, settings.data) for file in files]
    if tables == [None]:
        _stitch(replace(given, path=Path(files[0])), output, settings, device)
        return
    recordings = [
        each
        for file, cases in zip(files, tables, strict=True)
        for each in ([replace(given, path=Path(file))] if cases is None else _rows(cases, given))
    ]
    output.mkdir(parents=True, exist_ok=True)
    rows: list[list[Any]] = []
    errors = []
    for recording, name in zip(recordings, _folders(recordings), strict=True):
        say(str(recording.path))
        try:
            rows.append(
                [recording.path, name, _stitch(recording, output / name, settings, device), None]
            )
        except InputError as error:
            errors.append(str(error))
            rows.append([recording.path, None, None, errors[-1]])
            say("No mosaics.")
    write_csv(
        output / TABLE,
        ["path", "folder", "mosaics", "error"],
        ([str(x), *rest] for x, *rest in rows),
    )
    say(f"All recordings: {output / TABLE}")
    if errors:
        raise InputError(
            f"{len(errors)} of {len(rows)} recordings have no mosaics:\n{listing(errors)}"
        )


def _rows(cases: Sequence[Case], given: Recording) -> Iterator[Recording]:
    """A table's recordings, with the flags' values where its cells are empty."""
    for own in (each for case in cases for each in case.recordings if each.path):
        empty = [key for key in ("mask", "start", "end") if getattr(own, key) is None]
        yield replace(own, **{key: getattr(given, key) for key in empty})


def _folders(recordings: list[Recording]) -> Iterator[str]:
    """A folder's name for each: its stem, with a number if that is taken."""
    taken = {TABLE, LISTING}
    for recording in recordings:
        stem = Path(str(recording.path)).stem.strip(".") or "recording"
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        name = next(name for name in names if folded(name) not in taken)
        taken.add(folded(name))
        yield name


def _stitch(recording: Recording, output: Path, settings: Settings, device: torch.device) -> int:
    """Write one recording's mosaics into a folder, and count them."""
    assert recording.path is not None
    if output.resolve() == recording.path.resolve():
        raise InputError(f"--output {output} is the recording itself. Name another folder.")
    reading = Reading(recording.path, recording, settings.mosaic, device)
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output, prefix=".") as scratch:  # a failure leaves no part
        with naming(output):
            entries = list(_write(reading, Path(scratch)))
        for name in _earlier(output):
            (output / name).unlink()
        for file in Path(scratch).iterdir():
            file.replace(output / file.name)
    record = {
        "distinct_frames": len(reading.numbers),
        "left_out": reading.left_out,
        "pixel_size_um": reading.pixel_size_um,
        "warnings": reading.warnings,
        "mosaics": entries,
    }
    write_json(output / LISTING, record)
    say(f"{len(reading.numbers)} distinct frames; left out: {reading.causes or 'none'}.")
    for warning in reading.warnings:
        say(f"Warning: {warning}")
    noun = "mosaic" if len(entries) == 1 else "mosaics"
    say(f"{len(entries)} {noun}: {output / LISTING}")
    return len(entries)


def _write(reading: Reading, folder: Path) -> Iterator[dict[str, Any]]:
    key_frames = reading.settings.describe == "key_frames"
    for number, stitched in enumerate(reading):
        name, mosaic, (left, top) = f"mosaic-{number:03d}", stitched.mosaic, (0, 0)
        if reading.settings.roi:
            rows, columns = rectangle_inside(mosaic.mask)
            mosaic = cut_out(mosaic.image[rows, columns], mosaic.mask[rows, columns])
            left, top = columns.start, rows.start
        write_png(folder / f"{name}.png", mosaic.image)
        if key_frames:
            write_png(folder / f"{name}-key-frame.png", stitched.key_frame.image)
        shear = stitched.shear
        yield {
            "path": f"{name}.png",
            **({"key_frame": f"{name}-key-frame.png"} if key_frames else {}),
            "frames": stitched.frames,
            "stored_frames": [reading.numbers[frame] for frame in stitched.frames],
            "centres": [[round(x - left, 3), round(y - top, 3)] for x, y in stitched.centres],
            "angles": [round(angle, 4) for angle in stitched.angles],
            "residual": None if stitched.residual is None else round(stitched.residual, 3),
            "shear": shear and {axis: round(s, 3) for axis, s in shear._asdict().items()},
        }


def _earlier(output: Path) -> list[str]:
    """The pictures that an earlier run listed in this folder."""
    if not (output / LISTING).is_file():
        return []
    listed = (output / LISTING).read_text(encoding="utf-8", errors="replace")
    return [f.name for f in output.glob("mosaic-*.png") if json.dumps(f.name) in listed]
