"""What the product's runs keep of a case outside the atlas: tables, pages and logs.

Only files that are plainly the product's own are changed. Any other is searched, and named.
"""

import csv
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from pcle_torch.atlas.edits.outcome import Edit
from pcle_torch.atlas.edits.traces import NOTES, Traces, held_in, places
from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.rated_tissue import unmarked
from pcle_torch.io.files import replacing, write_json, write_text

REMOVED = "[removed]"
MOST_SEARCHED = 1 << 28  # bytes of one file
_TABLES = {"recordings": "distinct_frames", "folds": "repeat", "predictions": "method"}
_TABLES |= {"auc_predictions": "method", "levels": "level"}
"""By the start of a table's name, a column that tells the product's from a user's."""
_NAMING = ("warnings", "skipped")
_TEXT = (".csv", ".tsv", ".txt", ".json", ".html", ".log", ".yaml", ".svg", ".out", ".err")


def recording_paths(atlas: Path, traces: Traces) -> list[str]:
    """The cases' own source files, as far as the runs have listed them."""
    own, others = set[str](), set[str]()
    for place in (place for place in places(atlas) if any(_roles(atlas, place, traces))):
        for _, header, rows in _tables(place):
            for row in (dict(zip(header, cells, strict=False)) for cells in rows):
                if row.get("path"):
                    (own if _is_theirs(row, traces) else others).add(row["path"])
    return sorted(own - others)


def erase_results(atlas: Path, traces: Traces, edit: Edit) -> None:
    """A folder's tables go last, since they tell a second attempt what it has to erase."""
    for place in places(atlas):
        _remove_drafts(place)
        held, evaluated = _roles(atlas, place, traces)
        if not (held or evaluated):
            continue
        words, pictured = _pattern(traces.words), [place / "words.html"] if held else []
        if evaluated:
            pictured += [place / "report.html", *place.glob("finished_folds/*.npz")]
            pictured += _exhibits(place, traces)
            _redact_metrics(place / "metrics.json", traces, edit)
            edit.left.append(f"the measures in {place}, which count them among the others")
        for file in filter(Path.is_file, pictured):
            file.unlink()
            edit.erased.append(file)
        for folder in (place, *place.glob(f"{NOTES}/*")):
            for file in filter(Path.is_file, (folder / "train.log", folder / "evaluate.log")):
                if words.search(text := file.read_text("utf-8", "replace")):
                    write_text(file, words.sub(REMOVED, text))
                    edit.erased.append(file)
        for patient in traces.patients:  # any earlier evaluation there may have held them out alone
            for folder in place.glob(f"metric/*/fold_{quote(patient, safe='')}"):
                shutil.rmtree(folder)
                edit.erased.append(folder)
        if any(place.glob("metric/**/*.ckpt")):
            edit.left.append(f"the checkpoints in {place / 'metric'}, which learned from them")
        for file, header, rows in list(_changes(place, traces)):
            with replacing(file) as scratch, scratch.open("w", newline="", encoding="utf-8") as out:
                csv.writer(out).writerows([header, *rows])
            edit.erased.append(file)


def mentions(atlas: Path, removals: Sequence[Traces]) -> list[str]:
    """The cases' source files, and the other files in those places that still name them."""
    sources = [path for traces in removals for path in traces.paths if Path(path).exists()]
    found = [f"your own file {path}" for path in sources]
    words = {x for traces in removals for x in traces.distinct_words}
    pattern, inner = _pattern(words), ("*", ".hydra/*", f"{NOTES}/*/.hydra/*", "*/*")
    files = {file for place in places(atlas) for glob in inner for file in place.glob(glob)}
    for file in sorted(file for file in files if file.suffix in _TEXT):
        with suppress(OSError):
            small = file.is_file() and file.stat().st_size < MOST_SEARCHED
            if small and pattern.search(file.read_text("utf-8", "replace")):
                found.append(f"{file}, which names them")
    return found


def _pattern(words: set[str]) -> re.Pattern[str]:
    """Finds any of the words, but not within a longer name or number."""
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<!\w)(?<!\w[.:-])(?:{choices})(?![.:-]?\w)")


