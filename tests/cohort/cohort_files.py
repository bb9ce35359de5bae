"""Small cohort tables for the reader's tests."""

import pytest
from openpyxl import Workbook

from pcle_torch.cohort.cohort import Cohort, inspect_cohort
from pcle_torch.errors import InputError
from pcle_torch.settings.groups import DataSettings

THREE = "id,path,patient\nc1,1.png,p1\nc2,2.png,p2\nc3,3.png,p3\n"


def write(folder, cases=None, ratings=None):
    for name, text in (("cases.csv", cases), ("ratings.csv", ratings)):
        if text is not None:
            (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder


def read(folder, cases=None, ratings=None, /, **settings):
    return Cohort.read(write(folder, cases, ratings), DataSettings(**settings))


def refusal(folder, cases=None, ratings=None, /, **settings):
    with pytest.raises(InputError) as error:
        read(folder, cases, ratings, **settings)
    return str(error.value)


def inspect(folder, cases=None, ratings=None, /, **settings):
    return inspect_cohort(write(folder, cases, ratings), DataSettings(**settings))


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book
