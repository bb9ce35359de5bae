"""What the names of folders and files say of patients and classes."""

import re
from collections.abc import Sequence

from pcle_torch.cohort.cells import folded, is_empty, tidy
from pcle_torch.cohort.slips import UNKNOWN

Names = tuple[str, ...]
"""A recording's folders from the top, and last its file's stem, which a folder of frames lacks."""

PATIENT = re.compile(
    r"(?<![^\W_])(?!(?-i:pT))"  # pT1 is a tumour's stage
    r"(?:(?:patient|paciente|paziente|participant|subject|subj|sub|pat|pt|pid|mrn)[ _.#-]{0,2}\d+"
    r"|(?P<short>p)[_-]?\d+|patient(?:[ _-][a-z]|(?-i:(?<=t)[A-Z]))\d*(?![^\W_]))",
    re.IGNORECASE,
)
DIAGNOSIS = re.compile(
    r"benign|malign|plasi|plastic|adenom|carcinom|cancer|tumou?r|normal|healthy|barrett|serrated|"
    r"colitis|inflam|positive|negative|^(class|grade)[ _-]?\d+$",
    re.IGNORECASE,
)
FILLER = re.compile(
    r"[a-z]|(video|image|img|im|still|frame|clip|seq|sequence|rec|recording|scan|mosaic|case|lesion|"
    r"patient|file|export|visit|day|session|site|batch|fold|set)s?|p?cle|data|raw|copy|new|old|"
    r"train(ing)?|test(ing)?|val(id|idation)?|query|queries|misc|unsorted"
)
MOST_CLASSES = 6
"""More folders than this, with no diagnosis among their names, may as well be people."""


def patients_in(paths: Sequence[Names]) -> tuple[list[str], list[int]]:
    """Each recording's patient, or "", and the rows whose names contradict each other.

    Only a name that calls itself a patient's counts: a bare number may be a video's or a lesion's.
    """
    in_folders = [{m[0] for name in path[:-1] for m in PATIENT.finditer(name)} for path in paths]
    in_files = [list(PATIENT.finditer(path[-1])) for path in paths]
    known = set().union(*in_folders)
    patients, torn = [], []
    for row, (named, matches) in enumerate(zip(in_folders, in_files, strict=True)):
        # p3.png may be the third picture, and P01/x_p2.mpg that patient's second polyp.
        own = [m[0] for m in matches if not (m["short"] and (named or m[0] == m.string))]
        own = [*sorted(named), *own, *(m[0] for m in matches if named and m[0] in known)]
        numbers = set(map(code_of, own))
        patients.append(own[0] if len(numbers) == 1 else "")
        torn += [row] * (len(numbers) > 1)
    return patients, torn


def code_of(patient: str) -> str:
    """What P07, p7 and patient_7 share."""
    return re.sub(r"^(patient[\W_]*|[^\d]*(?=\d))0*", "", patient.casefold())


def names_a_class(name: str) -> bool:
    return bool(DIAGNOSIS.search(name)) and _class_in(name) == tidy(name)


def labels_in(paths: Sequence[Names]) -> tuple[list[str], str | None]:
    """Each recording's class, or "", and the level that they stand at, if one level is plain."""
    depth = max(map(len, paths)) - 1
    levels = {
        f"the folders at level {n + 1}": [path[n] if path[n + 1 :] else "" for path in paths]
        for n in range(depth)
    }
    found = {level: list(map(_class_in, names)) for level, names in levels.items()}
    worded = [x for x in found if 2 <= len({folded(y) for y in found[x] if y}) <= MOST_CLASSES]
    # Without a diagnosis among them, only whole folder names count: not video_1 or Smith_2024.
    worded = [
        x
        for x in worded
        if all(y in ("", tidy(z)) for y, z in zip(found[x], levels[x], strict=True))
    ]
    # Files' names say all sorts of things, so they count only where most give a diagnosis.
    own = [_class_in(path[-1]) for path in paths]
    own = [x if DIAGNOSIS.search(x) and not re.search(r"\d\D", x) else "" for x in own]
    if 2 * sum(map(bool, own)) >= len(own):
        found["the files' names"] = own
    medical = [level for level, names in found.items() if any(map(DIAGNOSIS.search, names))]
    varied = [level for level in medical if len({*found[level]} - {""}) > 1]
    if not (medical or len(worded) == 1):
        return [""] * len(paths), None
    level = (varied or medical or worded)[0]
    return found[level], level


def _class_in(name: str) -> str:
    """A name without its patient, its numbers and the words that any recording could have."""
    if re.fullmatch(r"(class|grade)[ _-]?\d+", name, re.IGNORECASE):
        return name
    rest = PATIENT.sub(" ", tidy(name))
    words = list(re.finditer(r"[^\W\d_]+", rest))
    kept = [word for word in words if not FILLER.fullmatch(word[0].casefold())]
    if not kept or is_empty(tidy(name)):
        return ""
    whole = rest == tidy(name) and not re.search(r"\d", rest)
    label = rest if whole and len(kept) == len(words) else rest[kept[0].start() : kept[-1].end()]
    return "" if UNKNOWN.fullmatch(folded(label.replace("_", " "))) else label