def _tables(place: Path) -> Iterator[tuple[Path, list[str], list[list[str]]]]:
    for start, column in _TABLES.items():
        for file in [*place.glob(f"{start}*.csv"), *place.glob(f"{NOTES}/*/{start}.csv")]:
            try:
                with file.open(newline="", encoding="utf-8") as lines:
                    header, *rows = csv.reader(lines)
            except (OSError, ValueError, csv.Error):
                continue
            scored = start == "recordings" or (place / "metrics.json").is_file()
            if header[:1] == ["id"] and column in header and scored:
                yield file, header, rows


def _roles(atlas: Path, place: Path, traces: Traces) -> tuple[bool, bool]:
    """Whether a folder's atlas held the cases, and whether its evaluation used them."""
    held = (
        atlas.name == "atlas" if place == atlas.parent else bool(held_in(place / "atlas", traces))
    )
    return held, any(file.name.startswith("predictions") for file, *_ in _changes(place, traces))


def _changes(place: Path, traces: Traces) -> Iterator[tuple[Path, list[str], list[list[str]]]]:
    for file, header, rows in _tables(place):
        if (kept := _kept(header, rows, traces)) != rows:
            yield file, header, kept


def _is_theirs(row: dict[str, str], traces: Traces) -> bool:
    case = unmarked(row.get("id", ""))
    if not case and row.get("level") == "patient":
        return unmarked(row.get("patient", "")) in traces.patients
    if "patient" not in row:
        return case in traces.all_ids
    return [case, unmarked(row["patient"])] in traces.cases


def _kept(header: list[str], rows: list[list[str]], traces: Traces) -> list[list[str]]:
    """The other cases' rows, with the removed ones struck from their neighbours."""
    kept = [list(x) for x in rows if not _is_theirs(dict(zip(header, x, strict=False)), traces)]
    ids = traces.all_ids - {unmarked(row[0]) for row in kept if row}  # those name other people
    for row in (row for row in kept if "neighbours" in header[: len(row)]):
        names = row[column := header.index("neighbours")].split("|")
        row[column] = "|".join(REMOVED if unmarked(x) in ids else x for x in names)
    return kept


def _exhibits(place: Path, traces: Traces) -> Iterator[Path]:
    """The report's own figures that show cases, and any of its files that names one of these."""
    words, distinct = _pattern(traces.words), _pattern(traces.distinct_words)
    listing = place / ".exhibits"
    own = listing.read_text("utf-8").split() if listing.is_file() else []
    for file in [*place.glob("figures/*.svg"), *place.glob("tables/*.csv")]:
        if file.relative_to(place).as_posix() in own:
            text = file.read_text("utf-8", "replace")
            named = (words if text.startswith(("case,", "id,")) else distinct).search(text)
            if named or file.name in ("queries.svg", "star-plots.svg"):
                yield file


def _redact_metrics(file: Path, traces: Traces, edit: Edit) -> None:
    words, ids = _pattern(traces.words), traces.all_ids

    def redacted(value: Any, named: bool = False) -> Any:
        """Only where names stand: a class or a setting may be spelled like an id."""
        if isinstance(value, dict):
            return {key: redacted(own, named or key in _NAMING) for key, own in value.items()}
        if isinstance(value, list):
            return [redacted(own, named) for own in value if not is_theirs(own)]
        return words.sub(REMOVED, value) if named and isinstance(value, str) else value

    def is_theirs(entry: Any) -> bool:
        return isinstance(entry, dict) and str(entry.get("id")) in ids

    with suppress(ValueError, FileNotFoundError):
        new = redacted(old := json.loads(file.read_bytes()))
        for column, groups in new.get("subgroups", {}).items() if isinstance(new, dict) else ():
            for name in {"patient": traces.patients, "id": ids}.get(folded(column), ()):
                groups.pop(name, None)
        if new != old:
            write_json(file, new)
            edit.erased.append(file)


def _remove_drafts(place: Path) -> None:
    """The copies that a killed run was making of earlier results."""
    if drafts := list(place.glob(f"{NOTES}/*.part")):
        with FileLock(place / NOTES / ".lock"):
            for draft in drafts:
                shutil.rmtree(draft, ignore_errors=True)
