"""Joins the rows of a case, and finds where rows contradict each other."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.problems import Findings, quoted
from pcle_torch.cohort.records import Case, Recording
from pcle_torch.cohort.slips import check_placeholders


def join_rows(rows: Sequence[Case], findings: Findings) -> list[Case]:
    """One case an id, in order of first appearance. A blank cell contradicts nothing."""
    groups: dict[str, list[Case]] = {}
    for row in rows:
        groups.setdefault(row.id, []).append(row)
    repeats: list[int] = []
    cases = [
        _joined(group, repeats, findings) if len(group) > 1 else group[0]
        for group in groups.values()
    ]
    cause = "it repeats a recording of its case, which is used once"
    findings.warn(sorted(repeats), cause, "Delete the row")
    return cases


def _joined(rows: list[Case], repeats: list[int], findings: Findings) -> Case:
    settled: dict[str, tuple[str, int]] = {}
    for row in rows:
        for column, value in _claims(row):
            first, place = settled.setdefault(column, (value, _row(row)))
            if value != first:
                cause = (
                    f"case {quoted(row.id)} has {column} {quoted(value)} here "
                    f"and {quoted(first)} in row {place}"
                )
                findings.refuse(_row(row), cause, "Make them agree, or give each case its own id")

    recordings: dict[tuple[object, ...], Recording] = {}
    for recording in (row.recordings[0] for row in rows):
        key = (replace(recording, row=0), *recording.features.items())
        if recordings.setdefault(key, recording) is not recording:
            repeats.append(recording.row)
    return replace(
        rows[0],
        recordings=tuple(recordings.values()),
        patient=next((row.patient for row in rows if row.patient), ""),
        label=next((row.label for row in rows if row.label), None),
        fine_labels=tuple(dict.fromkeys(name for row in rows for name in row.fine_labels)),
        concepts={name: value for row in rows[::-1] for name, value in row.concepts.items()},
        histology=tuple(dict.fromkeys(path for row in rows for path in row.histology)),
        fold=next((row.fold for row in rows if row.fold), None),
        extra={
            name: " | ".join(dict.fromkeys(row.extra[name] for row in rows if name in row.extra))
            for name in dict.fromkeys(name for row in rows for name in row.extra)
        },
    )


def _claims(row: Case) -> Iterator[tuple[str, str]]:
    """What a row says about its whole case."""
    for column, value in (("patient", row.patient), ("label", row.label), ("fold", row.fold)):
        if value:
            yield column, value
    for name, present in row.concepts.items():
        yield f"concept:{name}", "present" if present else "absent"


def _row(case: Case) -> int:
    return case.recordings[0].row


def check_cases(cases: Sequence[Case], findings: Findings) -> None:
    """Find whatever could put one patient on both sides of a split."""
    _check_files(cases, findings)
    _check_folds(cases, findings)
    check_names(cases, (), findings)
    check_placeholders("patient", ((case.patient, _row(case)) for case in cases), findings)
    check_placeholders("id", ((case.id, _row(case)) for case in cases), findings)
    ids = {case.id for case in cases}
    for case in (case for case in cases if case.recordings[1:]):
        found = re.fullmatch(r"(\d+[.,])1", case.id)
        if found and f"{found[1]}9" in ids and f"{found[1]}10" not in ids:
            cause = f"id {case.id} is on several rows, and a spreadsheet makes it of {case.id}0 too"
            remedy = "If they are two cases, format the column as text and enter the ids again"
            findings.warn(case.recordings[1].row, cause, remedy)


def check_names(cases: Sequence[Case], held: Sequence[Case], findings: Findings) -> None:
    """Find patients and ids that are much like others, in the table or among an atlas's cases."""

    def alike(column: str, form: Callable[[str], str]) -> Iterator[tuple[str, int, str, str]]:
        """Each new spelling of an earlier name: it, its row, the other, and where that stands."""
        seen = {getattr(case, column) for case in held}
        first = {form(name): (name, "the atlas") for name in sorted(seen)}
        for case in cases:
            if (name := getattr(case, column)) not in seen:
                seen.add(name)
                other, place = first.setdefault(form(name), (name, f"row {_row(case)}"))
                if other != name and (place == "the atlas" or not held):
                    yield name, _row(case), other, place

    for name, row, other, place in alike("patient", folded):
        cause = f"patient {quoted(name)} is much like {quoted(other)} in {place}"
        remedy = "Spell one patient one way, and give different patients clearly different names"
        findings.refuse(row, cause, remedy)
    for name, row, other, place in alike("patient", _bare):
        if folded(name) != folded(other):
            cause = (
                f"patients {quoted(name)} and {quoted(other)} ({place}) "
                "are taken as different people"
            )
            findings.warn(row, cause, "If they are one person, spell them alike")
    for name, row, other, place in alike("id", folded):
        cause = f"id {quoted(name)} is taken as another case than {quoted(other)} in {place}"
        findings.warn(row, cause, "If they are one case, spell them alike")


def _bare(name: str) -> str:
    """Without the zeros and marks that people and spreadsheets add or drop, as in P-007 and 7.0."""
    short = re.sub(r"^(\d+\.\d+?)0+$", r"\1", folded(name)).strip("'\"#.,;")
    return re.sub(r"(?<![\d.])0+(?=\d)|\.0$|[ _\-‐‑–](?=\d)(?<!\d.)", "", short)


def _check_files(cases: Sequence[Case], findings: Findings) -> None:
    owners: dict[str, tuple[Case, int]] = {}
    clips: dict[tuple[object, ...], Case] = {}
    slides: dict[object, str] = {}
    copies, shared_slides = [], []
    for case in cases:
        for recording in case.recordings:
            for file in filter(None, (recording.path, *recording.features.values())):
                owner, row = owners.setdefault(os.path.realpath(file), (case, recording.row))
                if folded(owner.patient) != folded(case.patient):
                    cause = (
                        f"the file {quoted(file.name)} is under patient {quoted(case.patient)} "
                        f"here and {quoted(owner.patient)} in row {row}"
                    )
                    findings.refuse(recording.row, cause, "Correct the path or the patient")
            clip = (case.patient, recording.path, recording.mask, recording.start, recording.end)
            if recording.path and clips.setdefault(clip, case) is not case:
                copies.append(recording.row)
        if any(slides.setdefault(file, case.patient) != case.patient for file in case.histology):
            shared_slides.append(_row(case))
    cause = "its recording is also that of an earlier case, so it counts twice"
    findings.warn(copies, cause, "Delete the row, or give each case its start and end")
    cause = "its histology image is also under another patient"
    findings.warn(shared_slides, cause, "Check the path")


def _check_folds(cases: Sequence[Case], findings: Findings) -> None:
    first: dict[str, tuple[str, int]] = {}
    for case in cases:
        if case.fold is not None and case.patient:
            fold, row = first.setdefault(case.patient, (case.fold, _row(case)))
            if fold != case.fold:
                cause = (
                    f"patient {quoted(case.patient)} is in fold {quoted(case.fold)} here "
                    f"and {quoted(fold)} in row {row}"
                )
                findings.refuse(_row(case), cause, "Put all of a patient's cases in one fold")
