"""Correcting the labels and concepts of a stored atlas's cases."""

from dataclasses import replace
from pathlib import Path

from pcle_torch.atlas import store
from pcle_torch.atlas.atlas import Atlas
from pcle_torch.atlas.edits.corrections import corrected
from pcle_torch.atlas.edits.outcome import Edit, learned_from_labels
from pcle_torch.atlas.edits.refitting import svm_obstacle, trained_count, with_new_svm
from pcle_torch.atlas.fitted import PathLike
from pcle_torch.atlas.manifest import write_atlas
from pcle_torch.errors import InputError
from pcle_torch.settings import Settings


def relabel(atlas: PathLike, table: PathLike, settings: Settings | None = None) -> Edit:
    """Give cases the labels, fine labels and concepts in a table, all or none, and refit the SVM.

    Of `settings`, the `data` keys say how to read the table, and `device`, `deep.folder` and
    `allow` how to open the atlas.
    """
    folder, settings = store.locate(atlas), settings or Settings()
    with store.writing(folder):
        old = Atlas.load(folder, settings.device, model=settings.deep.folder, allow=settings.allow)
        held, fixed = old.index.cases, old.plan.diagnosis is not None
        cases, warnings = corrected(held, Path(table), settings.data, old.classes, fixed=fixed)
        rows = [row for row, case in enumerate(cases) if case != held[row]]
        edit = Edit([cases[row].id for row in rows], warnings=warnings)
        classes = tuple(sorted({case.label for case in cases if case.label}))
        new = replace(
            old, classes=old.classes if fixed else classes, index=replace(old.index, cases=cases)
        )
        pairs = [(held[row], cases[row]) for row in rows if row < trained_count(old)]
        if any((a.label, a.fine_labels) != (b.label, b.fine_labels) for a, b in pairs):
            if fixed and (why := svm_obstacle(new)):
                raise InputError(
                    f"{folder}: the SVM cannot learn these labels, because {why}. Correct the "
                    "cohort's table, and train again. Nothing was changed."
                )
            edit.stale += learned_from_labels(old)
            edit.stale += ["the limits for findings in a video"] if old.plan.straying else []
            new = with_new_svm(new, edit)
        if old.concepts and any(a.concepts != b.concepts for a, b in pairs):
            edit.stale.append("the concept scores")
        if rows:
            write_atlas(new, folder)
        store.tidy(folder)
    return edit
