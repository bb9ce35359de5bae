"""A CSV file or a workbook as rows of text, the way a spreadsheet program shows them."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.problems import TableError, listed, quoted

MAX_BYTES = 64_000_000
MAX_UNPACKED_BYTES = 128_000_000
MAX_CELLS = 20_000_000
HEADER_ROWS = 50
"""The header is looked for in this many rows from the top."""
UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula whose result the workbook does not hold."""
WORKBOOKS = (".xlsx", ".xlsm")

Rows = list[list[str]]
Fit = Callable[[list[str]], float]
"""How well a row would serve as the header: 1 if it has all the required columns."""

_SMALLER = "Remove the rows, columns and sheets that are not needed"


def read_rows(path: Path, fit: Fit, max_rows: int, encoding: str, sheet: str | None) -> Rows:
    """The rows of a table; item i is the row that the user knows as i + 1."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise TableError(path, None, "this format is not read", "Save it as .xlsx or CSV UTF-8")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        cause = f"it cannot be opened ({error.strerror})"
        raise TableError(path, None, cause, "Check the path and its permissions") from None
    if len(content) > MAX_BYTES:
        raise TableError(path, None, f"it is over the limit of {MAX_BYTES // 10**6} MB", _SMALLER)
    if content and path.suffix.lower() in WORKBOOKS:
        return _workbook_rows(path, content, fit, max_rows, sheet)
    return _csv_rows(path, _decode(path, content, encoding), fit, max_rows)


def _decode(path: Path, content: bytes, encoding: str) -> str:
    remedy = (
        'Save it as "CSV UTF-8" in Excel, or name its encoding, '
        "as in data.encoding=cp1252 or data.encoding=utf-16"
    )
    try:
        text = content.decode(encoding)
    except LookupError:
        raise TableError(path, None, f"data.encoding={encoding} is not known", remedy) from None
    except UnicodeError:
        raise TableError(path, None, f"it is not {encoding} text", remedy) from None
    if "\0" in text:
        raise TableError(path, None, f"it holds null bytes when read as {encoding}", remedy)
    return text


def _best_fit(rows: Iterable[list[str]], fit: Fit) -> float:
    return max(map(fit, islice(rows, HEADER_ROWS)), default=0)


def _csv_rows(path: Path, text: str, fit: Fit, max_rows: int) -> Rows:
    # Excel obeys this line and hides it, so it does not count as a row.
    if declared := re.match(r'\ufeff?"?sep=([^"\r\n ])"?[,;\t]*(\r\n?|\n)', text, re.IGNORECASE):
        text, separator = text[declared.end() :], declared[1]
    else:
        # The header is the one row whose content is known, so it decides the separator.
        top = text[:100_000]
        separator = max(",;\t|", key=lambda mark: _best_fit(_split(top, mark, strict=False), fit))
    if text.count(separator) > MAX_CELLS:
        raise TableError(path, None, f"it is over the limit of {MAX_CELLS:,} cells", _SMALLER)
    rows: Rows = []
    try:
        # Strict, because a quote that is never closed would swallow the rows below it.
        rows.extend(islice(_split(text, separator, strict=True), max_rows + 1))
    except csv.Error as error:
        cause = f"it cannot be split into cells ({error})"
        raise TableError(path, len(rows) + 1, cause, 'Look for a stray quote (")') from None
    if len(rows) > max_rows:
        raise TableError(path, None, f"it is over the limit of {max_rows:,} rows", _SMALLER)
    # Two quotes that were typed as ditto marks make one cell of all that lies between them.
    edges = separator + "\r\n"
    for number, row in enumerate(rows if '"' in text else (), 1):
        for cell in (cell for cell in row if "\n" in cell or "\r" in cell):
            if cell[0] in edges and cell[-1] in edges and separator in cell[0] + cell[-1]:
                cause = 'a lone quote (") joins it to the row below'
                raise TableError(path, number, cause, "If it is a ditto mark, write the value out")
    return rows


def _split(text: str, separator: str, strict: bool) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _workbook_rows(path: Path, content: bytes, fit: Fit, max_rows: int, name: str | None) -> Rows:
    from openpyxl import load_workbook  # slow to import, and most cohorts are CSV

    def load(values: bool) -> Any:
        return closing(load_workbook(io.BytesIO(content), read_only=True, data_only=values))

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                cause = f"it is over the limit of {MAX_UNPACKED_BYTES // 10**6} MB when unpacked"
                raise TableError(path, None, cause, _SMALLER)
        # openpyxl warns of styles and extensions that it would lose on saving.
        with warnings.catch_warnings(action="ignore", category=UserWarning), load(True) as book:
            sheet = _pick_sheet(path, book.worksheets, fit, name)
            # Streaming does not report merged cells, and loading in full builds an object for
            # every cell of a formatted column.
            with sheet._get_source() as source:
                xml = source.read()
            rows = _sheet_rows(path, sheet, max_rows)
            if re.search(rb"<(?:\w+:)?f[ >/]", xml):
                with load(False) as formulas:
                    _mark_uncalculated(rows, sheet, formulas[sheet.title])
            _spread_merged(rows, re.findall(rb'<(?:\w+:)?mergeCell ref="(\w+:\w+)"', xml))
            return rows
    except TableError:
        raise
    except Exception as error:  # openpyxl raises whatever its zip and XML parsers meet
        cause = f"it is not a readable workbook ({type(error).__name__})"
        raise TableError(path, None, cause, "Save it again as .xlsx, with no password") from None


def _pick_sheet(path: Path, sheets: list[Any], fit: Fit, name: str | None) -> Any:
    if name is not None:
        for sheet in sheets:
            if folded(sheet.title) == folded(name):
                return sheet
        remedy = f"Set data.sheet to one of {listed(sheet.title for sheet in sheets)}"
        raise TableError(path, None, f"it has no sheet {quoted(name)}", remedy)
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    fits = [_best_fit(([*map(_shown, row)] for row in _cells(sheet)), fit) for sheet in visible]
    if fits.count(1) > 1:
        titles = listed(sheet.title for sheet, f in zip(visible, fits, strict=True) if f == 1)
        remedy = "Pick the cases' sheet with data.sheet, and keep ratings on a single sheet"
        raise TableError(path, None, f"the sheets {titles} all have the columns", remedy)
    return visible[fits.index(max(fits))]


def _cells(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table short
    return sheet.iter_rows()


def _sheet_rows(path: Path, sheet: Any, max_rows: int) -> Rows:
    rows: Rows = []
    count = 0
    for cells in _cells(sheet):
        count += len(cells)
        row = [_shown(cell) for cell in cells]
        if count > MAX_CELLS or (len(rows) >= max_rows and any(row)):
            cause = f"it is over the limit of {max_rows:,} rows or {MAX_CELLS:,} cells"
            raise TableError(path, None, cause, _SMALLER)
        if len(rows) < max_rows:
            rows.append(row)
    return rows


def _mark_uncalculated(rows: Rows, values: Any, formulas: Any) -> None:
    for row, results, sources in zip(rows, _cells(values), _cells(formulas), strict=False):
        for column, (result, source) in enumerate(zip(results, sources, strict=True)):
            # A formula that gave empty text has no value either, but has the type "str".
            if source.data_type == "f" and result.value is None and result.data_type != "str":
                row[column] = UNCALCULATED


def _spread_merged(rows: Rows, ranges: list[bytes]) -> None:
    from openpyxl.utils import range_boundaries

    width = max(map(len, rows), default=0)
    for cells in ranges:
        left, top, right, bottom = range_boundaries(cells.decode())
        if top <= len(rows) and left <= len(rows[top - 1]):
            value, right = rows[top - 1][left - 1], min(right, width)
            for row in rows[top - 1 : bottom]:
                row += [""] * (right - len(row))
                row[left - 1 : right] = [value] * (right - left + 1)


def _number(value: float, style: str) -> str:
    """With the zeros and the prefix that a format such as 000, "P"000 or 0.00 adds."""
    whole, _, decimals = (f"{value:.15g}" if value % 1 else str(int(value))).partition(".")
    form = re.fullmatch(r'((?:"[^"]*"|\\.)*)(?:#,##)?(0+)(?:\.(0*)#*)?(?:_.)?(?:;.*)?', style)
    if form and whole.isdigit() and "e" not in decimals:
        whole = re.sub(r'["\\]', "", form[1]) + whole.zfill(len(form[2]))
        decimals = decimals and decimals.ljust(len(form[3] or ""), "0")
    return f"{whole}.{decimals}" if decimals else whole


def _shown(cell: Any) -> str:
    """The text of a workbook's cell. Numbers keep their digits, whatever the format rounds off."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str | bool):
        return str(value)
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        clock = f"{int(minutes // 60)}:{int(minutes % 60):02d}"
        # Excel stores a typed 1:30 as an hour and a half, and shows it as typed.
        if not seconds and "s" not in cell.number_format.lower():
            return clock
        return f"{clock}:{seconds:06.3f}".removesuffix(".000")
    return str(value).removesuffix(" 00:00:00")
