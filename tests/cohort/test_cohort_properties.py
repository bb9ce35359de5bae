"""Any file gives a sound cohort or an InputError."""

import csv
import io
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.cohort.tables import CASE_COLUMNS
from pcle_torch.errors import InputError
from tests.cohort.cohort_files import THREE, inspect, read, workbook, write

WORDS = ["", "1", "0", "x", "p", "P", "c1", "c2", "-2", "1,234", "1:30", "NA", "nan", "inf", "|"]
WORDS += ["#REF!", "C:\\a", "//a/b", "~/a", "..", "/", '""', "./", "a" * 300, "\u200b", "¨", "²"]
CELLS = st.sampled_from(WORDS) | st.text(max_size=5)
OPTIONAL = st.sampled_from([*CASE_COLUMNS[2:], "concept:k", "features:f", "name"])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: tmp_path_factory.mktemp(kind) for kind in ("bytes", "cells", "names", "xlsx")}


def as_csv(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def check_sound(cohort):
    assert len({case.id for case in cohort.cases}) == len(cohort)
    for case in cohort.cases:
        assert (
            case.id
            and (case.patient or "patient is empty" in " ".join(cohort.warnings))
            and case.recordings
        )
        for each in case.recordings:
            assert each.path.is_absolute() if each.path else each.features
            assert each.pixel_size_um is None or 0 < each.pixel_size_um < math.inf
            assert 0 <= (each.start or 0) < (math.inf if each.end is None else each.end)
    for a, b, score in zip(cohort.ratings.a, cohort.ratings.b, cohort.ratings.score, strict=True):
        assert 0 <= min(a, b) < max(a, b) < len(cohort)
        assert score in (-2, -1, 1, 2)


def check_read(folder):
    try:
        cohort = Cohort.read(folder)
    except InputError as error:
        assert str(folder) in str(error)
    else:
        assert len(cohort)
        check_sound(cohort)


@given(st.sampled_from([b"", b"sep=", b"path,patient\n", THREE.encode()]), st.binary(), st.binary())
def test_any_bytes(folders, start, cases, ratings):
    check_read(write(folders["bytes"], start + cases, b"a,b,score\n" + ratings))


@settings(max_examples=200)
@given(st.lists(OPTIONAL, max_size=4, unique=True), st.sampled_from(",;\t"), st.data())
def test_any_cells(folders, optional, separator, data):
    def rows(header):
        row = st.lists(CELLS, min_size=len(header), max_size=len(header))
        return as_csv([header, *data.draw(st.lists(row, max_size=4))], separator)

    cases, ratings = rows(["path", "patient", *optional]), rows(["a", "b", "score"])
    check_sound(inspect(folders["cells"], cases, ratings)[0])


@given(st.lists(st.from_regex(r'\A[0-9é][0-9é,;"|.]{0,6}\Z'), min_size=1), st.sampled_from(",;\t"))
def test_patients_come_back_as_written(folders, patients, separator):
    table = as_csv([["path", "patient"], *enumerate(patients)], separator)
    assert [case.patient for case in read(folders["names"], table).cases] == patients


@pytest.fixture(scope="module")
def saved_workbook():
    content = io.BytesIO()
    workbook(s=[["path", "patient", "end"], ["a", 7, 1.5]]).save(content)
    return content.getvalue()


@settings(max_examples=50)
@given(st.floats(0, 1), st.binary(max_size=8))
def test_any_damaged_workbook(folders, saved_workbook, place, damage):
    at = int(place * len(saved_workbook))
    content = saved_workbook[:at] + damage + saved_workbook[at + len(damage) :]
    (folders["xlsx"] / "cases.xlsx").write_bytes(content)
    check_read(folders["xlsx"])
