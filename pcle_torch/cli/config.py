"""A command line, composed by Hydra into the settings of each of its jobs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict, read_write
from omegaconf.errors import OmegaConfBaseException

from pcle_torch.cli.opening import make_importable
from pcle_torch.cli.overrides import column_name, escaped, quoted, translate
from pcle_torch.errors import InputError
from pcle_torch.settings import Settings

NOTES = ".runs"
"""In an output folder: each command's own copy of its snapshot, and of the other files that any
later command overwrites."""

ConfigStore.instance().store(name="settings", node=Settings)


def config_folder() -> Path:
    """The package's own `conf` when installed from a wheel, else the checkout's."""
    package = Path(__file__).resolve().parent.parent
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def make_settings(overrides: Sequence[str], config_dir: Path | None = None) -> Settings:
    """The checked settings of one job."""
    return Composition("pcle", overrides, config_dir).settings()[0]


def as_settings(config: DictConfig) -> Settings:
    settings = OmegaConf.to_object(config)
    assert isinstance(settings, Settings)
    settings.data.columns = {column_name(k): v for k, v in settings.data.columns.items()}
    settings.check()
    written: Any = OmegaConf.to_container(config)
    for group, sizes in settings.reducible.items():
        for name in list(sizes):  # a size that the user sets is theirs, even if it is the preset's
            if written[group].get(name) != f"${{reducible.{group}.{name}}}":
                del sizes[name]
    return settings


class Composition:
    """One job or, in a sweep, one for each combination of values.

    It calls Hydra as `hydra.main` does, whose argument parser fails on Python 3.14.
    """

    def __init__(
        self,
        command: str,
        overrides: Sequence[str],
        config_dir: Path | None = None,
        *,
        sweep: bool = False,
        repeat: Path | None = None,
    ) -> None:
        self.latest = Path("outputs", command)
        self._hydra = _make_hydra(command, config_dir)
        loader = self._hydra.config_loader
        sweep, groups = sweep or "hydra.mode=MULTIRUN" in overrides, loader.list_groups("")
        self._overrides = [translate(override, groups, sweep=sweep) for override in overrides]
        with _explained():
            if repeat:
                self._overrides.append(_recall(repeat, command))
            whole = loader.load_configuration("config", self._overrides, RunMode.MULTIRUN)
            self.hydra: DictConfig = whole.hydra
            """Hydra's own settings, the `hydra.*` keys."""
            self.sweep = sweep or self.hydra.mode == RunMode.MULTIRUN
            self.swept: list[str] = []
            """The keys that vary among the jobs."""
            combinations = self._combinations()
            self._jobs = [whole]
            if self.sweep:
                self._jobs = [loader.load_sweep_config(whole, each) for each in combinations]
            self.output, self.hydra_folder = self._named_folders()

    def settings(self, root: Path | None = None) -> list[Settings]:
        """Every job's, checked. `root` is where the results go, if the settings name no place."""
        root, jobs = root or self.output or self.hydra_folder, []
        for number, config in enumerate(self._jobs):
            with _explained(), self._entered(config, number, root or self.latest):
                own = deepcopy(config)
                with open_dict(own):
                    del own["hydra"]
                _refuse_unset(own, OmegaConf.to_container(own))
                jobs.append(as_settings(own))
            if root is None:
                jobs[-1].output = None
        return jobs

    def as_yaml(self, part: str) -> str:
        """What `--cfg job`, `hydra` or `all` prints."""
        shown: list[dict[str, Any]] = [
            {} if part == "hydra" else asdict(x) for x in self.settings()
        ]
        if part != "job":
            shown[0]["hydra"] = OmegaConf.to_container(self.hydra, enum_to_str=True)
        return yaml.safe_dump_all(filter(None, shown), sort_keys=False, allow_unicode=True)

    def launch(self, task: TaskFunction, root: Path) -> list[JobReturn]:
        """Have Hydra run every job, with its results in `root`."""
        overrides = [*self._overrides, f"output={quoted(self._output(root))}"]
        with _explained(), _plainly_named((self.hydra_folder or root).absolute()) as place:
            folder = quoted(str(place))
            if not self.sweep:
                return [self._hydra.run("config", task, [*overrides, f"hydra.run.dir={folder}"])]
            overrides += [f"hydra.sweep.dir={folder}", "hydra.mode=MULTIRUN"]
            return [
                job for batch in self._hydra.multirun("config", task, overrides) for job in batch
            ]

    def _combinations(self) -> list[list[str]]:
        sweeper = self.hydra.sweeper
        if self.sweep and not sweeper._target_.endswith(BasicSweeper.__name__):
            raise InputError("hydra/sweeper: use `basic`, whose jobs can all be checked first.")
        listed = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        own: Any = OmegaConf.to_container(self.hydra.overrides.task)
        parser = OverridesParser.create(self._hydra.config_loader)
        parsed = parser.parse_overrides([*listed, *own] if self.sweep else own)
        for each in filter(lambda override: override.is_sweep_override(), parsed):
            key, line = each.key_or_group, str(each.input_line).lstrip("+")
            if not (self.sweep and each.is_discrete_sweep()):
                raise InputError(
                    f"{line}: write a list as {key}=[a,b], or sweep with -m {key}=a,b."
                )
            if not (count := len(list(each.sweep_string_iterator()))):
                raise InputError(f"{line}: there is no such value to sweep over.")
            if count > 1:
                self.swept.append(key)
        return BasicSweeper.split_arguments(parsed, None)[0]

    def _named_folders(self) -> tuple[Path | None, Path | None]:
        """`output`, and `hydra.run.dir` or `hydra.sweep.dir`, where the user has set them."""
        first, kind = self._jobs[0], "sweep" if self.sweep else "run"
        written: Any = OmegaConf.to_container(first)
        output = folder = None
        with _seen_by_resolvers(first):
            if written.get("output") and "runtime.output_dir" not in written["output"]:
                _refuse_unset(first, written["output"], "output")
                if varies := [key for key in self.swept if f"${{{key}}}" in written["output"]]:
                    raise InputError(
                        f"output holds all of a sweep's jobs, so it cannot depend on {varies[0]}. "
                        "Name each job's folder with hydra.sweep.subdir."
                    )
                output = Path(first.output).expanduser()
            with open_dict(first):
                first.output = escaped(str(output or self.latest))
            if written["hydra"][kind]["dir"] != "${output}":
                _refuse_unset(first, written["hydra"][kind]["dir"], f"hydra.{kind}.dir")
                folder = Path(first.hydra[kind].dir).expanduser()
        return output, folder

    def _output(self, root: Path) -> str:
        return escaped(str(root)) + ("/${hydra:sweep.subdir}" if self.sweep else "")

    @contextmanager
    def _entered(self, config: DictConfig, number: int, root: Path) -> Iterator[None]:
        """Give interpolations what Hydra gives them once the job runs."""
        with open_dict(config), read_write(config.hydra):
            config.output = self._output(root)
            config.hydra.job.num = config.hydra.job.id = number
            config.hydra.runtime.output_dir = self._output((self.hydra_folder or root).absolute())
        with _seen_by_resolvers(config):
            yield


