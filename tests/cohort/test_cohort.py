import pickle
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import torch

from pcle_torch.cohort import cases, sheets
from pcle_torch.cohort.cohort import Case, Cohort, Recording, match_label
from pcle_torch.errors import InputError
from tests.cohort.cohort_files import THREE, inspect, read, refusal, write

CLEAN = """\
id,path,patient,label,fine_labels,concept:round,pixel_size_um,start,end,fold
c1,vidéos/a.mpg,007,benign,normal|inflamed,1,0.39,1.5,90,1
c1,vidéos/b.mpg,007,benign,,,0.39,,,1
c2,c.png,P12,neoplastic,adenoma,0,,,,2
c3,d.png,P13,benign,,,,,,2
"""


def without_rows(cohort):
    return [
        replace(case, recordings=tuple(replace(each, row=0) for each in case.recordings))
        for case in cohort.cases
    ]


def test_clean_table(tmp_path):
    cohort = read(tmp_path, CLEAN)
    assert cohort.cases[0] == Case(
        "c1",
        "007",
        (
            Recording(tmp_path / "vidéos/a.mpg", None, 0.39, 1.5, 90.0, row=2),
            Recording(tmp_path / "vidéos/b.mpg", None, 0.39, row=3),
        ),
        "benign",
        ("normal", "inflamed"),
        {"round": True},
        fold="1",
    )
    assert [case.concepts for case in cohort.cases[1:]] == [{"round": False}, {}]
    assert (len(cohort), cohort.classes) == (3, ("benign", "neoplastic"))
    assert (cohort.concepts, cohort.warnings, len(cohort.ratings)) == (("round",), (), 0)
    assert cohort == Cohort.read(tmp_path / "cases.csv") == pickle.loads(pickle.dumps(cohort))


