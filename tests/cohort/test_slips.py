"""Cells that spreadsheets and people get slightly wrong."""

import pytest

from pcle_torch.errors import InputError
from tests.cohort.cohort_files import THREE, read, refusal, workbook


def column(name, cells):
    rows = (f"{n}.png,p{n},{cell}\n" for n, cell in enumerate(cells))
    return f"path,patient,{name}\n" + "".join(rows)


@pytest.mark.parametrize("stored", ["p1_x000D_\n", "p1_x000D_", "_x0009_p1", "p1_x000D__x000A_"])
def test_excels_escapes_are_white_space(tmp_path, stored):
    rows = [["path", "patient_x000D_\n"], ["tile_x0012_y0034.png", stored], ["b_x000D_", "p1"]]
    workbook(s=rows).save(tmp_path / "book.xlsx")
    from_pandas = "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)
    for cohort in (read(tmp_path / "book.xlsx"), read(tmp_path, from_pandas)):
        found = [(case.id, case.patient) for case in cohort]
        assert found == [("tile_x0012_y0034.png", "p1"), ("b", "p1")]


def test_ids_are_read_as_they_are_shown(tmp_path):
    shown = {"0.0": "1.1", "0.00": "1.10", '"C"00.00': "C01.10", "#,##0.000_ ": "1.100"}
    book = workbook(
        s=[["id", "path", "patient"], *([1.1, n, "p"] for n in range(4)), [2.1, 5, "p"]]
    )
    for row, style in enumerate([*shown, "0.00"], 2):
        book["s"][f"A{row}"].number_format = style
    book.save(tmp_path / "cases.xlsx")
    cohort = read(tmp_path, None, "a,b,score\n1.10,2.1,2\n")
    assert [case.id for case in cohort] == [*shown.values(), "2.10"]
    assert (cohort.ratings.a.tolist(), cohort.ratings.b.tolist()) == ([1], [4])


def test_an_id_that_has_lost_its_zero_is_doubted(tmp_path):
    (warning,) = read(tmp_path, column("id", ["1.1", "1.9"]) + "x.png,p0,1.1\n").warnings
    assert "row 4" in warning and "1.10" in warning


@pytest.mark.parametrize("mark", ['""""', "〃", "''", "”", "Ditto", "same as above", '"-""-"'])
def test_a_ditto_mark_repeats_the_cell_above(tmp_path, mark):
    cohort = read(tmp_path, f"path,patient,label\na,P1,x\nb,{mark},y\nc,{mark},{mark}\n")
    assert [(c.patient, c.label) for c in cohort] == [("P1", "x"), ("P1", "y"), ("P1", "y")]
    assert ["ditto" in warning for warning in cohort.warnings] == [True, True]
    assert "no value above it" in refusal(tmp_path, column("label", [mark]))


@pytest.mark.parametrize("rows", ['b,",x\nc,",x\n', 'b,p,"\nc,p,"\n'])
def test_bare_ditto_marks_swallow_no_row(tmp_path, rows):
    assert "row 3: a lone quote" in refusal(tmp_path, "path,patient,label\na,p,x\n" + rows)


@pytest.mark.parametrize("name", ["label", "fine_labels"])
@pytest.mark.parametrize(
    ("usual", "slip"),
    [
        ("neoplastic", "neoplasic"),
        ("benign", "bengin"),
        ("low grade", "low grdae"),
        ("a", "unsure"),
        ("a", "no histology"),
        ("a", "Awaiting result"),
    ],
)
def test_a_doubtful_class_is_named(tmp_path, name, usual, slip):
    (warning,) = read(tmp_path, column(name, [slip, usual, usual])).warnings
    assert "row 2" in warning and repr(slip) in warning


def test_classes_that_only_look_alike_are_not_doubted(tmp_path):
    names = "neoplastic,non-neoplastic,nonneoplastic2,hyperplastic,dysplastic,metaplastic,normal,"
    names += "abnormal,typical,atypical,grade II,grade III,type 1,type 2,HER2+,HER2-,LGD,HGD,none"
    assert read(tmp_path, column("label", names.split(","))).warnings == ()


@pytest.mark.parametrize("word", ["unknown", "Unknown", "TBD", "??", "not available"])
def test_unknown_is_no_class(tmp_path, word):
    cohort = read(tmp_path, column("label", ["ill", word]))
    assert cohort.classes == ("ill",) and f"{word!r} is read as empty" in cohort.warnings[0]
    (warning,) = read(tmp_path, f"path,patient\na,{word}\nb,{word}\n").warnings
    assert "one patient (2 rows)" in warning


def test_pixel_sizes_far_from_the_others(tmp_path):
    cohort = read(tmp_path, column("pixel_size_um", [0.62, 6.2, 620, 0.062, 0.62, 1.5, 0.62, ""]))
    found = [warning.partition(", ")[2].partition(" times")[0] for warning in cohort.warnings]
    assert found == [
        "row 3: pixel_size_um 6.2 is 10",
        "row 4: pixel_size_um 620 is 1000",
        "row 5: pixel_size_um 0.062 is 0.1",
    ]


def test_names_are_compared_with_an_atlass(tmp_path):
    held = read(tmp_path, "id,path,patient\nc1,a,p0\nc2,b,007\n").cases
    with pytest.raises(InputError, match="row 2: patient 'P0' is much like 'p0' in the atlas"):
        read(tmp_path, "path,patient\nc,P0\n").beside(held)
    first, second = read(tmp_path, "id,path,patient\nC1,c,p0\nc3,d,7\n").beside(held).warnings
    assert "'7' and '007' (the atlas)" in first and "'C1'" in second


def test_a_row_of_totals_is_no_case_and_no_rating(tmp_path):
    cases = "path,patient,concept:k\nsum,p1,1\nb,p2,0\nTotal,2,1\n"
    cohort = read(tmp_path, cases, "a,b,score\nsum,b,2\nSum:,,2\n")
    assert ([case.id for case in cohort], len(cohort.ratings)) == (["sum", "b"], 1)
    assert ["row of totals" in warning for warning in cohort.warnings] == [True, True]


def test_doubts_about_ratings(tmp_path):
    rows = "".join(f"c1,c2,1,{name}\n" for name in ("Maria", "Mario", "Maria."))
    (warning,) = read(tmp_path, THREE, "a,b,score,rater\n" + rows).warnings
    assert "row 4: rater 'Maria.'" in warning
    assert "no ratings" in read(tmp_path, THREE, "a,b,score\n").warnings[0]
