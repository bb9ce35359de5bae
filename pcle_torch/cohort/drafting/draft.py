"""A first cases table for a folder, with an account of what was inferred."""

import csv
import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pcle_torch.cohort.cases import MAX_ROWS
from pcle_torch.cohort.cells import spellings, tidy
from pcle_torch.cohort.drafting.finding import Found, find_recordings
from pcle_torch.cohort.drafting.names import code_of, labels_in, patients_in
from pcle_torch.cohort.paths import table_in
from pcle_torch.errors import InputError, listing
from pcle_torch.io.files import as_cell, naming

NO_PATIENT = (
    "An evaluation and the SVM need every patient: if one person's recordings stand on both sides "
    "of a split, the results look better than they are. An atlas that only searches needs none. "
    "Fill in the patient column, or draft again and say where it stands, as in "
    "--pattern '{example}'."
)


class Row(NamedTuple):
    """One recording. What is not known is empty."""

    path: str
    patient: str
    label: str


@dataclass(frozen=True)
class Draft:
    """A cases table that is not yet written."""

    table: Path
    rows: list[Row]
    notes: list[str]
    """What was inferred, what was not, and what was left out. Show them to the user."""

    def save(self) -> Path:
        """Write `table`, unless its folder has a cases table already."""
        if held := table_in(self.table.parent, "cases"):
            raise InputError(f"{held} exists, and was left as it is. Move it away to draft anew.")
        text = io.StringIO()
        csv.writer(text).writerows([Row._fields, *(map(as_cell, row) for row in self.rows)])
        self.table.touch(exist_ok=False)
        try:
            with naming(self.table):
                self.table.write_bytes(text.getvalue().encode())
        except BaseException:
            self.table.unlink()
            raise
        return self.table


def draft_cohort(
    folder: str | os.PathLike[str], pattern: str | None = None, frames: bool | None = None
) -> Draft:
    """Draft `folder`/cases.csv from the names of its folders and files. Nothing is written.

    `pattern` says what the names mean, as in `<label>/<patient>/` or `im_<frame>_<patient>.png`.
    `frames` says whether each subfolder of images is one video.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Name the folder that holds the recordings.")
    found = find_recordings(root, frames)
    files = found.recordings
    if not files:
        raise InputError(" ".join([f"{root} holds no videos or images.", *_left_out(found)]))
    if len(files) > MAX_ROWS:
        raise InputError(f"{root} holds over {MAX_ROWS:,} recordings. Are they frames (--frames)?")
    names = [(*x.parts, "") if (root / x).is_dir() else (*x.parent.parts, x.stem) for x in files]
    if pattern:  # what it covers is not guessed at
        names = [("",) if "/" in pattern else (*own[:-1], "") for own in names]
    (patients, torn), (labels, level) = patients_in(names), labels_in(names)
    source = "names that call themselves a patient's"
    given = _matched(pattern, files) if pattern else {}
    if "patient" in given:
        patients, torn, source = given["patient"], [], "the pattern"
    if "label" in given:
        labels, level = given["label"], "the pattern"
    # ./ keeps a spreadsheet from taking a path for a formula.
    paths = [re.sub(r"^(?=[\s=+@~\"'-]|\w:)", "./", file.as_posix()) for file in files]
    rows = list(map(Row, paths, _spelled(patients), _spelled(labels)))

    notes = [*_patient_notes(rows, source), _label_note(rows, level)]
    if torn:
        notes.append(
            f"These name two patients, so they got none: {_some([files[i] for i in torn])}."
        )
    notes += [*_frame_notes(root, found), *_left_out(found)]
    return Draft(root / "cases.csv", rows, notes)


def _matched(pattern: str, files: list[Path]) -> dict[str, list[str]]:
    """The cells of each column that a pattern marks. With a slash, it starts at the top folder."""
    parts = re.split(r"<(\w+)>", pattern.removeprefix("./").rstrip("/"))
    columns = [name for name in parts[1::2] if name in Row._fields[1:]]
    if not parts[1:] or len(set(columns)) < len(columns):
        raise InputError(
            f"--pattern {pattern}: mark <patient> and <label> once at most, and other parts by "
            "any other word, as in '<label>/<patient>/' or 'im_<frame>_<patient>.png'."
        )
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = [f"(?P<{x}>[^/]+?)" if x in columns else "[^/]+?" for x in parts[1::2]]
    end = "/.*" if pattern.endswith("/") else r"(\.\w+|/.*)?"
    compiled = re.compile("".join(parts) + end, re.IGNORECASE)
    texts = [file.as_posix() if "/" in pattern else file.name for file in files]
    # A folder of frames has no suffix, and may itself be the folder that the pattern ends with.
    closed = [x if Path(x).suffix or "/" not in pattern else f"{x}/" for x in texts]
    matches = list(map(compiled.fullmatch, closed))
    if not any(matches):
        raise InputError(f"--pattern {pattern} fits no recording, such as {texts[0]}.")
    return {name: [tidy(match[name]) if match else "" for match in matches] for name in columns}


def _spelled(names: list[str]) -> list[str]:
    spelling = spellings(filter(None, names))
    return [spelling.get(name, "") for name in names]


def _patient_notes(rows: list[Row], source: str) -> list[str]:
    named, notes = list(dict.fromkeys(row.patient for row in rows if row.patient)), []
    if named:
        notes.append(f"Patients, from {source}: {len(named):,} ({listing(named, ', ', 5)}).")
    if len(set(map(code_of, named))) < len(named) and source != "the pattern":
        notes.append("Some patients share a number. If they are one person, spell them alike.")
    if lacking := [row for row in rows if not row.patient]:
        notes.append(
            f"The patient of {len(lacking):,} of {len(rows):,} recordings cannot be told, and is "
            f"left empty: {listing([row.path for row in lacking], ', ', 3)}. "
            + NO_PATIENT.format(example=_example(lacking[0]))
        )
    return notes


def _example(row: Row) -> str:
    """A pattern that takes the first folder that is no class for the patient."""
    parts = ["<label>" if x == row.label else "<x>" for x in Path(row.path).parts[:-1]]
    if "<x>" not in parts:
        return "<patient>_<x>"
    return "/".join([*parts, ""]).replace("<x>", "<patient>", 1)


def _label_note(rows: list[Row], level: str | None) -> str:
    labels = [row.label for row in rows]
    if not any(labels):
        return "No labels were inferred. Fill them in, or mark them, as in --pattern '<label>/'."
    counts = [f"{x or 'none'} ({labels.count(x):,})" for x in list(dict.fromkeys(labels))[:11]]
    return (
        f"Labels, from {level}: {', '.join(counts[:10])}{', …' * len(counts[10:])}. "
        "If these are no classes, say what they are with --pattern."
    )


def _frame_notes(root: Path, found: Found) -> list[str]:
    videos = [path for path in found.recordings if (root / path).is_dir()]
    stills = sorted(set(found.sequences) - set(videos))
    notes = (
        (videos, "Each of these folders is taken as the frames of one video (else --no-frames)"),
        (stills, "The numbered images in these folders are taken as stills (else --frames)"),
    )
    return [f"{text}: {_some(paths)}." for paths, text in notes if paths]


def _left_out(found: Found) -> list[str]:
    return [f"Left out ({cause}): {_some(paths)}." for cause, paths in found.left_out.items()]


def _some(paths: list[Path]) -> str:
    return listing([path.as_posix() for path in paths], ", ", 3)
