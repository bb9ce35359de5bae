"""Cells that can be read, but are more likely a slip than what was meant."""

import difflib
import re
import statistics
from collections.abc import Iterable, Sequence
from itertools import combinations

from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.problems import Findings, quoted

FAR_SCALE = 5
"""Probes differ in scale by less than this factor, and a misplaced decimal point by more."""
MOST_NAMES = 200
"""Of one column, so many are compared with each other."""

UNKNOWN = re.compile(
    r"unk(no?wn|own)?|n/[dk]|tb[acd]|todo|pending|missing|unlabell?ed|no (label|data|diagnosis)|"
    r"not (known|available|done|labell?ed)|\?+|-+|\.+|unbekannt|inconnue?|desconocido|sconosciuto"
)
"""Folded words that say that there is no value."""
_VAGUE = re.compile(
    r"unclear|uncertain|unsure|undetermined|indeterminate|inconclusive|excluded?|same|.*\?.*|"
    r"not (sure|clear|assessed|biopsied|retrieved)|no (histology|biopsy|result)|await.*|"
    r".* pending|anonym(ous|i[sz]ed)?"
)
_DITTO = re.compile(
    r"""[-–—] ?(["“”„″]|'') ?[-–—]|["“”„″〃»↑^]+|['’‘]{2}|,,|-//-|"""
    r"(ditt?o|dto|idem|(same as|as|see) above)\.?",
    re.IGNORECASE,
)
_OPPOSITE = ("a", "an", "ab", "dis", "im", "in", "non", "pre", "sub", "un")


def without_dittos(name: str, cells: list[str], rows: list[int], findings: Findings) -> list[str]:
    """A column in which each ditto mark is replaced by the cell above it."""
    if not (marks := set(filter(_DITTO.fullmatch, set(cells)))):
        return cells
    filled, repeated = list(cells), []
    for i in (i for i, cell in enumerate(cells) if cell in marks):
        filled[i] = filled[i - 1] if i else ""
        if filled[i]:
            repeated.append(rows[i])
        else:
            cause = f"{name} {quoted(cells[i])} is a ditto mark with no value above it"
            findings.refuse(rows[i], cause, "Write the value out")
    cause = f"a ditto mark ({min(marks)}) under {name} is read as the cell above it"
    findings.warn(repeated, cause, "Write the value out, since sorting the rows would change it")
    return filled


def check_classes(column: str, names: Iterable[tuple[str, int]], findings: Findings) -> None:
    """Warn of names, given with their rows, that may be misspelt or may name nothing."""
    rows: dict[str, list[int]] = {}
    for name, row in names:
        rows.setdefault(name, []).append(row)
    common = sorted(rows, key=lambda name: -len(rows[name]))[:MOST_NAMES]
    told = set()
    for other, name in combinations(common, 2):
        if name not in told and _alike(folded(name), folded(other), people=column == "rater"):
            told.add(name)
            cause = f"{column} {quoted(name)} is taken as another one than {quoted(other)}"
            findings.warn(rows[name], cause, "If they are the same, spell them alike")
    for name in common:
        if name not in told and _VAGUE.fullmatch(folded(name)):
            cause = f"{column} {quoted(name)} is taken as one of its own"
            findings.warn(rows[name], cause, "If it is not known, leave the cell empty")


def _alike(first: str, second: str, people: bool) -> bool:
    """Apart only in punctuation or, unless they name people, in a letter or two of one word.

    Grades, signs and prefixes such as "non" set names apart.
    """
    words = [re.split(r"[\s_.,;:?!*]+|(?<=\w)-(?=\w)", name) for name in (first, second)]
    if "".join(words[0]) == "".join(words[1]):
        return True
    apart = [pair for pair in zip(*words, strict=False) if pair[0] != pair[1]]
    if people or len(words[0]) != len(words[1]) or len(apart) != 1:
        return False
    short, long = sorted(apart[0], key=len)
    if len(long) < 4 or not (short + long).isalpha() or long.removesuffix(short) in _OPPOSITE:
        return False
    return difflib.SequenceMatcher(None, short[:50], long[:50]).ratio() >= 0.8


def check_placeholders(column: str, names: Iterable[tuple[str, int]], findings: Findings) -> None:
    """Warn of patients or ids, given with their rows, that name nobody or have lost digits."""
    vague, rounded = [], []
    for name, row in names:
        if UNKNOWN.fullmatch(word := folded(name)) or _VAGUE.fullmatch(word):
            vague.append((name, row))
        elif re.fullmatch(r"\d([.,]\d+)?E\+\d\d|[1-9]\d{14}0{2,}", name):
            rounded.append(row)
    for word in dict(vague):
        cause = f"{quoted(word)} is taken as the name of one {column}"
        findings.warn([row for name, row in vague if name == word], cause, "Write the real one")
    cause = f"{column} is a long number that a spreadsheet has rounded, which can merge {column}s"
    findings.warn(rounded, cause, "Format the column as text, and enter the numbers again")


def check_scales(
    column: str, sizes: Sequence[float | None], rows: Sequence[int], findings: Findings
) -> None:
    """Warn of each size that is far from the column's median."""
    known: dict[float, list[int]] = {}
    for size, row in zip(sizes, rows, strict=True):
        if size:
            known.setdefault(size, []).append(row)
    usual = statistics.median_low(filter(None, sizes)) if known else 1
    for size, own in known.items():
        if not 1 / FAR_SCALE < size / usual < FAR_SCALE:
            cause = f"{column} {size:g} is {size / usual:.4g} times the usual {usual:g}"
            findings.warn(own, cause, "Check its decimal point, and that it is in micrometres")
