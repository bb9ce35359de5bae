import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from pcle_torch import Cohort
from pcle_torch.cli.main import main
from pcle_torch.cohort.rated_tissue import tissue_digest
from pcle_torch.errors import InputError
from pcle_torch.io import ratings_file as rating_schema
from pcle_torch.io.files import content_digest
from pcle_torch.io.ratings_file import Rating
from pcle_torch.rating.between_raters import agreements
from pcle_torch.rating.store import RatingStore, ShownCase
from pcle_torch.settings.groups import DataSettings
from tests.cohorts import write_rows

IDS = ["=a", "'=a", "-b", "007"]


def write_cases(folder, ids):
    rows = [{"id": name, "path": f"{IDS.index(name)}.png", "patient": f"p{name}"} for name in ids]
    write_rows(folder / "cases.csv", rows)


@pytest.fixture
def store(tmp_path):
    """Beside a cohort, with the first case rated -2, -1 and 2 against the others."""
    write_cases(tmp_path, IDS)
    cases = []
    for number, name in enumerate(IDS):
        (file := tmp_path / f"{number}.png").write_text(name)
        cases.append(ShownCase(name, tissue_digest([content_digest(file)], [(None, None)])))
    store = RatingStore(tmp_path / "ratings.sqlite")
    rater = store.add_rater("=Ann", "nearest")
    key = store.begin_round(rater, cases).key
    for slot, score in enumerate((-2, -1, 2), 1):
        store.rate(rater, key, slot, score)
    return store


def read_both(store):
    """The cohort with the store's ratings, which must be those of its export."""
    table = store.path.with_name("out.csv")
    assert main(["ratings", str(store.path), "--csv", str(table)]) == 0
    direct, by_table = (
        Cohort.read(table.parent, DataSettings(ratings=str(file))) for file in (store.path, table)
    )
    assert direct.ratings == by_table.ratings
    return direct


def test_the_store_and_its_export_read_alike(store):
    ratings = read_both(store).ratings
    assert (ratings.a.tolist(), ratings.b.tolist()) == ([0, 0, 0], [1, 2, 3])
    assert ratings.score.tolist() == [-2, -1, 2]
    assert (set(ratings.rater), set(ratings.mode)) == ({"=Ann"}, {"nearest"})
    assert "'=a,'-b,-1,'=Ann,nearest," in store.path.with_name("out.csv").read_text()


@pytest.mark.parametrize("name", ["Nan", "NA", "Null"])
def test_a_rater_s_name_is_never_a_missing_value(store, name):
    rater, first = store.add_rater(name), store.raters()[0]
    store.rate(rater, store.begin_round(rater, store.rated_by(first)[0]).key, 1, 1)
    assert read_both(store).ratings.rater[-1] == name


def test_cases_that_left_or_changed_are_skipped_with_a_warning(store, tmp_path):
    write_cases(tmp_path, IDS[:3])
    (tmp_path / "2.png").write_text("other tissue")
    cohort = read_both(store)
    assert cohort.ratings.b.tolist() == [1]
    assert "'007', which are not in the cohort" in "".join(cohort.warnings)
    assert "'-b', which had other recordings" in "".join(cohort.warnings)
    (tmp_path / "0.png").write_text("other tissue too")
    with pytest.raises(InputError, match="no rating can be used"):
        read_both(store)


def test_other_files_are_refused_and_left_alone(store, tmp_path):
    (tmp_path / "text.sqlite").write_text("a,b,score\n" * 50)
    shutil.copy(store.path, tmp_path / "later.sqlite")
    for name, statement in (("later", "PRAGMA user_version = 99"), ("other", "CREATE TABLE t (x)")):
        with closing(sqlite3.connect(tmp_path / f"{name}.sqlite")) as db:
            db.execute(statement)
    for name, cause in (("text", "not a database"), ("later", "Upgrade"), ("other", "not a store")):
        before = (file := tmp_path / f"{name}.sqlite").read_bytes()
        with pytest.raises(InputError, match=cause):
            RatingStore(file).add_rater("Ann")
        with pytest.raises(InputError, match=cause):
            Cohort.read(tmp_path, DataSettings(ratings=str(file)))
        assert file.read_bytes() == before


def test_a_later_release_reads_the_store_and_upgrades_it_only_to_write(store, monkeypatch):
    ratings, before = store.ratings(), store.path.read_bytes()
    later = (*rating_schema.VERSIONS, ("ALTER TABLE raters ADD COLUMN site TEXT",))
    monkeypatch.setattr(rating_schema, "VERSIONS", later)
    assert (store.ratings(), store.path.read_bytes()) == (ratings, before)
    store.add_rater("Ben")
    with store.transaction() as db:
        assert db.execute("SELECT count(*), max(site) FROM raters").fetchone() == (2, None)
    assert store.ratings() == ratings


def test_a_writer_killed_midway_changes_nothing(store):
    ratings = store.ratings()
    script = """if True:
        import os, sqlite3, sys
        db = sqlite3.connect(sys.argv[1])
        db.execute("PRAGMA cache_size = 1")
        db.execute("UPDATE pairs SET score = 1")
        db.execute("UPDATE raters SET name = zeroblob(1000000)")
        os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script, store.path], check=False).returncode == -9
    assert store.path.with_name("ratings.sqlite-journal").exists()
    assert store.ratings() == ratings


def test_the_command_adds_lists_and_revokes(store, capsys):
    file = str(store.path)
    assert main(["ratings", file, "--add", "Ben", "--mode", "nearest"]) == 0
    secret = capsys.readouterr().out.split("/rate/")[1].strip()
    assert store.rater_of(secret)[1:3] == ("Ben", "nearest")
    assert main(["ratings", file, "--revoke", "ben"]) == 0
    assert store.rater_of(secret) is None
    assert main(["ratings", str(store.path.parent)]) == 0
    assert "3 ratings" in capsys.readouterr().out
    for mistake in (["--csv", file], ["--revoke", "Cy"], ["--add", " "], ["--mode", "density"]):
        assert main(["ratings", file, *mistake]) == 2
    assert len(store.ratings()) == 3


def test_agreement_is_over_unordered_pairs():
    ann = [Rating("x", str(i), s, "Ann", "", "", "") for i, s in enumerate((-2, -1, 1, 2, 2))]
    ben = [Rating(str(i), "x", s, "Ben", "", "", "") for i, s in enumerate((-2, 1, -1, 2))]
    (found,) = agreements([*ann, *ben, Rating("y", "z", 1, "Cy", "", "", "")])
    # They are 0.5 levels apart on average, where chance gives 1.25.
    assert found == ("Ann", "Ben", 4, 0.5, 0.5, pytest.approx(1 - 0.5 / 1.25))