HEADER, BODY = CLEAN.split("\n", 1)
SAVED_AS = {
    "semicolons": CLEAN.replace(",", ";").replace("0.39", "0,39").replace("1.5", "1,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "quoted decimal comma": CLEAN.replace("0.39", '"0,39"'),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "upper header": HEADER.upper() + "\n" + BODY,
    "worded header": CLEAN.replace("pixel_size_um", "Pixel size (µm)").replace("fine_", "Fine "),
    "spaces": CLEAN.replace(",", "\u00a0, "),
    "label case": CLEAN.replace("benign", "BENIGN\u200b", 1),
    "title": "Colon study, by patient; 2024\n\n" + CLEAN,
    "empty rows and columns": "".join(f",{line},\n,,,\n" for line in CLEAN.splitlines()),
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("c2,", HEADER + "\nc2,"),
    "yes and no": CLEAN.replace("inflamed,1", "inflamed,Yes").replace("adenoma,0", "adenoma,FALSE"),
    "plus and minus": CLEAN.replace("inflamed,1", "inflamed,+").replace("adenoma,0", "adenoma,-"),
    "not available": CLEAN.replace(",,,,,,2", ",NA,n/a,NaN,#N/A,-,2"),
    "clock": CLEAN.replace("1.5,90", "0:00:01.5,1:30"),
    "units": CLEAN.replace("0.39", "0.39 µm").replace(",90,", ",90 s,"),
    "float folds": CLEAN.replace(",2\n", ",2.0\n"),
    "full width": CLEAN.replace("0.39", "０．３９").replace("benign", "ｂｅｎｉｇｎ", 1),
    "backslashes": CLEAN.replace("/", "\\"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_saved_another_way(tmp_path, name):
    expected, cohort = read(tmp_path, CLEAN), read(tmp_path, SAVED_AS[name])
    assert without_rows(cohort) == without_rows(expected)
    assert (cohort.concepts, cohort.warnings) == (("round",), ())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "it is empty"),
        ("path,patient\n", "no rows below the header"),
        ("file,who\na,p\n", "+data.columns.path=HEADER"),
        ("file,patient\na,p\n", "row 1: there is no column 'path'. The headers are 'file', 'pat"),
        ("path,patient,Patient\na,p,q\n", "row 1: columns 2 and 3 are both"),
        ("title\n\npath,patient\na,p\n\nNA,q\n", "row 6: path is empty"),
        ("sep=;\npath;patient\n;p\n", "row 2: path is empty"),
        ('path,patient,note\na,p,"two\nlines"\n,q,\n', "row 3: path is empty"),
        ('path,patient,note\na,p,"open\nb,q,\n', "row 2: it cannot be split"),
        ("path,patient,end\na,p,1,5\n", "row 2: it has 4 cells where the header has 3"),
        (
            "id,path,patient\nc,a,p\nc,b,q\n",
            "row 3: case 'c' has patient 'q' here and 'p' in row 2",
        ),
        ("id,path,patient,label\nc,a,p,u\nc,b,p,v\n", "row 3: case 'c' has label 'v'"),
        ("id,path,patient,fold\nc,a,p,1\nc,b,p,2\n", "row 3: case 'c' has fold '2'"),
        ("id,path,patient,concept:k\nc,a,p,1\nc,b,p,0\n", "row 3: case 'c' has concept:k 'absent'"),
        ("id,path,patient\n1,a,p\n2,x/../a,q\n", "row 3: the file 'a' is under patient 'q'"),
        ("id,features:f,patient\n1,a,p\n2,a,q\n", "row 3: the file 'a' is under patient 'q'"),
        ("path,patient,fold\na,p,1\nb,p,2\n", "row 3: patient 'p' is in fold '2'"),
        ("path,patient\na,p01\nb,P01\n", "row 3: patient 'P01' is much like 'p01' in row 2"),
        ('path,patient,end\na,p,"1,234"\n', "row 2: end '1,234' could be 1.234 or 1234"),
        ("path;patient;start;end\na;p;0,5;1.234\n", "row 2: end '1.234' could be 1.234 or 1234"),
        ("path,patient,end\na,p,1:75\n", "row 2: end '1:75' is not a time"),
        ("path,patient,start\na,p,−1\n", "row 2: start '−1' is not a time"),
        ("path,patient,start,end\na,p,1:30,90\n", "row 2: start (90 s) is not before end (90 s)"),
        ("path,patient,pixel_size_um\na,p,0\n", "row 2: pixel_size_um '0' is not above zero"),
        ("path,patient,pixel_size_um\na,p,1e999\n", "row 2: pixel_size_um '1e999' is not a number"),
        ("path,patient,concept:k\na,p,2\n", "row 2: concept:k '2' is neither yes nor no"),
        ("path,patient,concept:k\na,p,✓\nb,q,x\n", "row 3: x beside other marks"),
        ("path,patient\na,#REF!\n", "row 2: the formula under 'patient' gives #REF!"),
        ("path,patient\n./,p\n", "row 2: path './' names no file"),
        ("path,patient\nD:\\study\\a.png,p\n", "set data.images"),
    ],
)
def test_refused(tmp_path, table, message):
    assert message in refusal(tmp_path, table)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("path,patient,lable\na,p,u\n", "row 1: column 'lable' is ignored, but may be label"),
        ("path,patient,Labels\na,p,u\n", "row 1: column 'Labels' is ignored, but may be label"),
        ("path,patient,concept_k\na,p,1\n", "may be concept:k"),
        ("path,patient,label\na,p,u\nb,q\n", "row 3: it does not have the header's 3 cells"),
        ("path,patient,note\na,p,\n,,the end\n", "row 3: it is skipped"),
        ("path,patient\na,007\nb,7\n", "row 3: patients '7' and '007' (row 2) are taken as"),
        ("path,patient\na,1.23E+11\n", "row 2: patient is a long number"),
        ("path,patient\na,p\na,p\n", "row 3: it repeats a recording"),
        ("id,path,patient\n1,a,p\n2,a,p\n", "row 3: its recording is also that of an earlier"),
        ("id,path,patient\nc,a,p\nC,b,p\n", "row 3: id 'C' is taken as another case than 'c'"),
        ("path,patient,histology\na,p,h\nb,q,h\n", "row 3: its histology image is also"),
        ("path,who\na,p\n", "+data.columns.patient=HEADER"),
        ("path,patient\na,p\nb,NA\n", "row 3: patient is empty"),
        ("path,patient,label\na,p,NA\n", "row 2: label 'NA' is read as empty"),
        ("path,patient,label\na,p,ill\nb,q,ill.\n", "row 3: label 'ill.' is taken as another"),
        ("path,patient,fine_labels\na,p,u;v\n", "row 2: fine_labels with a comma, semicolon"),
        ("path,patient,end\na,p,25:30:00\n", "row 2: end is read as hours:minutes:seconds"),
    ],
)
def test_warned(tmp_path, table, message):
    (warning,) = read(tmp_path, table).warnings
    assert message in warning


