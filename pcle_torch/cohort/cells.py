"""The text of a cell as a name, a number or a time."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

NOT_AVAILABLE = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "?", "-", "--", "–", "—"}
)
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"))
_ESCAPED = re.compile(r"_x000[A-D]_|^(_x00[01][0-9A-F]_)+|(_x00[01][0-9A-F]_)+(?=\s*$)")
"""How Excel stores line breaks and other control characters, which pandas copies into CSV files.
Inside a name such as tile_x0012_y0034 the digits are the user's own."""
_MINUS = str.maketrans("−–‐‑", "----")
FIELDS_UM = 10, 100_000
"""A field of view outside these bounds is taken for a wrong unit."""

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,3}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)", re.ASCII)
_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}([.,])\d{3}(?!\d)")


class CellError(Exception):
    """A cell that cannot be read, and what to write instead."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy


def trim(text: str) -> str:
    """Without invisible marks and surrounding spaces, and with accents composed."""
    if "_x00" in text:
        text = _ESCAPED.sub("\n", text.replace("_x005F_", "_"))
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def tidy(text: str) -> str:
    """Trimmed, and with each run of white space as one plain space."""
    return " ".join(trim(text).split())


def folded(text: str) -> str:
    """The form in which names are compared regardless of case, spacing and width."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def is_empty(text: str) -> bool:
    """Whether a trimmed cell is blank or says that there is no value."""
    return text.casefold() in NOT_AVAILABLE


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Map each name to the commonest of those that differ from it only in case or spacing.

    Ties go to lower case, so the choice does not depend on the order of the rows.
    """
    typed = Counter(names)
    counts: Counter[str] = Counter()
    for name, count in typed.items():
        counts[tidy(name)] += count
    ranked = sorted(counts, key=lambda name: (counts[name], name.isascii(), name))
    best = {folded(name): name for name in ranked}
    return {name: best[folded(name)] for name in typed}


def whole(text: str) -> str:
    """2 for 2.0, which is how pandas writes whole numbers in a column that has gaps."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that are decimal beyond doubt: the comma of 0,39, but not that of 1,234."""
    return {
        found[1]
        for cell in cells
        if not _THOUSANDS.match(cell) and (found := re.match(r"[\d:]*([.,])\d[^.,]*$", cell))
    }


def number(text: str, marks: set[str], unit: str = "") -> float:
    """A finite number, optionally followed by `unit` (a regular expression).

    `marks` are the table's `decimal_marks`, which settle what 1,234 means.
    """
    digits = re.sub(rf"\s?(?:{unit})$", "", folded(text).translate(_MINUS))
    if not _NUMBER.fullmatch(digits) or not math.isfinite(value := float(digits.replace(",", "."))):
        raise CellError("is not a number", "Write a plain number such as 1.5, or leave it empty")
    if found := _THOUSANDS.fullmatch(digits):
        decimal = marks == {","} if found[1] == "," else "," not in marks
        if not decimal:
            large = digits.replace(found[1], "")
            raise CellError(f"could be {value:g} or {large}", f"Write {value:.4f} or {large}")
    return value


def seconds(text: str, marks: set[str]) -> float:
    """A time in a video: seconds, m:ss or h:mm:ss."""
    if found := _CLOCK.fullmatch(text):
        hours, minutes, rest = found.groups("0")
        return 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
    if ":" in text or (value := number(text, marks, "s|sec|seconds?")) < 0:
        raise CellError("is not a time in a video", "Write seconds (90) or minutes:seconds (1:30)")
    return value


def field_width(text: str, marks: set[str]) -> float:
    """A field of view in micrometres."""
    if not FIELDS_UM[0] <= (value := number(text, marks, "[uμ]m")) <= FIELDS_UM[1]:
        raise CellError("is no field of view", "Write its width in micrometres, such as 240")
    return value


def pixel_size(text: str, marks: set[str]) -> float:
    """A pixel size in micrometres."""
    if (value := number(text, marks, "[uμ]m(/px)?")) <= 0:
        raise CellError("is not above zero", "Write micrometres a pixel, or leave it empty")
    return value
