"""`pcle query`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from pcle_torch.atlas.results import QueryResult, Segment
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.opening import open_atlas
from pcle_torch.cli.terminal import say, show_table
from pcle_torch.errors import InputError
from pcle_torch.io.files import write_csv


def run(arguments: Namespace) -> None:
    features = dict(arguments.features)
    if len(features) < len(arguments.features):
        raise InputError("--features names the same features twice. Query one case at a time.")
    atlas = open_atlas(arguments)
    announce(arguments.device)
    part = {key: getattr(arguments, key) for key in ("start", "end", "mask", "field_um")}
    examined = atlas.examine(arguments.files, arguments.pixel_size_um, features=features, **part)
    results = atlas.answer(examined, arguments.top, labelled=arguments.labelled)
    if arguments.csv:
        _write_csv(arguments.csv, results)
    if arguments.html:
        from pcle_torch.report.query import write_query_page

        write_query_page(arguments.html, atlas, examined, results)
    if arguments.json:
        print(json.dumps([asdict(result) for result in results], indent=2, allow_nan=False))
    else:
        for result in results:
            show(result)


def show(result: QueryResult) -> None:
    say(result.path)
    for warning in result.warnings[: len(result.findings)]:
        say(f"Warning: {warning}")
    if result.label is not None:
        ranked = sorted(result.probabilities.items(), key=lambda item: -item[1])
        shares = ", ".join(f"{label} {share:.2f}" for label, share in ranked[:5])
        say(f"Estimated class: {result.label} ({result.classifier}: {shares})")
    if result.scale:
        say(str(result.scale))
    if result.concepts:
        say("Concepts: " + ", ".join(f"{name} {v:.2f}" for name, v in result.concepts.items()))
    show_table(
        ["rank", "case", "patient", "label", f"distance ({result.method})"],
        (
            [rank, case.id, case.patient, case.label, f"{case.distance:.4f}"]
            for rank, case in enumerate(result.neighbours, 1)
        ),
    )
    if result.histology:
        say("Nearest histology: " + ", ".join(f"{c.id} ({c.label})" for c in result.histology))
    if result.label is not None and result.segments[1:] and result.segments[-1].end:
        say("In time: " + ", ".join(_timeline(result.segments)))
    for warning in result.warnings[len(result.findings) :]:
        say(f"Warning: {warning}")
    say()


def _timeline(segments: list[Segment]) -> Iterator[str]:
    """Each run of segments of one class."""
    for (label, unfamiliar), group in groupby(segments, lambda x: (x.label, x.unfamiliar)):
        own = list(group)
        yield f"{own[0].start:.1f}–{own[-1].end:.1f} s {label}{' (unfamiliar)' * unfamiliar}"


def _write_csv(path: Path, results: list[QueryResult]) -> None:
    rows = [
        {
            "path": result.path,
            "method": result.method,
            "label": result.label,
            "unfamiliar": result.unfamiliar,
            **{f"probability:{label}": share for label, share in result.probabilities.items()},
            **{f"concept:{name}": value for name, value in result.concepts.items()},
            "rank": rank,
            **{f"neighbour_{key}": value for key, value in asdict(neighbour).items()},
            "warnings": " ".join(result.warnings),
            "pixel_size_um": result.scale and result.scale.pixel_size_um,
            "scale_source": result.scale and result.scale.source,
        }
        for result in results
        for rank, neighbour in enumerate(result.neighbours, 1)
    ]
    write_csv(path, list(rows[0]), (list(row.values()) for row in rows))
