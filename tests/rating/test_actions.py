import shutil
from pathlib import Path

import pytest

from pcle_torch.rating.actions import Action, Step
from pcle_torch.rating.store import RatingStore, ShownCase

RELEASED = Path(__file__).parents[1] / "fixtures/format-1/ratings.sqlite"
CASES = [ShownCase(name, name) for name in "wxyz"]


@pytest.fixture
def begun(tmp_path):
    store = RatingStore(tmp_path / "ratings.sqlite")
    rater = store.add_rater("Ann")
    return store, rater, store.begin_round(rater, CASES).key


def rows(store, table):
    with store.transaction() as db:
        return db.execute(f"SELECT * FROM {table}").fetchall()


def undo(store, rater):
    work = store.work(rater, 1)
    action = Action(f"undo after {work.latest}", work.latest, "undo", undoes=work.history[0].id)
    assert store.take(rater, [action]) == 0


def test_an_action_is_taken_once_however_it_is_sent(begun):
    store, rater, key = begun
    sent = [
        Action("a", None, "rate", key, 1, 2),
        Action("b", "a", "rate", key, 2, 1),
        Action("c", "b", "undo", undoes="b"),
    ]
    for part in (sent[:1], sent, sent[1:2], sent[2:], sent):
        assert store.take(rater, part) == 0
    assert store.work(rater, 9)[:4] == (1, "c", key, [Step("a", key, [(1, None)])])


def test_an_action_that_missed_another_is_refused_with_its_followers(begun):
    store, rater, key = begun
    store.rate(rater, key, 1, 2)
    before, latest = rows(store, "pairs"), store.work(rater, 1).latest
    stale = [Action("a", None, "rate", key, 1, -2), Action("b", "a", "skip", key)]
    assert store.take(rater, [*stale, Action("c", latest, "undo", undoes="a")]) == 3
    assert store.take(store.add_rater("Ben"), stale) == 2
    assert rows(store, "pairs") == before


def test_undo_restores_each_earlier_state(begun):
    store, rater, key = begun
    states = []
    for slot, score in ((3, 1), (1, -1), (3, 2), (1, None), (None, None)):
        states.append(rows(store, "pairs"))
        store.rate(rater, key, slot, score) if slot else store.skip(rater, key)
    assert not store.rate(rater, key, 2, 1)
    store.begin_round(rater, CASES[:2])  # draws a skipped pair again
    while states:
        undo(store, rater)
        assert rows(store, "pairs") == states.pop()
    assert store.work(rater, 9).history == []


def test_erasing_a_case_erases_its_former_scores_and_skips(begun):
    store, rater, key = begun
    for slot, score in ((1, 1), (2, 1), (2, -2)):
        store.rate(rater, key, slot, score)
    store.skip(rater, key)
    assert store.forget({"y", "z"}, ())
    assert [row[1:] for row in rows(store, "changes")] == [(1, 1, None, None, None)]
    assert store.forget({"w"}, ())
    assert rows(store, "changes") == rows(store, "pairs") == rows(store, "rounds") == []


def test_a_released_store_opens_whole_and_its_ratings_can_be_undone(tmp_path):
    store = RatingStore(Path(shutil.copy(RELEASED, tmp_path)))
    ratings, (rater,) = store.ratings(), store.raters()
    assert [(x.b, x.score) for x in ratings] == [
        ("sim-p007-b", 2),
        ("sim-p002-c", -1),
        ("sim-p006-a", -2),
    ]
    steps = store.work(rater, 9).history
    assert [step.before for step in steps] == [[(slot, None)] for slot in (1, 2, 3)]
    assert store.path.read_bytes() == RELEASED.read_bytes()
    store.rate(rater, steps[0].round, 1, 1)
    assert store.progress(rater).last == (steps[0].round, 1)
    for kept in (3, 2, 1, 0):
        undo(store, rater)
        assert store.ratings() == ratings[:kept]
