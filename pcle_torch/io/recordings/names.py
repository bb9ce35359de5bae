"""Put frames in the order of the numbers in their names."""

import re
from collections import defaultdict
from collections.abc import Sequence

# A decimal that is no part of a date or a version, or else a whole number. Either may be negative.
NUMBER = re.compile(
    r"((?:(?<![^_=])-)?(?:(?<!\d)(?<!\d[.,])\d+[.,]\d+(?:e-\d\d)?(?![.,]?\d)|\d+))", re.ASCII
)


def in_order(names: Sequence[str]) -> list[int]:
    """The indices that sort names: im_2 before im_10, and t_0.125 before t_0.25."""
    split = [NUMBER.split(name.casefold().replace(",", ".")) for name in names]
    fractions = defaultdict(set)
    for parts in split:
        for place, number in enumerate(parts[1::2]):
            fractions[place].add(number.partition(".")[2])
    counters = {place for place, found in fractions.items() if _is_counter(found - {""})}

    def key(index: int) -> tuple[list[str | tuple[float, ...]], str]:
        parts = enumerate(split[index])
        return [_value(p, k // 2 in counters) if k % 2 else p for k, p in parts], names[index]

    return sorted(range(len(names)), key=key)


def pattern(name: str) -> str:
    """What the names of one sequence share."""
    return NUMBER.sub("#", name.casefold().replace(",", "."))


def _is_counter(fractions: set[str]) -> bool:
    """In 1.9, 1.10 the dot parts two counts: a decimal of varying length has no trailing zero."""
    has_zero = any(re.fullmatch(r"[1-9]\d*0", fraction) for fraction in fractions)
    return has_zero and len(set(map(len, fractions))) > 1 and all(map(str.isdigit, fractions))


def _value(number: str, is_counter: bool) -> tuple[float, ...]:
    if is_counter or "." not in number:
        return tuple(map(int, number.split(".")))
    return (float(number),)
