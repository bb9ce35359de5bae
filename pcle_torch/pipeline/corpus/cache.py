"""A folder of results that are fitted to no data, keyed by content, settings and version.

Entries are written whole, so concurrent runs can share the folder. One that is missing or damaged
reads as absent and is computed again.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.io.files import write_bytes, write_json
from pcle_torch.io.scratch import Scratch
from pcle_torch.pipeline.corpus.leases import Lease
from pcle_torch.team.sharing import by_first


def cache_folder(setting: str) -> Path:
    """The folder that the `cache` setting names."""
    if setting == "auto":
        return Path(os.environ.get("PCLE_CACHE") or user_cache_path("pcle_torch"))
    return Path(setting).expanduser()


class Cache:
    """Tensors and JSON by key. With no folder, entries last as long as this object.

    With a limit, the folder is pruned to it now, as it grows, and when this object goes.
    """

    def __init__(self, setting: str | None, limit_bytes: float | None = None) -> None:
        if setting is None:
            self._scratch = Scratch()
            own = str(self._scratch.path)
            shared = by_first(lambda: own)  # another node may not see it
            setting, limit_bytes = shared if Path(shared).is_dir() else own, None
        self.folder = cache_folder(setting) / "entries"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds patients' images
            self._lease = None if limit_bytes is None else Lease(self.folder, limit_bytes)
        except OSError as error:
            raise InputError(
                f"cache: cannot create {self.folder} ({error.strerror}). "
                "Name another folder with cache=DIR, or use cache=null."
            ) from None

    def tensors(self, key: str, rows: int | None = None) -> dict[str, Tensor] | None:
        """An entry's tensors, or only their first `rows` rows."""
        path = self._path(key, "safetensors")
        try:
            with safe_open(path, "pt") as file:
                found = {name: file.get_tensor(name)[:rows].clone() for name in file.keys()}  # noqa: SIM118
            os.utime(path)
        except (OSError, RuntimeError, SafetensorError):
            return None
        return found

    def put_tensors(self, key: str, tensors: Mapping[str, Tensor]) -> None:
        # `save_file` would write a draft of its own, which a kill leaves behind for good.
        content = save({name: x.cpu().contiguous() for name, x in tensors.items()})
        write_bytes(self._path(key, "safetensors"), content)
        if self._lease:
            self._lease.grew(sum(value.nbytes for value in tensors.values()))

    def record(self, key: str) -> Any:
        path = self._path(key, "json")
        try:
            os.utime(path)
            return json.loads(path.read_bytes())
        except (OSError, ValueError):
            return None

    def put_record(self, key: str, record: object) -> None:
        write_json(self._path(key, "json"), record)

    def _path(self, key: str, suffix: str) -> Path:
        if self._lease:
            self._lease.claim(key)
        return self.folder / f"{key}.{suffix}"


class MemoryCache(Cache):
    """For one small query: its entries never reach a disk."""

    def __init__(self) -> None:
        self._tensors: dict[str, Mapping[str, Tensor]] = {}
        self._records: dict[str, object] = {}

    def tensors(self, key: str, rows: int | None = None) -> dict[str, Tensor] | None:
        found = self._tensors.get(key)
        return None if found is None else {name: x[:rows].cpu() for name, x in found.items()}

    def put_tensors(self, key: str, tensors: Mapping[str, Tensor]) -> None:
        self._tensors[key] = tensors

    def record(self, key: str) -> Any:
        return self._records.get(key)

    def put_record(self, key: str, record: object) -> None:
        self._records[key] = record
