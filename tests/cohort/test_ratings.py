import numpy as np
import pytest

from pcle_torch.cohort.cohort import Cohort
from tests.cohort.cohort_files import THREE, inspect, read, refusal


def test_values(tmp_path):
    table = "Ratings\nA;B;Score;Rater\nc1; C3 ;−2;Ann\nc2;c1;+2;ANN\nc2;c1;1,0;NA\nc1;c2;;Ann\n"
    cohort = read(tmp_path, THREE, table)
    ratings = cohort.ratings
    assert ratings.a.dtype == ratings.b.dtype == ratings.score.dtype == np.int64
    assert (ratings.a.tolist(), ratings.b.tolist()) == ([0, 1, 1], [2, 0, 0])
    assert ratings.score.tolist() == [-2, 2, 1]
    assert (ratings.rater.tolist(), ratings.mode.tolist()) == (["Ann", "Ann", ""], [""] * 3)
    (warning,) = cohort.warnings
    assert "ratings.csv, row 6: it has no score" in warning


def test_cases_without_ids_are_named_by_path(tmp_path):
    cohort = read(tmp_path, "path,patient\nx\\a,p\nx\\b,q\n", "a,b,score\nx/b,.\\x\\a,1\n")
    assert (cohort.ratings.a.tolist(), cohort.ratings.b.tolist()) == ([1], [0])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c1,c2,0,", "score '0' is not on the scale"),
        ("c1,c2,1.5,", "score '1.5' is not on the scale"),
        ("c1,c2,similar,", "score 'similar' is not on the scale"),
        ("c1,c9,1,", "b 'c9' is not a known case"),
        (",c2,1,", "a is empty"),
        ("c1,C1,1,", "case 'c1' is rated against itself"),
    ],
)
def test_bad_row_is_reported_and_left_out(tmp_path, row, cause):
    cohort, (problem,) = inspect(tmp_path, THREE, f"a,b,score,rater\nc2,c3,-1,\n{row}\n")
    assert (problem.file.name, problem.row, problem.cause) == ("ratings.csv", 3, cause)
    assert cohort.ratings.score.tolist() == [-1]


def test_ratings_elsewhere(tmp_path):
    (tmp_path / "mine.tsv").write_text("a\tb\tscore\nc3\tc2\t2\n")
    cohort = read(tmp_path, THREE, "a,b,score\nc1,c2,1\n", ratings="mine.tsv")
    assert cohort.ratings.score.tolist() == [2]
    assert "data.ratings=lost.csv does not exist" in refusal(tmp_path, ratings="lost.csv")


def test_real_ratings(real_data):
    cohort = Cohort.read(real_data / "rocks")
    assert (len(cohort), len(cohort.ratings), cohort.warnings) == (359, 117_019, ())
    ids = np.array([case.id for case in cohort.cases])
    table = np.loadtxt(real_data / "rocks/ratings.csv", str, delimiter=",", skiprows=1)
    ratings = cohort.ratings
    found = np.stack([ids[ratings.a], ids[ratings.b], ratings.score.astype(str), ratings.rater], 1)
    assert np.array_equal(found, table)
