"""`pcle mosaic`."""

import json
import math
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pcle_torch.cli.config import make_settings
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.terminal import say
from pcle_torch.cohort.cohort import Recording
from pcle_torch.errors import InputError
from pcle_torch.io.files import naming, write_json
from pcle_torch.io.images import write_png
from pcle_torch.mosaic.image import cut_out
from pcle_torch.ops.masks import rectangle_inside
from pcle_torch.pipeline.corpus.reading import Reading

LISTING = "mosaics.json"


def run(arguments: Namespace) -> None:
    settings = make_settings([f"device={arguments.device}", *arguments.overrides])
    start, end, output = arguments.start, arguments.end, arguments.output
    if not 0 <= (start or 0) < (math.inf if end is None else end):
        raise InputError("--start and --end are seconds from 0, and --start must be the earlier.")
    if output.resolve() == arguments.file.resolve():
        raise InputError(f"--output {output} is the recording itself. Name another folder.")
    recording = Recording(arguments.file, arguments.mask, start=start, end=end)
    reading = Reading(arguments.file, recording, settings.mosaic, announce(settings.device))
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
