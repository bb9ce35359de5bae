"""What a rater does, as a log: each action is taken once and in order, and can be undone."""

import secrets
import sqlite3
from itertools import groupby
from typing import Literal, NamedTuple


class Action(NamedTuple):
    id: str
    """Made up by the sender, so that the action is known when it is sent again."""
    after: str | None
    """The id of the rater's action before it, as far as the sender knows."""
    kind: Literal["rate", "skip", "undo"]
    round: str = ""
    slot: int = 0
    score: int | None = None
    undoes: str = ""


class Step(NamedTuple):
    """An action that can be undone."""

    id: str
    round: str
    before: list[tuple[int, int | None]]
    """The slots that it changed, each with its score until then."""


def new_id() -> str:
    return secrets.token_hex(16)


def latest(db: sqlite3.Connection, rater: int) -> str | None:
    query = "SELECT key FROM actions WHERE rater = ? ORDER BY id DESC LIMIT 1"
    found = db.execute(query, (rater,)).fetchone()
    return found[0] if found else None


def history(db: sqlite3.Connection, rater: int, depth: int) -> list[Step]:
    """The rater's last steps that are not undone, the latest last."""
    query = """SELECT actions.key, rounds.key, slot, score FROM changes
        JOIN actions ON actions.id = action JOIN rounds ON rounds.id = round
        WHERE action IN (
            SELECT id FROM actions WHERE rater = ? AND EXISTS (
                SELECT 1 FROM changes WHERE action = actions.id) ORDER BY id DESC LIMIT ?)
        ORDER BY action, slot"""
    steps = groupby(db.execute(query, (rater, depth)), lambda row: (row[0], row[1]))
    return [Step(*keys, [row[2:] for row in rows]) for keys, rows in steps]


def take(db: sqlite3.Connection, rater: int, action: Action) -> bool:
    """Whether the action has been taken, at this or an earlier sending.

    It is refused if its sender has missed another action, or if its pairs are not there.
    """
    known = "SELECT 1 FROM actions WHERE rater = ? AND key = ?"
    if db.execute(known, (rater, action.id)).fetchone():
        return True
    if action.after != latest(db, rater):
        return False
    if action.kind == "undo":
        return _undo(db, rater, action)
    query = """SELECT round, slot, score, turn, rated_at FROM pairs JOIN rounds ON id = round
        WHERE key = ? AND rater = ? AND NOT skipped"""
    rows = db.execute(query, (action.round, rater)).fetchall()
    skipping = action.kind == "skip"
    rows = [row for row in rows if (row[2] is None if skipping else row[1] == action.slot)]
    if not rows:
        return False
    number = _log(db, rater, action)
    db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?)", [(number, *x) for x in rows])
    change, values = "score = NULL, turn = NULL, rated_at = NULL", []
    if skipping:
        change = "skipped = 1"
    elif action.score is not None:
        change = "score = ?, turn = ?, rated_at = strftime('%Y-%m-%dT%H:%M:%SZ')"
        values = [action.score, number]
    update = f"UPDATE pairs SET {change} WHERE round = ? AND slot = ?"
    db.executemany(update, [(*values, *row[:2]) for row in rows])
    return True


def _undo(db: sqlite3.Connection, rater: int, action: Action) -> bool:
    if [step.id for step in history(db, rater, 1)] != [action.undoes]:
        return False
    query = """SELECT changes.score, changes.turn, changes.rated_at, round, slot, skipped, action
        FROM changes JOIN actions ON id = action JOIN pairs USING (round, slot)
        WHERE rater = ? AND key = ?"""
    rows = db.execute(query, (rater, action.undoes)).fetchall()
    db.executemany(
        """UPDATE pairs SET score = ?, turn = ?, rated_at = ?, skipped = 0
            WHERE round = ? AND slot = ?""",
        [row[:5] for row in rows],
    )
    *_, round_, _, skipped, number = rows[0]
    db.execute("DELETE FROM changes WHERE action = ?", (number,))
    if skipped:  # later rounds were free to draw the same pairs
        later = "round IN (SELECT id FROM rounds WHERE rater = ? AND id > ?)"
        db.execute(f"DELETE FROM pairs WHERE {later} AND score IS NULL", (rater, round_))
    _log(db, rater, action)
    return True


def _log(db: sqlite3.Connection, rater: int, action: Action) -> int | None:
    insert = "INSERT INTO actions (rater, key) VALUES (?, ?)"
    return db.execute(insert, (rater, action.id)).lastrowid
