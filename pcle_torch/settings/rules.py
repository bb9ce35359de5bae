"""How a setting states its range, and how nested settings are walked."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import field, fields, is_dataclass
from typing import Any


def number(default: float | None, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def number_or_auto(low: float, *, whole: bool = False) -> Any:
    return field(default="auto", metadata={"range": (low, math.inf), "auto": True, "whole": whole})


def choice(default: str, *others: str) -> Any:
    return field(default=default, metadata={"choices": (default, *others)})


def as_list(value: Any) -> list[Any]:
    """The distinct items of a setting that takes one value or several."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for i, item in enumerate(items) if item not in items[:i]]


def leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    """Each setting's dotted key, value and rules."""
    for item in fields(group):
        value = getattr(group, item.name)
        if is_dataclass(value):
            yield from leaves(value, f"{prefix}{item.name}.")
        else:
            yield prefix + item.name, value, item.metadata


def assign(group: Any, values: Mapping[str, Any]) -> None:
    """Set a dataclass's fields from nested values, as `dataclasses.asdict` writes them."""
    for name, value in values.items():
        current = getattr(group, name)
        if is_dataclass(current):
            assign(current, value)
        else:
            setattr(group, name, value)
