"""From a user's KEY=VALUE to an override in Hydra's grammar."""

import difflib
import os
import re
from collections.abc import Collection
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from pcle_torch.errors import InputError
from pcle_torch.settings import Settings
from pcle_torch.settings.rules import leaves

TEXT_KEYS = re.compile(
    r"output|atlas|cache|pseudonyms|deep\.folder|classifier\.operating_point|"
    r"data\.(cohort|images|ratings|sheet|positive|patient_pattern|columns\..+)"
)
"""Paths and users' own words. Unquoted, Hydra would refuse their commas, brackets and accents,
expand ${...} and read 2024_01 as a number."""
PATH_KEYS = (
    "output",
    "atlas",
    "cache",
    "pseudonyms",
    "deep.folder",
    "data.cohort",
    "data.images",
    "data.ratings",
)
"""Those that may refer to other settings, as in cache=${output}/cache."""

_GROUPS = ("descriptor", "aggregation", "protocol", "trainer", "logger", "experiment")
_OPEN = ("descriptor.", "aggregation.", "trainer.", "logger.", "views.", "features.")
"""These have no schema, so any key may be set in them, with or without a plus."""
_COLUMNS = "data.columns."
_CODED = "_utf8_"
"""Starts a column's name in hexadecimal, where Hydra's keys cannot hold the name itself."""


def translate(override: str, groups: Collection[str], *, sweep: bool) -> str:
    """Refuses an unknown key. `groups` are the folders of configs, the user's own included."""
    key, equals, value = override.partition("=")
    name = key.lstrip("+~")
    if not (equals or key.startswith("~")):
        raise InputError(f"{override}: settings are written KEY=VALUE, as in data.cohort=DIR.")
    _check_key(name, groups)
    if key.startswith("~"):
        return _parsed(override, name)
    if TEXT_KEYS.fullmatch(name):
        return _text(name, value, sweep)
    if name in ("hydra.run.dir", "hydra.sweep.dir"):
        return f"{name}={quoted(_unquoted(value))}"
    if name in _GROUPS:
        return f"~{name}" if value == "null" else _parsed(f"{name}={value}", name)
    return _parsed(f"++{name}={value}" if name.startswith(_OPEN) else override, name)


def escaped(text: str) -> str:
    """Text in which OmegaConf finds nothing to expand."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def column_name(key: str) -> str:
    return bytes.fromhex(key.removeprefix(_CODED)).decode() if key.startswith(_CODED) else key


def _parsed(override: str, name: str) -> str:
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        raise InputError(
            f"{override.lstrip('+')}: cannot be parsed. Write lists as [a,b], and put text with "
            f"spaces or accents in inner quotes, as in \"{name}=['a b']\"."
        ) from None
    return override


def _text(name: str, value: str, sweep: bool) -> str:
    parts = [value]
    if sweep and name in ("data.cohort", "atlas") and not Path(_unquoted(value)).exists():
        parts = re.sub(r"^choice\((.*)\)$", r"\1", value).split(",")
    if sweep and name == "classifier.operating_point":
        parts = value.split(",")
    if not all(parts):
        raise InputError(f"{name}= has no value. Give one, or leave the key out.")
    if name.startswith(_COLUMNS):
        column = name.removeprefix(_COLUMNS)
        if not re.fullmatch(r"[A-Za-z][\w-]*", column, re.ASCII):
            column = _CODED + column.encode().hex()
        return f"++{_COLUMNS}{column}={quoted(escaped(_unquoted(value)))}"
    if value == "null" or (name == "cache" and value.casefold() in ("false", "none", "off")):
        return f"{name}=null"
    literal = _with_references if name in PATH_KEYS else escaped
    return f"{name}={','.join(quoted(literal(_unquoted(part))) for part in parts)}"


def _with_references(path: str) -> str:
    """A path in which only settings and resolvers are expanded, unless it exists as written."""
    if os.path.exists(path):  # noqa: PTH110  # Path.exists raises on overlong names
        return escaped(path)
    keys = "|".join(re.escape(key) for key, _, _ in leaves(Settings()))
    parts = re.split(rf"(?<!\\)(\$\{{(?:{keys}|(?:oc\.env|now|hydra):[^{{}}]+)\}})", path)
    parts[::2] = map(escaped, parts[::2])
    return "".join(parts)


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def _check_key(key: str, groups: Collection[str]) -> None:
    known = [key for key, _, _ in leaves(Settings())]
    tops = {key.partition(".")[0] for key in known} | {*groups}
    if re.split("[/@]", key)[0] in tops or f"{key}.".startswith(
        ("hydra.", *(f"{each}." for each in known))
    ):
        return
    close = difflib.get_close_matches(key, [*known, *tops], 1)
    hint = f"Did you mean {close[0]}?" if close else "`pcle train --cfg` lists them."
    raise InputError(f"There is no key {key}. {hint}")
