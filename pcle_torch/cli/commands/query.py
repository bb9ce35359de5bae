"""`pcle query`."""

import json
import logging
import os
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from pcle_torch.atlas.results import QueryResult, Segment
from pcle_torch.atlas.worklists.batches import Failure, query_each
from pcle_torch.cli.arguments import files_and_keys
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.opening import open_atlas
from pcle_torch.cli.terminal import say, show_table
from pcle_torch.errors import InputError, listing
from pcle_torch.io.files import write_csv
from pcle_torch.settings.groups import DataSettings

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    features = dict(arguments.features)
    if len(features) < len(arguments.features):
        raise InputError("--features names the same features twice. Query one case at a time.")
    files, keys = files_and_keys(arguments.files)
    data = _data_settings(keys)
    _refuse_inputs([arguments.csv, arguments.html], files)
    atlas = open_atlas(arguments)
    announce(arguments.device)
    names = "pixel_size_um", "start", "end", "mask", "field_um", "labelled"
    given = {name: getattr(arguments, name) for name in names}
    entries: list[QueryResult | Failure] = []
    runs = []
    for each in query_each(atlas, files, arguments.top, data=data, features=features, **given):
        entries.append(each if isinstance(each, Failure) else each[0])
        if arguments.html and not isinstance(each, Failure):
            runs.append(each[1])
    results = [each for each in entries if isinstance(each, QueryResult)]
    failures = [each for each in entries if isinstance(each, Failure)]
    if failures and not entries[1:]:
        raise InputError(failures[0].error)
    if arguments.csv:
        _write_csv(arguments.csv, entries)
    if arguments.html:
        from pcle_torch.report.query import write_query_page

        write_query_page(arguments.html, atlas, runs, results, failures)
    if arguments.json:
        print(json.dumps([asdict(each) for each in entries], indent=2, allow_nan=False))
    else:
        for result in results:
            show(result)
        if atlas.classes and not all(any(x.label for x in r.neighbours) for r in results):
            log.warning(
                "None of a query's neighbours has a label. --labelled searches those that do."
            )
    if failures:
        reasons = listing(list(dict.fromkeys(each.error for each in failures)))
        raise InputError(f"{len(failures)} of {len(entries)} queries have no answer:\n{reasons}")


def _refuse_inputs(outputs: list[Path | None], files: list[str]) -> None:
    """A folder that is queried stands for its cases table."""
    inputs = set(map(os.path.realpath, files))
    for output in (x.resolve() for x in filter(None, outputs) if x.is_file()):
        if str(output) in inputs or (
            str(output.parent) in inputs and output.stem.lower() == "cases"
        ):
            raise InputError(f"{output} is queried, and would be overwritten. Name another file.")


def _data_settings(keys: list[str]) -> DataSettings | None:
    if not keys:
        return None
    if other := [key for key in keys if not key.lstrip("+").startswith("data.")]:
        raise InputError(f"{other[0]}: no such file. Of the keys, a query takes only data.*.")
    from pcle_torch.cli.config import make_settings  # Hydra is slow to load

    return make_settings(keys).data


def show(result: QueryResult) -> None:
    say(f"{result.id}: {result.path}" if result.id else result.path)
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


def _write_csv(path: Path, entries: list[QueryResult | Failure]) -> None:
    """The columns `id` and `error` come last, and only where a row has them."""
    rows = [
        row | ({"id": each.id} if each.id else {})
        for each in entries
        for row in (
            _rows(each)
            if isinstance(each, QueryResult)
            else [{"path": each.path, "error": each.error}]
        )
    ]
    header = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    write_csv(path, header, ([row.get(key) for key in header] for row in rows))


def _rows(result: QueryResult) -> list[dict[str, object]]:
    return [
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
        for rank, neighbour in enumerate(result.neighbours, 1)
    ]
