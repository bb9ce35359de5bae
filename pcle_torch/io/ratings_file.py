"""The SQLite file that ratings are kept in: where it lies, its tables, and reading it."""

import os
import sqlite3
import threading
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from pcle_torch.errors import InputError

FILE_NAME = "ratings.sqlite"
APPLICATION_ID = int.from_bytes(b"pCLE")
PATIENCE = 30  # seconds to wait for another process's write

VERSIONS = (
    (
        """CREATE TABLE raters (
            id INTEGER PRIMARY KEY, name TEXT NOT NULL, mode TEXT NOT NULL, secret TEXT UNIQUE)""",
        """CREATE TABLE cases (
            id INTEGER PRIMARY KEY, name TEXT NOT NULL, digest TEXT NOT NULL,
            UNIQUE (name, digest))""",
        """CREATE TABLE rounds (
            id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, mode TEXT NOT NULL,
            rater INTEGER NOT NULL REFERENCES raters,
            reference INTEGER NOT NULL REFERENCES cases)""",
        """CREATE TABLE pairs (
            round INTEGER NOT NULL REFERENCES rounds, slot INTEGER NOT NULL,
            candidate INTEGER NOT NULL REFERENCES cases,
            score INTEGER CHECK (score IN (-2, -1, 1, 2)), turn INTEGER UNIQUE, rated_at TEXT,
            PRIMARY KEY (round, slot))""",
        "CREATE INDEX rounds_by_rater ON rounds (rater)",
    ),
    (
        "ALTER TABLE pairs ADD COLUMN skipped INTEGER NOT NULL DEFAULT 0",
        # An action says nothing of any pair, and is never deleted. A pair's turn is an action's id.
        """CREATE TABLE actions (
            id INTEGER PRIMARY KEY, rater INTEGER NOT NULL REFERENCES raters, key TEXT NOT NULL,
            UNIQUE (rater, key))""",
        # A pair as it was before an action that is not undone. It is erased with the pair.
        """CREATE TABLE changes (
            action INTEGER NOT NULL REFERENCES actions, round INTEGER NOT NULL,
            slot INTEGER NOT NULL, score INTEGER, turn INTEGER, rated_at TEXT,
            PRIMARY KEY (action, slot),
            FOREIGN KEY (round, slot) REFERENCES pairs ON DELETE CASCADE)""",
        "CREATE INDEX actions_by_rater ON actions (rater)",
        "CREATE INDEX changes_by_pair ON changes (round, slot)",
        """INSERT INTO actions SELECT turn, rater, 'turn' || turn
            FROM pairs JOIN rounds ON id = round WHERE turn IS NOT NULL""",
        """INSERT INTO changes (action, round, slot)
            SELECT turn, round, slot FROM pairs WHERE turn IS NOT NULL""",
    ),
)
"""The statements that lead to each version. Stored ratings rely on them: only ever append."""

MAX_NAME_LENGTH = 100
"""Of a rater or a mode: an array of text gives every row the room of the longest."""
PAIRS = """pairs JOIN rounds ON rounds.id = round
    JOIN cases a ON a.id = reference JOIN cases b ON b.id = candidate"""


class Rating(NamedTuple):
    a: str
    b: str
    score: int
    rater: str
    mode: str
    a_digest: str
    b_digest: str


def is_store(path: Path) -> bool:
    """Whether a file is meant as a store, and not as a table."""
    if path.suffix.lower() == ".sqlite":
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(16) == b"SQLite format 3\0"
    except OSError:
        return False


class Database:
    """Until the first write there is no file, and reading finds empty tables."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        # SQLite waits for a lock by sleeping, which is slow and unfair among many threads.
        self._lock = threading.Lock()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on the disk when the block ends."""
        try:
            with self._lock, closing(self._connect(write)) as db:
                # EXTRA is FULL, and also syncs the folder once the journal is gone.
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                version = self._version(db)
                if write or version == len(VERSIONS):
                    yield _upgraded(db, version)
                    db.execute("COMMIT")
                else:  # an older file may be read-only
                    with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
                        if version:
                            db.backup(copy)
                        yield _upgraded(copy, version)
        except (sqlite3.Error, OSError) as error:
            remedy = "Check that it is a store of ratings, or restore it from a copy"
            if write:
                remedy = "Check the disk and permissions, or choose another place with --ratings"
            raise InputError(
                f"{self.path}: ratings cannot be {'written' if write else 'read'} ({error}). "
                f"{remedy}."
            ) from error

    def ratings(self) -> list[Rating]:
        """All of them, in the order in which they were drawn."""
        query = f"""SELECT a.name, b.name, score, raters.name, rounds.mode, a.digest, b.digest
            FROM {PAIRS} JOIN raters ON raters.id = rater
            WHERE score IS NOT NULL ORDER BY round, slot"""
        with self.transaction() as db:
            return [Rating(*row) for row in db.execute(query)]

    def forget(self, names: Collection[str], recordings: Collection[str]) -> bool:
        """Erase the cases with these ids or words of a digest, and their ratings and rounds.

        The file is then rebuilt, since its free pages keep old rows. False if there were none.
        """
        with self.transaction(write=True) as db:
            db.execute("PRAGMA secure_delete = ON")
            gone = [
                (number,)
                for number, name, digest in db.execute("SELECT id, name, digest FROM cases")
                if name in names or any(word in recordings for word in digest.split())
            ]
            for rows in (
                "pairs WHERE candidate = ?",
                "pairs WHERE round IN (SELECT id FROM rounds WHERE reference = ?)",
                "rounds WHERE reference = ?",
                "cases WHERE id = ?",
            ):
                db.executemany(f"DELETE FROM {rows}", gone)
        try:
            with self._lock, closing(self._connect(True)) as db:
                db.execute("VACUUM")
        except sqlite3.Error as error:
            raise InputError(
                f"{self.path}: it cannot be rebuilt ({error}). Check the disk, and try again."
            ) from error
        return bool(gone)

    def _connect(self, write: bool) -> sqlite3.Connection:
        if not self.path.exists():
            if not write:
                return sqlite3.connect(":memory:", isolation_level=None)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))  # it holds the links
        # Even a reader opens it for writing if it may, to roll back what a killed writer left.
        address = f"{self.path.as_uri()}?mode=rw"
        return sqlite3.connect(address, PATIENCE, isolation_level=None, uri=True)

    def _version(self, db: sqlite3.Connection) -> int:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        ours = db.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
        if not ours and (version or db.execute("SELECT 1 FROM sqlite_master").fetchone()):
            raise InputError(f"{self.path}: this is not a store of ratings. Name another file.")
        if version > len(VERSIONS):
            raise InputError(
                f"{self.path}: the store has version {version}, and this pcle_torch reads up to "
                f"version {len(VERSIONS)}. Upgrade pcle_torch."
            )
        return version


def _upgraded(db: sqlite3.Connection, version: int) -> sqlite3.Connection:
    for number, statements in enumerate(VERSIONS[version:], version + 1):
        for statement in statements:
            db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {number}")
    return db