@pytest.mark.parametrize(
    ("cells", "values", "warned"),
    [
        (["x", "", "NA"], [True, False, None], True),
        (["x", "", "0"], [True, None, False], False),
        (["1", "", "1"], [True, None, True], True),
        (["1", "-", "0"], [True, None, False], True),
    ],
)
def test_blank_concepts(tmp_path, cells, values, warned):
    rows = "".join(f"{i},p,{cell}\n" for i, cell in enumerate(cells))
    cohort = read(tmp_path, "path,patient,concept:K\n" + rows)
    assert [case.concepts.get("K") for case in cohort.cases] == values
    assert ["row 3" in warning for warning in cohort.warnings] == [True] * warned


def test_other_cells_settle_a_decimal_comma(tmp_path):
    cohort = read(tmp_path, "path;patient;start;end\na;p;0,5;1,234\n")
    assert cohort.cases[0].recordings[0].end == 1.234


def test_label_spelling_ignores_row_order(tmp_path):
    rows = ["a,p,Benign", "b,p,benign", "c,p,HGD", "d,p,hgd", "e,p,HGD"]
    for order in (rows, rows[::-1]):
        cohort = read(tmp_path, "\n".join(["path,patient,label", *order]))
        assert cohort.classes == ("HGD", "benign")


def test_all_problems_at_once(tmp_path):
    table = "path,patient,id\nok,p,\n" + "".join(f",q,{i}\n" for i in range(13))
    ratings = "a,b,score\nok,0,1\nok,nobody,1\n"
    cohort, problems = inspect(tmp_path, table, ratings)
    assert [case.id for case in cohort.cases] == ["ok"]
    places = [(problem.file.name, problem.row) for problem in problems]
    assert places == [*(("cases.csv", row) for row in range(3, 16)), ("ratings.csv", 3)]
    lines = refusal(tmp_path).splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("The cohort has 14 problems:", 12, "… and 4 more.")


@pytest.mark.parametrize(
    "table",
    [
        "path,patient,name\n,p,Smith\n",
        "path,patient,label,name\na,p,u,John, Smith\n",
        "path,patient,end,name,start\na,p,Smith,1\n",
        "file,who,confirmed by\na,Smith,histology\n",
        "a,Smith\n",
    ],
)
def test_messages_hold_no_dropped_values(tmp_path, table):
    assert "Smith" not in refusal(tmp_path, table)


def test_keep(tmp_path):
    table = "id,path,patient,Site,name\nc,a,p,left,Smith\nc,b,p,right,Smith\n"
    cohort = read(tmp_path, table, keep=["site"])
    assert cohort.cases[0].extra == {"site": "left | right"}
    assert "Smith" not in repr(cohort)
    assert "no column 'age' for data.keep" in refusal(tmp_path, keep=["age"])


def test_own_column_names(tmp_path):
    table = "Datei;ID;Runde Krypten;label;Befund\na;p;ja;old;new\nb;q;nein;old;new\n"
    columns = {"path": "datei", "patient": "ID", "concept_round": "Runde Krypten"}
    columns |= {"label": "Befund", "a": "left", "b": "right"}
    cohort = read(tmp_path, table, "left,right,score\nb,a,2\n", columns=columns)
    assert cohort.cases[0] == Case(
        "a", "p", (Recording(tmp_path / "a", row=2),), "new", concepts={"round": True}
    )
    assert (cohort.ratings.a.tolist(), cohort.ratings.b.tolist()) == ([1], [0])
    assert "unknown key 'lable'" in refusal(tmp_path, columns={"lable": "Befund"})
    assert "no column 'Teil'" in refusal(tmp_path, columns=columns | {"fold": "Teil"})


@pytest.mark.parametrize(
    "pattern",
    ["im_<frame>_<patient>.png", "im_<n>_<patient>", r"_(\d+)\.", r"(im).*_(?P<patient>\d+)"],
)
def test_patient_pattern(tmp_path, pattern):
    cohort = read(tmp_path, "path\nx_1.y/im_3_007.png\nim_4_12.png\n", patient_pattern=pattern)
    assert [case.patient for case in cohort.cases] == ["007", "12"]
    message = refusal(tmp_path, "path,patient\nother.png,\nim_1_2.png,3\n", patient_pattern=pattern)
    assert "row 2: data.patient_pattern finds no patient in 'other.png'" in message
    assert "row 3: patient is '3', but data.patient_pattern finds '2'" in message


