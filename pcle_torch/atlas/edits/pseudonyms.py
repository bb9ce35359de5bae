"""The key: a table that gives cases and patients random names, which stay once they are given."""

import csv
import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pcle_torch.cohort.rated_tissue import exported, unmarked
from pcle_torch.cohort.records import Case
from pcle_torch.errors import InputError
from pcle_torch.io.files import as_cell, replacing

FILE_NAME = "pseudonyms.csv"
HEADER = ["id", "patient", "id_pseudonym", "patient_pseudonym"]


@dataclass(frozen=True)
class Key:
    path: Path

    def rows(self) -> list[list[str]]:
        if not self.path.exists():
            return []
        try:
            with self.path.open(newline="", encoding="utf-8-sig") as file:
                header, *rows = filter(None, csv.reader(file))
            if header == HEADER and all(len(row) == len(HEADER) and row[2] for row in rows):
                return [[unmarked(cell) for cell in row] for row in rows]
        except (ValueError, csv.Error):
            pass
        raise InputError(
            f"{self.path} is not a key of pseudonyms, with the columns {', '.join(HEADER)}. "
            "Restore it, or name another file."
        )

    def renamed(self, cases: Sequence[Case]) -> list[Case]:
        """The cases with their pseudonyms, labels and concepts alone. New names join the key."""
        with self._lock():
            rows = self.rows()
            known = {(row[0], row[1]): row for row in rows}
            patients = {row[1]: row[3] for row in rows} | {"": ""}
            for case in cases:
                patient = patients.setdefault(case.patient, _drawn("patient"))
                row = [case.id, case.patient, _drawn("case"), patient]
                known.setdefault((case.id, case.patient), row)
            if len(known) > len(rows):
                self._write(known.values())
        names = (known[case.id, case.patient] for case in cases)
        return [
            Case(row[2], row[3], (), case.label, case.fine_labels, case.concepts)
            for case, row in zip(cases, names, strict=True)
        ]

    def forget(self, pseudonyms: Collection[str]) -> bool:
        """Delete the rows of these cases' pseudonyms. False if there were none."""
        if not any(row[2] in pseudonyms for row in self.rows()):
            return False
        with self._lock():
            self._write([row for row in self.rows() if row[2] not in pseudonyms])
        return True

    def _lock(self) -> FileLock:
        return FileLock(self.path.with_name(f".{self.path.name}.lock"))

    def _write(self, rows: Iterable[Sequence[str]]) -> None:
        with replacing(self.path, durable=True) as scratch:
            scratch.touch(0o600)
            with scratch.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(map(as_cell, row) for row in exported([HEADER, *rows]))


def _drawn(kind: str) -> str:
    """Letters alone, so that it looks like no record number."""
    return f"{kind}-{''.join(secrets.choice('bcdfghjkmnpqrstvwxz') for _ in range(10))}"
