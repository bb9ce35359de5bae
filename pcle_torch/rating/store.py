"""Raters, the rounds drawn for them, and their ratings."""

import secrets
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pcle_torch.cohort.cells import folded, tidy
from pcle_torch.cohort.problems import quoted
from pcle_torch.errors import InputError
from pcle_torch.io.ratings_file import FILE_NAME, MAX_NAME_LENGTH, PAIRS, Database
from pcle_torch.rating import actions
from pcle_torch.rating.actions import Action, Step

MODES = ("density", "nearest")


class Rater(NamedTuple):
    id: int
    name: str
    mode: str
    secret: str | None
    """The last part of their link; None once it is revoked."""


class ShownCase(NamedTuple):
    """A case as it was shown."""

    id: str
    digest: str


class Round(NamedTuple):
    key: str
    cases: dict[int, ShownCase]
    """By slot: 0 is the reference."""
    scores: dict[int, int | None]
    """By the slots of the candidates."""
    skipped: frozenset[int] = frozenset()


class Progress(NamedTuple):
    done: int
    last: tuple[str, int] | None
    """The round and slot of the latest rating."""
    round: Round | None
    """The earliest one that is not finished."""


class Work(NamedTuple):
    """A rater's work at one moment."""

    done: int
    latest: str | None
    """The id of their latest action."""
    current: str | None
    """The key of the earliest round that is not finished."""
    history: list[Step]
    rounds: dict[str, Round]
    """The current one, and those of the history."""


class RatingStore(Database):
    def raters(self) -> list[Rater]:
        with self.transaction() as db:
            return [Rater(*row) for row in db.execute("SELECT id, name, mode, secret FROM raters")]

    def rater_of(self, secret: str) -> Rater | None:
        for rater in self.raters():
            if rater.secret and secrets.compare_digest(rater.secret.encode(), secret.encode()):
                return rater
        return None

    def named(self, name: str) -> Rater | None:
        """Whatever the case and spacing."""
        with self.transaction() as db:
            number = _named(db, name)
        return next((rater for rater in self.raters() if rater.id == number), None)

    def add_rater(self, name: str, mode: str | None = None) -> Rater:
        """Someone who is there already keeps their ratings, and their link unless it is revoked."""
        name = tidy(name)
        if not name or len(name) > MAX_NAME_LENGTH or not name.isprintable():
            raise InputError(
                f"{quoted(name)} cannot be a rater's name. Give a name or initials, of at most "
                f"{MAX_NAME_LENGTH} characters."
            )
        if mode is not None and mode not in MODES:
            raise InputError(f"There is no mode {quoted(mode)}. Choose {' or '.join(MODES)}.")
        with self.transaction(write=True) as db:
            insert = "INSERT INTO raters (name, mode) VALUES (?, ?)"
            number = _named(db, name) or db.execute(insert, (name, MODES[0])).lastrowid
            db.execute(
                "UPDATE raters SET mode = coalesce(?, mode), secret = coalesce(secret, ?) "
                "WHERE id = ?",
                (mode, secrets.token_hex(16), number),
            )
            found = db.execute("SELECT id, name, mode, secret FROM raters WHERE id = ?", (number,))
            return Rater(*found.fetchone())

    def revoke(self, name: str) -> None:
        """Close a rater's link. Their ratings stay."""
        if (rater := self.named(name)) is None:
            raise InputError(f"{self.path}: there is no rater {quoted(name)}. Check the spelling.")
        with self.transaction(write=True) as db:
            db.execute("UPDATE raters SET secret = NULL WHERE id = ?", (rater.id,))

    def progress(self, rater: Rater) -> Progress:
        with self.transaction() as db:
            return _progress(db, rater)

    def work(self, rater: Rater, depth: int) -> Work:
        """With up to `depth` steps to undo."""
        with self.transaction() as db:
            done, _, current = _progress(db, rater)
            history = actions.history(db, rater.id, depth)
            past = [_round(db, rater, key) for key in {step.round for step in history}]
            rounds = {each.key: each for each in (*past, current) if each}
            latest = actions.latest(db, rater.id)
        return Work(done, latest, current.key if current else None, history, rounds)

    def round(self, rater: Rater, key: str) -> Round | None:
        with self.transaction() as db:
            return _round(db, rater, key)

    def round_count(self, rater: Rater) -> int:
        with self.transaction() as db:
            query = "SELECT count(*) FROM rounds WHERE rater = ?"
            return int(db.execute(query, (rater.id,)).fetchone()[0])

    def rated_by(self, rater: Rater) -> list[tuple[ShownCase, ShownCase]]:
        query = f"""SELECT a.name, a.digest, b.name, b.digest FROM {PAIRS}
            WHERE rater = ? AND score IS NOT NULL"""
        with self.transaction() as db:
            return [(ShownCase(*r[:2]), ShownCase(*r[2:])) for r in db.execute(query, (rater.id,))]

    def rounds_of_others(self, rater: Rater) -> list[list[ShownCase]]:
        """What others have rated in this rater's mode: each a reference, then its candidates."""
        query = f"""SELECT round, a.name, a.digest, b.name, b.digest FROM {PAIRS}
            WHERE rater != ? AND mode = ? AND score IS NOT NULL ORDER BY round, slot"""
        rounds: dict[int, list[ShownCase]] = {}
        with self.transaction() as db:
            for number, *row in db.execute(query, (rater.id, rater.mode)):
                rounds.setdefault(number, [ShownCase(*row[:2])]).append(ShownCase(*row[2:]))
        return list(rounds.values())

    def begin_round(self, rater: Rater, cases: Sequence[ShownCase]) -> Round:
        """A reference and its candidates, unless the rater has a round to finish."""
        with self.transaction(write=True) as db:
            if unfinished := _unfinished(db, rater):
                return unfinished
            db.executemany("INSERT OR IGNORE INTO cases (name, digest) VALUES (?, ?)", cases)
            find = "SELECT id FROM cases WHERE name = ? AND digest = ?"
            reference, *candidates = (db.execute(find, case).fetchone()[0] for case in cases)
            key = secrets.token_hex(12)
            number = db.execute(
                "INSERT INTO rounds (key, mode, rater, reference) VALUES (?, ?, ?, ?)",
                (key, rater.mode, rater.id, reference),
            ).lastrowid
            db.executemany(
                "INSERT INTO pairs (round, slot, candidate) VALUES (?, ?, ?)",
                [(number, slot, case) for slot, case in enumerate(candidates, 1)],
            )
        return Round(key, dict(enumerate(cases)), dict.fromkeys(range(1, len(cases))))

    def take(self, rater: Rater, sent: Sequence[Action]) -> int:
        """Take actions in their order, each at most once. Returns how many were refused."""
        with self.transaction(write=True) as db:
            return sum(not actions.take(db, rater.id, action) for action in sent)

    def rate(self, rater: Rater, key: str, slot: int, score: int | None) -> bool:
        """Set a pair's one score, or take it back with None. False if there is no such pair."""
        return self._take_next(rater, Action(actions.new_id(), None, "rate", key, slot, score))

    def skip(self, rater: Rater, key: str) -> None:
        """Put aside the pairs of a round that have no score."""
        self._take_next(rater, Action(actions.new_id(), None, "skip", key))

    def drop(self, key: str) -> None:
        """Delete the pairs of a round that have no score. This is not the rater's to undo."""
        query = """DELETE FROM pairs
            WHERE round = (SELECT id FROM rounds WHERE key = ?) AND score IS NULL"""
        with self.transaction(write=True) as db:
            db.execute(query, (key,))

    def _take_next(self, rater: Rater, action: Action) -> bool:
        with self.transaction(write=True) as db:
            return actions.take(db, rater.id, action._replace(after=actions.latest(db, rater.id)))