@pytest.mark.parametrize("pattern", ["(", r"\d+", "(a)(b)"])
def test_bad_pattern(tmp_path, pattern):
    assert "data.patient_pattern" in refusal(tmp_path, THREE, patient_pattern=pattern)


def test_features_stand_in_for_the_path(tmp_path):
    (case,) = read(tmp_path, "patient,features:dino,histology\np,f\\a.npy,h1 | h2\n").cases
    assert case.recordings == (Recording(None, features={"dino": tmp_path / "f/a.npy"}, row=2),)
    assert (case.id, case.histology) == ("f/a.npy", (tmp_path / "h1", tmp_path / "h2"))


def test_paths_follow_the_file_system(tmp_path):
    folder = tmp_path / unicodedata.normalize("NFD", "Vidéos")
    folder.mkdir()
    (folder / "A.MPG").touch()
    for cell, images in [("vidéos\\a.mpg", None), ("a.mpg", folder.name), ("D:\\x\\a.mpg", folder)]:
        cohort = read(tmp_path, f"path,patient\n{cell},p\n", images=images and str(images))
        assert cohort.cases[0].recordings[0].path.samefile(folder / "A.MPG")
    assert "data.images=nowhere does not exist" in refusal(tmp_path, images="nowhere")
    (folder / "a.MPG").touch()
    if len(list(folder.iterdir())) == 2:  # the file system tells cases apart
        message = refusal(tmp_path, "path,patient\nvidéos/a.mpg,p\n")
        assert "could be any of 'A.MPG', 'a.MPG'" in message


def test_finding_the_table(tmp_path):
    assert "does not exist" in refusal(tmp_path / "nowhere")
    assert "holds no cases.csv" in refusal(tmp_path)
    assert not read(tmp_path, THREE).simulated
    (tmp_path / "SIMULATED.txt").touch()
    (tmp_path / "cases.xlsx").touch()
    assert "more than one table: 'cases.csv', 'cases.xlsx'" in refusal(tmp_path)
    assert Cohort.read(tmp_path / "cases.csv").simulated


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_named_not_guessed(tmp_path, encoding):
    message = refusal(tmp_path, "path,patient\na,Zoë\n".encode(encoding))
    assert "data.encoding" in message
    assert "CSV UTF-8" in message
    assert read(tmp_path, encoding=encoding).cases[0].patient == "Zoë"
    assert "data.encoding=klingon is not known" in refusal(tmp_path, encoding="klingon")


def test_limits(tmp_path):
    table = "path,patient\n" + "a,p\n" * cases.MAX_ROWS
    assert "limit of 100,000 rows" in refusal(tmp_path, table)
    with (tmp_path / "cases.csv").open("wb") as file:
        file.truncate(sheets.MAX_BYTES + 1)
    assert "limit of 64 MB" in refusal(tmp_path)


def test_subset(tmp_path):
    cohort = Cohort.read(write(tmp_path, THREE, "a,b,score,rater\nc1,c2,1,u\nc1,c3,-2,v\n"))
    part = cohort.subset(np.array([2, 0]))
    assert [case.id for case in part.cases] == ["c3", "c1"]
    assert [each.tolist() for each in vars(part.ratings).values()] == [[1], [0], [-2], ["v"], [""]]
    assert (len(cohort.subset([])), len(cohort.subset([]).ratings)) == (0, 0)
    for rows in ([0, 0], [True, False, True]):
        with pytest.raises(InputError, match="subset"):
            cohort.subset(rows)


def test_match_label():
    assert match_label(" high  GRADE\u00a0", ("benign", "High grade")) == "High grade"
    with pytest.raises(InputError, match=r"data\.positive='ill'.*'benign', 'High grade'"):
        match_label("ill", ("benign", "High grade"))


def test_a_cohort_can_be_indexed(textures):
    cohort = Cohort.read(textures)
    assert (cohort[0], cohort[np.int64(-1)]) == (cohort.cases[0], cohort.cases[-1])
    assert list(cohort) == list(cohort.cases)
    for rows in (slice(1, 4, 2), [1, 3], (1, 3), torch.tensor([1, 3]), np.isin(range(16), (1, 3))):
        assert cohort[rows] == cohort.subset([1, 3])
    assert len(cohort[torch.tensor([2])]) == 1
    assert len(cohort[[]]) == 0
    with pytest.raises(IndexError):
        cohort[16]
