"""An atlas's cases, signatures, concept scores and distances, as files for other tools."""

import json
from pathlib import Path

import numpy as np
from torch import Tensor

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.errors import InputError
from pcle_torch.io.files import replacing, write_csv, write_json
from pcle_torch.models.search import Distance, pairwise
from pcle_torch.progress import track

BLOCK = 1 << 22
"""The most distances in memory at once."""
SUMMARY = "export.json"
FILES = ("cases.csv", "signatures.npy", "signatures.csv", "concepts.csv", "distances.npy")


def export(atlas: Atlas, folder: Path, *, distances: bool = True) -> list[str]:
    """Write the files, each with the cases in one order, and return their names."""
    _clear(folder)
    cases, method = atlas.index.cases, atlas.method
    signatures = atlas.index.outputs[method.signature.name]
    summary = {"method": method.name, "distance": method.distance, "simulated": atlas.simulated}
    wanted = {"concepts.csv": bool(atlas.concepts), "distances.npy": distances}
    names = [name for name in FILES if wanted.get(name, True)]
    write_json(folder / SUMMARY, summary | {"cases": len(cases), "files": names})

    kept = sorted({name for case in cases for name in case.extra})
    concepts = [f"concept:{name}" for name in atlas.concepts]
    write_csv(
        folder / "cases.csv",
        ["id", "patient", "label", "fine_labels", *concepts, *kept],
        (
            [c.id, c.patient, c.label, "|".join(c.fine_labels)]
            + [int(c.concepts[name]) if name in c.concepts else None for name in atlas.concepts]
            + [c.extra.get(name) for name in kept]
            for c in cases
        ),
    )
    values = signatures.float().cpu().numpy()
    with replacing(folder / "signatures.npy") as scratch, scratch.open("wb") as file:
        np.save(file, values)
    write_csv(
        folder / "signatures.csv",
        ["id", *(f"x{i}" for i in range(values.shape[1]))],
        ([case.id, *row] for case, row in zip(cases, values, strict=True)),
    )
    if atlas.concepts:
        write_csv(
            folder / "concepts.csv",
            ["id", *concepts],
            (
                [c.id, *map(atlas.case_strengths(i).get, atlas.concepts)]
                for i, c in enumerate(cases)
            ),
        )
    if distances:
        write_distances(folder / "distances.npy", signatures, method.distance)
    return [*names, SUMMARY]


def write_distances(path: Path, signatures: Tensor, distance: Distance) -> None:
    """(n,n) float32, a block of rows at a time."""
    count = len(signatures)
    step = max(1, BLOCK // count)
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, count)}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        starts = range(0, count, step)
        for start in track(starts, "Distances", len(starts)):
            block = pairwise(signatures[start : start + step], signatures, distance)
            block.diagonal(start).zero_()
            file.write(block.cpu().numpy().astype("<f4").tobytes())


def _clear(folder: Path) -> None:
    """Remove an earlier export. Other files of the same names, such as a cohort's, are refused."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    try:
        earlier = {SUMMARY, *json.loads((folder / SUMMARY).read_bytes())["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        earlier = set()
    present = [name for name in (*FILES, SUMMARY) if (folder / name).exists()]
    if others := [name for name in present if name not in earlier]:
        raise InputError(f"{folder / others[0]} would be overwritten. Export to a new folder.")
    for name in present:
        (folder / name).unlink()
