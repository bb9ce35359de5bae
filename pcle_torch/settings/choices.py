"""The keys that choose a module: a `name`, or a `_target_` with its arguments."""

import json
from collections.abc import Mapping
from typing import Any

from pcle_torch.errors import InputError

TARGET, OWN = "_target_", "own"
NAMES = {
    "descriptor": ("sift", "dinov2", "texton", "hh_sift", "haralick", "hog"),
    "aggregation": ("words", "vlad"),
}
"""The first of each is the default."""
AVERAGED = ("haralick", "hog")
"""The descriptors that are averaged over a case, and so take no aggregation."""
COUNT, MOST = 32, 4096
"""`aggregation.count`: the words of any aggregation but `words` itself."""

_KEYS_OF = {"sift": "sift.*", "dinov2": "deep.*", "texton": "texton.*", "words": "words.*"}


def chosen(key: str, config: Mapping[str, Any]) -> str:
    """One of the key's `NAMES`, or `own` for a `_target_`."""
    return OWN if TARGET in config else config.get("name", NAMES[key][0])


def other_aggregation(config: Mapping[str, Any]) -> str | None:
    """The name or the class of an aggregation that is not `words`."""
    name: str = config.get(TARGET) or chosen("aggregation", config)
    return None if name == "words" else name


def check_choices(descriptor: Any, aggregation: Any) -> None:
    for key, config in (("descriptor", descriptor), ("aggregation", aggregation)):
        if not isinstance(config, dict):
            raise InputError(f"{key}={config!r}: give a mapping, as in {{'name': {config!r}}}.")
        if TARGET in config:
            check_module(key, config)
            continue
        if (name := chosen(key, config)) not in NAMES[key]:
            raise InputError(
                f"{key}={name}: choose one of {', '.join(NAMES[key])}, or name a class with "
                f"{key}.{TARGET}=file.Class."
            )
        known = ("name", "count") if name == "vlad" else ("name",)
        if others := [each for each in config if each not in known]:
            hint = f" Its settings are {_KEYS_OF[name]}." if name in _KEYS_OF else ""
            raise InputError(f"{key}={name} has no key {key}.{others[0]}.{hint}")
    count = aggregation.get("count", COUNT)
    if type(count) is not int or not 2 <= count <= MOST:
        raise InputError(f"aggregation.count={count}: give a whole number from 2 to {MOST}.")
    if aggregation and (name := chosen("descriptor", descriptor)) in AVERAGED:
        raise InputError(
            f"descriptor={name} is averaged over a case, so it cannot take aggregation="
            f"{aggregation.get(TARGET) or chosen('aggregation', aggregation)}. Leave that out."
        )


def check_module(key: str, config: Any) -> None:
    """Refuse what does not name a class, or what an atlas could not store."""
    if not (isinstance(config, dict) and isinstance(config.get(TARGET), str)):
        raise InputError(f"Name a module's class, as in {key}.{TARGET}=file.Class.")
    try:
        json.dumps(config, allow_nan=False, sort_keys=True)
    except (TypeError, ValueError):
        raise InputError(
            f"{key}: its arguments must be finite numbers, text, lists or mappings."
        ) from None