def _refuse_unset(config: DictConfig, written: Any, key: str = "") -> None:
    """Inside a text, OmegaConf would spell a setting that has no value as "None"."""
    if isinstance(written, dict | list):
        for name, value in written.items() if isinstance(written, dict) else enumerate(written):
            _refuse_unset(config, value, f"{key}.{name}".lstrip("."))
    elif isinstance(written, str):
        for found in re.finditer(r"(?<!\\)\$\{(\w[\w.]*)\}", written):
            if found[0] != written and OmegaConf.select(config, found[1], default="") is None:
                raise InputError(f"{key}={written}: {found[1]} has no value. Set it too.")


def _make_hydra(command: str, config_dir: Path | None) -> Hydra:
    make_importable(config_dir)
    version.setbase("1.3")
    path = create_config_search_path(str(config_folder()))
    if config_dir is not None:
        own = f"file://{config_dir.resolve()}"
        path.prepend("command-line", own, SearchPathQuery(provider="schema"))
    return Hydra(command, ConfigLoaderImpl(path))


def _recall(run: Path, command: str) -> str:
    """The override that starts from a run's snapshot, but for its output folder."""
    snapshots = (folder / ".hydra" / "config.yaml" for folder in (run / NOTES / command, run))
    file = next(filter(Path.is_file, (run, *snapshots)), None)
    if not (file and isinstance(config := OmegaConf.load(file), DictConfig)):
        raise InputError(f"--repeat {run}: name a run's folder, or its .hydra/config.yaml.")
    config.output = None
    ConfigStore.instance().store("repeated", config, group="snapshot", package="_global_")
    return "snapshot=repeated"


@contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it, as Hydra expands even an escaped `${` in its name."""
    if "${" not in str(folder):
        yield folder
        return
    with TemporaryDirectory(prefix="pcle-") as temporary:
        link = Path(temporary, "run")
        link.symlink_to(folder, target_is_directory=True)
        yield link


@contextmanager
def _seen_by_resolvers(config: DictConfig) -> Iterator[None]:
    holder = HydraConfig.instance()
    before = holder.cfg
    holder.set_config(config)
    try:
        yield
    finally:
        holder.cfg = before


@contextmanager
def _explained() -> Iterator[None]:
    """Turn Hydra's errors into one line."""
    try:
        yield
    except MissingConfigException as error:
        name, options = error.missing_cfg_file or "", ", ".join(error.options or ["none"])
        message = f"There is no config {name}. The choices are: {options}."
        if name.startswith("hydra/launcher/"):
            message += ' For joblib and submitit, in the checkout: pip install ".[sweep]"'
        raise InputError(message) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = [str(cause).partition("\n")[0] for cause in (error, error.__cause__) if cause]
        message = ": ".join(dict.fromkeys(line.rstrip(".") for line in lines if line))
        raise InputError(message) from None
