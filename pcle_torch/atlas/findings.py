"""The stretches of a recording that clearly have another class than the rest."""

from collections import Counter
from collections.abc import Sequence

import torch

from pcle_torch.atlas.fitted import Fitted
from pcle_torch.atlas.results import Finding, Segment
from pcle_torch.models.disagreement import Disagreement

UNCALIBRATED = (
    "This atlas has not measured how often a stretch disagrees by chance, so a fixed limit was "
    "used. Training measures it, given a classifier and three patients of each class."
)


def usual_class(atlas: Fitted, segments: Sequence[Segment], label: str | None) -> str | None:
    """The class of most of the tissue, in a recording that was called `label`.

    Diseased tissue is never the usual kind in a recording that was called something else.
    """
    areas = Counter[str | None]()
    for segment in segments:
        areas[segment.label] += round(segment.area)
    usual = max(areas, key=areas.__getitem__, default=label)
    return label if usual == atlas.positive else usual


def findings_in(atlas: Fitted, segments: Sequence[Segment], label: str | None) -> list[Finding]:
    """The findings of a recording that was called `label`, those of the diseased class first.

    They are the runs that disagree with it, then any small part that gave it that class.
    """
    found, usual = findings_among(atlas, segments, label), usual_class(atlas, segments, label)
    if usual != label:
        found += [x for x in findings_among(atlas, segments, usual) if x.label == label]
    return sorted(found, key=lambda finding: finding.label != atlas.positive)


def findings_among(atlas: Fitted, segments: Sequence[Segment], label: str | None) -> list[Finding]:
    """The runs of segments that disagree with the class `label`, strongest first.

    Under max pooling only the diseased class is reported: healthy tissue contradicts no answer.
    """
    if label is None or len(segments) < 2:
        return []
    shares = torch.tensor([[x.probabilities[name] for name in atlas.classes] for x in segments])
    shares = atlas.weighed(shares)
    areas = torch.tensor([x.area for x in segments])
    judged = torch.tensor([max(x.area, x.judged_area) for x in segments])
    found = []
    for other, rows in _model(atlas).runs(shares, areas, judged, atlas.classes.index(label)):
        name, own = atlas.classes[other], [segments[row] for row in rows]
        if atlas.settings.classifier.pooling == "max" and name != atlas.positive:
            continue
        most = max(own, key=lambda x: x.probabilities[name])
        own = [x for x in own if x.recording == most.recording]
        found.append(
            Finding(
                start=own[0].start,
                end=own[-1].end,
                label=name,
                probabilities=most.probabilities,
                neighbours=most.neighbours,
                places=[place for x in own for place in x.places],
                segments=[row for row in rows if segments[row].recording == most.recording],
                recording=most.recording,
            )
        )
    return found


def is_calibrated(atlas: Fitted, label: str | None) -> bool:
    """Whether training measured how far the stretches of a class stray."""
    return label is not None and _model(atlas).calibrated(atlas.classes.index(label))


def _model(atlas: Fitted) -> Disagreement:
    step = atlas.plan.straying
    return Disagreement().load_state(atlas.states.get(step.name, {}) if step else {})


def sentence(finding: Finding, label: str | None) -> str:
    """For a finding in a recording that was called `label`."""
    where = "A part of the picture"
    if finding.end:
        where = f"The stretch from {finding.start:.1f} to {finding.end:.1f} s"
    share = finding.probabilities[finding.label]
    cases = ", ".join(f"{x.id} ({x.label or 'unlabelled'})" for x in finding.neighbours[:3])
    contrast = "and so disagrees with the whole. Look at it before you trust the overall class"
    if finding.label == label:
        contrast = "unlike the rest"
    return (
        f"{where} looks {finding.label} ({share:.2f}), {contrast}. "
        f"It is most like {cases or 'no case'}."
    )
