"""From Hydra overrides to Settings."""

import difflib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pcle_torch.cli.opening import make_importable
from pcle_torch.errors import InputError
from pcle_torch.settings import Settings
from pcle_torch.settings.rules import leaves

# Paths and users' own words go round Hydra's grammar, which refuses commas, brackets and accents,
# expands ${...} and reads 2024_01 as a number.
_TEXT_KEYS = re.compile(
    r"output|atlas|cache|deep\.folder|"
    r"data\.(cohort|images|ratings|sheet|positive|patient_pattern|columns\..+)"
)
_OPEN = ("descriptor.", "aggregation.", "trainer.", "logger.", "views.", "features.")
"""These have no schema, so any key may be set in them, with or without a plus."""

ConfigStore.instance().store(name="settings", node=Settings)


@dataclass(frozen=True)
class Job:
    settings: Settings
    swept: dict[str, str]
    """This job's value for each key that the sweep varies."""


def config_folder() -> Path:
    """The package's own `conf` when installed from a wheel, else the checkout's."""
    package = Path(__file__).resolve().parent.parent
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def make_jobs(overrides: Sequence[str], *, sweep: bool, config_dir: Path | None) -> list[Job]:
    """One job or, in a sweep, one for each combination of values. All are checked first."""
    choices = [_choices(override, sweep) for override in overrides]
    return [
        Job(
            make_settings([f"{key}={value}" for key, value in combination], config_dir),
            dict(pair for pair, all_ in zip(combination, choices, strict=True) if len(all_) > 1),
        )
        for combination in itertools.product(*choices)
    ]


def make_settings(overrides: Sequence[str], config_dir: Path | None = None) -> Settings:
    pairs = [_split(override) for override in overrides]
    for key, _ in pairs:
        _check_key(key.lstrip("+~"))
    composed = [_for_hydra(key, value) for key, value in pairs if not _is_text(key)]
    make_importable(config_dir)
    if config_dir is not None:
        quoted = config_dir.resolve().as_posix().replace("'", "\\'")
        composed.append(f"hydra.searchpath=['file://{quoted}']")
    try:
        with initialize_config_dir(str(config_folder()), version_base="1.3"):
            settings = OmegaConf.to_object(compose("config", composed))
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise InputError(_explain(error)) from None
    assert isinstance(settings, Settings)
    for key, value in pairs:
        if _is_text(key):
            _set_text(settings, key.lstrip("+"), value)
    settings.check()
    return settings


def as_yaml(settings: Settings) -> str:
    return OmegaConf.to_yaml(OmegaConf.structured(settings))


def _for_hydra(key: str, value: str) -> str:
    if key.startswith("~") and not value:
        return key
    if key.lstrip("+").startswith(_OPEN):
        key = f"++{key.lstrip('+')}"
    return f"{key}={value}"


def _split(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not (equals or key.startswith("~")):
        raise InputError(f"{override}: settings are written KEY=VALUE, as in data.cohort=DIR.")
    return key, value


def _is_text(key: str) -> bool:
    return bool(_TEXT_KEYS.fullmatch(key.lstrip("+")))


def _choices(override: str, sweep: bool) -> list[tuple[str, str]]:
    key, value = _split(override)
    if key.startswith("~"):
        return [(key, value)]
    if _is_text(key):
        several = sweep and key in ("data.cohort", "atlas") and not Path(_unquoted(value)).exists()
        return [(key, part) for part in (value.split(",") if several else [value])]
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException:
        raise InputError(
            f"{override}: cannot be parsed. Write lists as [a,b], and put text with spaces or "
            f"accents in inner quotes, as in \"{key}=['a b']\"."
        ) from None
    if not parsed.is_sweep_override():
        return [(key, value)]
    if not (sweep and parsed.is_discrete_sweep()):
        raise InputError(f"{override}: write a list as {key}=[a,b], or sweep with -m {key}=a,b.")
    return [(key, choice) for choice in parsed.sweep_string_iterator()]


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def _set_text(settings: Settings, key: str, value: str) -> None:
    if not value:
        raise InputError(f"{key}= has no value. Give one, or leave the key out.")
    if key.startswith("data.columns."):
        settings.data.columns[key.removeprefix("data.columns.")] = _unquoted(value)
        return
    *groups, name = key.split(".")
    off = value == "null" or (key == "cache" and value.casefold() in ("false", "none", "off"))
    setattr(reduce(getattr, groups, settings), name, None if off else _unquoted(value))


def _check_key(key: str) -> None:
    known = [key for key, _, _ in leaves(Settings())]
    groups = {key.partition(".")[0] for key in known} | {"experiment"}
    if key not in groups and not any(f"{key}.".startswith(f"{k}.") for k in known):
        close = difflib.get_close_matches(key, [*known, *groups], 1)
        hint = f"Did you mean {close[0]}?" if close else "`pcle train --cfg` lists them."
        raise InputError(f"There is no key {key}. {hint}")


def _explain(error: BaseException) -> str:
    if isinstance(error, MissingConfigException):
        options = ", ".join(error.options or ["none"])
        return f"There is no config {error.missing_cfg_file}. The choices are: {options}."
    lines = [str(cause).partition("\n")[0] for cause in (error, error.__cause__) if cause]
    return ": ".join(dict.fromkeys(line for line in lines if line))
