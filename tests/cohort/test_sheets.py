import datetime
import zipfile

import pytest

from pcle_torch.cohort import sheets
from tests.cohort.cohort_files import read, refusal, workbook

HEADER = ["path", "patient"]


def rewrite(path, old, new):
    """Change the sheet's XML, to store what Excel does and openpyxl cannot."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    assert old in parts[sheet]
    parts[sheet] = parts[sheet].replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("value", "style", "patient"),
    [(7.0, "General", "7"), (7, "000", "007"), (7, '"P"00', "P07"), ("007", "@", "007")],
)
def test_numeric_patients(tmp_path, value, style, patient):
    book = workbook(s=[HEADER, ["a", value]])
    book["s"]["B2"].number_format = style
    book.save(tmp_path / "cases.xlsx")
    assert read(tmp_path).cases[0].patient == patient


@pytest.mark.parametrize(
    ("value", "style", "seconds"),
    [
        (1.234, "0", 1.234),
        (datetime.time(1, 30), "h:mm", 90),
        (datetime.time(0, 1, 30), "h:mm:ss", 90),
        (datetime.time(0, 1, 30, 500_000), "mm:ss.0", 90.5),
        (datetime.timedelta(seconds=120), "[h]:mm:ss", 120),
    ],
)
def test_times(tmp_path, value, style, seconds):
    book = workbook(s=[[*HEADER, "end"], ["a", "p", value]])
    book["s"]["C2"].number_format = style
    book.save(tmp_path / "cases.xlsx")
    assert read(tmp_path).cases[0].recordings[0].end == seconds


def test_title_gaps_and_merged_cells(tmp_path):
    rows = [["Study"], [], [None, *HEADER, "concept:k"], [None, "a", "p", True], [None, "b"]]
    book = workbook(s=[*rows, [], [None, "c", "q", False]])
    for cells in ("A1:D1", "C4:C5"):
        book["s"].merge_cells(cells)
    book.save(tmp_path / "cases.xlsx")
    rewrite(tmp_path / "cases.xlsx", b'dimension ref="A1:D7"', b'dimension ref="A1"')
    found = [(case.patient, case.concepts, case.recordings[0].row) for case in read(tmp_path).cases]
    assert found == [("p", {"k": True}, 4), ("p", {}, 5), ("q", {"k": False}, 7)]


def test_formulas(tmp_path):
    path = tmp_path / "cases.xlsx"
    workbook(s=[[*HEADER, "label", "age"], ["a", "p", "=Z1", "=Z2"]]).save(path)
    message = refusal(tmp_path)
    assert "row 2: the formula under 'label' has no stored result" in message
    assert "'age'" not in message
    rewrite(path, b'<c r="C2">', b'<c r="C2" t="str">')
    assert read(tmp_path).cases[0].label is None
    rewrite(path, b"<f>Z1</f><v />", b"<f>Z1</f><v>ill</v>")
    assert read(tmp_path).cases[0].label == "ill"


def test_sheets(tmp_path):
    path = tmp_path / "cases.xlsx"
    first = [HEADER, [1, "p"], [2, "q"]]
    workbook(notes=[["hello"]], old=first, rated=[["a", "b", "score"], [2, 1, -1]]).save(path)
    cohort = read(tmp_path, ratings="cases.xlsx")
    assert (len(cohort), cohort.ratings.a.tolist(), cohort.ratings.score.tolist()) == (2, [1], [-1])
    workbook(old=first, new=[HEADER, ["c", "r"]]).save(path)
    assert "the sheets 'old', 'new' all have the columns" in refusal(tmp_path)
    assert read(tmp_path, sheet="NEW").cases[0].id == "c"
    assert "Set data.sheet to one of 'old', 'new'" in refusal(tmp_path, sheet="newer")


def test_unreadable_workbooks(tmp_path, monkeypatch):
    path = tmp_path / "cases.xlsx"
    workbook(s=[HEADER, ["a", "p"]]).save(path)
    monkeypatch.setattr(sheets, "MAX_UNPACKED_BYTES", 1000)
    assert "when unpacked" in refusal(tmp_path)
    path.write_bytes(path.read_bytes()[:500])
    assert "not a readable workbook" in refusal(tmp_path)
    assert "Save it as .xlsx" in refusal(path.rename(tmp_path / "cases.xls"))
