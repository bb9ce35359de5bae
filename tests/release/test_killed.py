"""After `kill -9` an atlas is the old or the new one, and a second run ends as if undisturbed."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from pcle_torch import Atlas, Cohort
from pcle_torch.atlas import store
from pcle_torch.io.files import write_text
from pcle_torch.rating.store import RatingStore, ShownCase
from tests.cohorts import QUICK, quick_settings, texture_cohort
from tests.release.killing import run


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    """Two cohorts, and an atlas of the first."""
    folder = tmp_path_factory.mktemp("killed")
    texture_cohort(folder / "old", patients=2)
    texture_cohort(folder / "new", patients=2, seed=1, prefix="q")
    Atlas.fit(Cohort.read(folder / "old"), quick_settings()).save(folder / "atlas")
    return folder


def contents(atlas):
    """The manifest of an atlas that is whole, or None where there is no atlas."""
    if not atlas.exists():
        return None
    index = Atlas.load(atlas, "cpu").index  # verifies the tensors' checksums
    assert all(load().mask.any() for load in index.loaders.values())
    return (atlas / store.MANIFEST).read_text()


def files(folder):
    """All but locks, and the cache's scratch files, which may be another run's while young.

    A run's lease on the cache has a name of its own, so leases are only counted.
    """
    paths = [path for path in folder.rglob("*") if not path.match("*.lock")]
    paths = [path for path in paths if not path.match("entries/*.part")]
    return sorted(path.with_stem("lease") if path.match("*.keys") else path for path in paths)


@pytest.mark.parametrize("kills", [2, pytest.param(12, marks=pytest.mark.acceptance)])
@pytest.mark.parametrize("task", ["train", "overwrite", "add"])
def test_a_killed_command_breaks_nothing(cohorts, tmp_path, task, kills):
    place = tmp_path / "place"
    atlas, cache = place / "out" / "atlas", f"cache={place / 'cache'}"
    words = ["train", f"data.cohort={cohorts / 'new'}", f"output={atlas.parent}", cache, *QUICK]
    if task == "add":
        words = ["add", atlas, cohorts / "new", cache, "--device=cpu"]

    def start():
        shutil.rmtree(place, ignore_errors=True)
        if task != "train":
            shutil.copytree(cohorts / "atlas", atlas)
        return contents(atlas)

    old = start()
    changes = run(words, place)
    new, wanted = contents(atlas), files(place)
    assert new != old
    swap = changes.index(("os.rename", str(atlas if old is None else atlas / store.MANIFEST)))
    moments = [swap, swap + 1, *random.Random(task).sample(range(len(changes)), kills)]
    for moment in moments:
        start()
        run(words, place, kill_at=min(moment, len(changes) - 1))
        found = contents(atlas)
        assert found == (old if moment <= swap else new), changes[moment]
        if task == "add" and found == new:
            continue  # a second `add` of the same cases is refused
        for scratch in atlas.parent.glob(".*.part"):
            os.utime(scratch, (0, 0))  # as if the second run came much later
        run(words, place)
        assert contents(atlas) == new, changes[moment]
        assert files(place) == wanted, changes[moment]


@pytest.mark.parametrize("task", ["remove", "relabel"])
def test_a_killed_edit_is_whole_or_none_and_a_second_one_ends_it(cohorts, tmp_path, task):
    place, table = tmp_path / "place", tmp_path / "fix.csv"
    atlas, store_file = place / "atlas", place / "ratings.sqlite"
    table.write_text("id,label\np0-0,coarse\n")
    given = ["--case", "p0-0", f"cache={tmp_path / 'cache'}"] if task == "remove" else [table]
    words = [task, atlas, *given, "--device=cpu"]

    def start():
        shutil.rmtree(place, ignore_errors=True)
        shutil.copytree(cohorts / "atlas", atlas)
        ratings = RatingStore(store_file)
        ratings.begin_round(ratings.add_rater("A"), [ShownCase(x, x) for x in ("p0-0", "p1-0")])
        return contents(atlas)

    old = start()
    changes = run(words, place)
    new, wanted = contents(atlas), files(place)
    swap = changes.index(("os.rename", str(atlas / store.MANIFEST)))
    for moment in (swap, swap + 1):
        start()
        run(words, place, kill_at=moment)
        assert contents(atlas) == (old if moment <= swap else new), changes[moment]
        assert b"p0-0" in store_file.read_bytes() or moment > swap
        run(words, place)
        assert (contents(atlas), files(place)) == (new, wanted), changes[moment]
        assert (b"p0-0" in store_file.read_bytes()) == (task == "relabel")


def test_writing_removes_only_abandoned_scratch_files(tmp_path):
    old, young, other = (tmp_path / f".{x}.part" for x in ("a" * 32, "b" * 32, "download"))
    for path in (old, young, other):
        path.touch()
    for path in (old, other):
        os.utime(path, (0, 0))
    write_text(tmp_path / "new.txt", "")
    assert set(tmp_path.iterdir()) == {young, other, tmp_path / "new.txt"}


def test_two_writers_may_found_one_atlas(cohorts, tmp_path):
    atlas, barrier = Atlas.load(cohorts / "atlas", "cpu"), Barrier(2)

    def save(_):
        barrier.wait()
        atlas.save(tmp_path / "atlas")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(save, range(2)))
    assert contents(tmp_path / "atlas") == contents(cohorts / "atlas")
    assert [path.name for path in tmp_path.iterdir()] == ["atlas"]