def store_beside(atlas: Path) -> RatingStore:
    """An atlas's store, unless another is named."""
    return RatingStore(atlas.resolve().parent / FILE_NAME)


def store_at(file: Path) -> RatingStore:
    """Refuses a place inside an atlas, which may be replaced, or given to others."""
    store = RatingStore(file)
    if any(
        (folder / "atlas.json").is_file() and (folder / "tensors").is_dir()
        for folder in store.path.parents
    ):
        raise InputError(
            f"{file} lies inside an atlas, where ratings could be lost with it. "
            "Choose a place outside."
        )
    if store.path.exists() and not store.path.is_file():
        raise InputError(f"{file} is not a file. Name one, such as {file / FILE_NAME}.")
    return store


def _named(db: sqlite3.Connection, name: str) -> int | None:
    rows = db.execute("SELECT id, name FROM raters").fetchall()
    return next((number for number, known in rows if folded(known) == folded(name)), None)


def _progress(db: sqlite3.Connection, rater: Rater) -> Progress:
    query = """SELECT count(*), key, slot, max(turn) FROM pairs JOIN rounds ON id = round
        WHERE rater = ? AND score IS NOT NULL"""
    done, key, slot, _ = db.execute(query, (rater.id,)).fetchone()
    return Progress(done, (key, slot) if done else None, _unfinished(db, rater))


def _unfinished(db: sqlite3.Connection, rater: Rater) -> Round | None:
    query = """SELECT key FROM rounds JOIN pairs ON id = round
        WHERE rater = ? AND score IS NULL AND NOT skipped ORDER BY id LIMIT 1"""
    found = db.execute(query, (rater.id,)).fetchone()
    return _round(db, rater, found[0]) if found else None


def _round(db: sqlite3.Connection, rater: Rater, key: str) -> Round | None:
    query = f"""SELECT slot, score, a.name, a.digest, b.name, b.digest, skipped FROM {PAIRS}
        WHERE key = ? AND rater = ? ORDER BY slot"""
    if not (rows := db.execute(query, (key, rater.id)).fetchall()):
        return None
    cases = {0: ShownCase(*rows[0][2:4])} | {row[0]: ShownCase(*row[4:6]) for row in rows}
    skipped = frozenset(row[0] for row in rows if row[6])
    return Round(key, cases, {row[0]: row[1] for row in rows}, skipped)
