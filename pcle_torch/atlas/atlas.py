"""The atlas, as users see it: fit, save, load and query."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import fields
from pathlib import Path
from typing import Any

from pcle_torch.atlas import store
from pcle_torch.atlas.answers import answer
from pcle_torch.atlas.examining import examine, examine_mosaics
from pcle_torch.atlas.fitted import Fitted, PathLike
from pcle_torch.atlas.fitting import fit_stages
from pcle_torch.atlas.manifest import read_atlas, write_atlas
from pcle_torch.atlas.results import QueryResult
from pcle_torch.atlas.worklists.batches import Failure, query_each
from pcle_torch.atlas.worklists.suggestions import Suggestion, suggest
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.pipeline.launch import together
from pcle_torch.settings import Settings
from pcle_torch.settings.groups import DataSettings
from pcle_torch.team.cluster import leads


class Atlas(Fitted):
    """The trained model, with the cases that it searches. Make one with `fit` or `load`.

    `len(atlas)` counts its cases.

    Examples:
        >>> Atlas.fit(Cohort.read("cohort"), Settings()).save("atlas")
        >>> Atlas.load("atlas").query("polyp.png", top=5).label
    """

    # For callers that keep a run, such as the web app.
    examine, examine_mosaics, answer = examine, examine_mosaics, answer

    @classmethod
    def fit(cls, cohort: Cohort, settings: Settings | None = None) -> "Atlas":
        """Fit the stages on the whole cohort, and index its cases."""
        settings = deepcopy(settings or Settings())
        settings.check()
        return cls._of(together(fit_stages, cohort, settings))

    def save(self, path: PathLike) -> Path:
        """Write the atlas to a folder, whole or not at all. An atlas already there is replaced.

        A folder with any other content is refused. Of the processes of torchrun or SLURM, only the
        first writes.
        """
        if leads():
            with store.writing(Path(path)) as folder:
                write_atlas(self, folder)
        return Path(path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        device: str = "auto",
        *,
        model: PathLike | None = None,
        allow: str | Sequence[str] | None = None,
    ) -> "Atlas":
        """Open a stored atlas on a device, wherever it was trained. No code in it is run.

        `model` is the folder of the deep view's weights. An atlas with descriptor modules of a
        user's own is refused unless `allow` names each one's `_target_`.
        """
        return cls._of(read_atlas(path, device, model, allow))

    def query(
        self,
        path: Any,
        top: int = 5,
        pixel_size_um: float | None = None,
        *,
        features: Mapping[str, PathLike] | None = None,
        start: float | None = None,
        end: float | None = None,
        mask: Any = None,
        field_um: float | None = None,
        labelled: bool = False,
    ) -> QueryResult:
        """The `top` cases most like a recording, and its estimated class.

        `path` is a file, or frames in memory as `make_mosaics` takes them. The file may be a .npy
        of precomputed features; further `features` are given by name. `start` and `end` choose
        seconds of a video, and `mask` is its field of view, as a path or (H, W).
        `field_um`, the width of that field, gives the scale in place of `pixel_size_um`.
        With `labelled`, only cases that have a label are neighbours.
        """
        run = self.examine(
            [path],
            pixel_size_um,
            features=features,
            start=start,
            end=end,
            mask=mask,
            field_um=field_um,
        )
        return self.answer(run, top, labelled=labelled)[0]

    def query_all(
        self,
        paths: PathLike | Sequence[Any],
        top: int = 5,
        *,
        labelled: bool = False,
        data: DataSettings | None = None,
        **given: Any,
    ) -> list[QueryResult | Failure]:
        """`query` for many recordings or a cases table, with a `Failure` for each that is bad.

        `data` says how tables are read, and `given` are the other arguments of `query`.
        """
        paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        found = query_each(self, paths, top, labelled=labelled, data=data, **given)
        return [each if isinstance(each, Failure) else each[0] for each in found]

    def suggest(self, top: int = 10) -> list[Suggestion]:
        """The `top` unlabelled cases most worth labelling: unsure, and unlike each other."""
        return suggest(self, top)

    @classmethod
    def _of(cls, fitted: Fitted) -> "Atlas":
        return cls(**{field.name: getattr(fitted, field.name) for field in fields(fitted)})
