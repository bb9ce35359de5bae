"""The size and the shape of a pixel, from what a file's header states."""

import re

MICROMETRES = {
    r"angstroms?|å|\\u00c5|\\u212b": 1e-4,
    r"nm|nanomet(er|re)s?": 1e-3,
    r"microns?|micromet(er|re)s?|(u|µ|μ|\\u00b5|\\u03bc)m": 1.0,
    r"mm|millimet(er|re)s?": 1e3,
    r"m|met(er|re)s?": 1e6,
}
PRINT_UNITS = {r"cm|centimet(er|re)s?": 1e4, r"in|inch(es)?": 25400.0}
FINEST_PRINT = 10.0  # µm, or 2,540 dots an inch


def positive(value: object) -> float | None:
    """A header's value as a number, if it is a finite one above 0."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 1e-9 < number < 1e9 else None


def micrometres(size: object, unit: object) -> float | None:
    """A pixel's side. Editors give centimetres and inches to pictures that were never measured."""
    if number := positive(size):
        for name, factor in (MICROMETRES | PRINT_UNITS).items():
            if re.fullmatch(name, str(unit).strip(), re.IGNORECASE):
                is_print = name in PRINT_UNITS and number * factor > FINEST_PRINT
                return None if is_print else float(f"{number * factor:.15g}")
    return None


def shape_warnings(width: object, height: object) -> list[str]:
    """A warning if a pixel's sides, in any one unit, are both stated and differ."""
    across, down = positive(width), positive(height)
    if not (across and down) or abs(across / down - 1) <= 0.02:
        return []
    return [
        f"its pixels are not square ({across / down:.3g} times as wide as high), and are read as "
        "if they were. Resample it to square pixels"
    ]
