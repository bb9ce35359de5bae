"""Why two runs cannot be compared patient by patient."""

from pcle_torch.errors import listing
from pcle_torch.evaluation.ranking.runs import StoredRun


def other_cases(a: StoredRun, b: StoredRun) -> str | None:
    start = f"{a.name} and {b.name} were scored on different cases"
    if only := [
        f"only {one.name} has {listing(ids, ', ', 3)}"
        for one, other in ((a, b), (b, a))
        if (ids := [name for name in one.cases if name not in other.cases])
    ]:
        return f"{start}: {'; '.join(only)}."
    for place, what in enumerate(("patient", "label")):
        if ids := [name for name in a.cases if a.cases[name][place] != b.cases[name][place]]:
            first, second = (repr(x) if (x := r.cases[ids[0]][place]) else "empty" for r in (a, b))
            more = f", and {len(ids) - 1} more differ" if ids[1:] else ""
            return (
                f"{start}: the {what} of {ids[0]} is {first} in {a.name} "
                f"and {second} in {b.name}{more}."
            )
    return None


def other_folds(a: StoredRun, b: StoredRun) -> str | None:
    """For runs on the same cases."""
    first, second = a.split(), b.split()
    if first == second:
        return None
    text = f"{a.name} and {b.name} have different folds: {_protocol(a)} against {_protocol(b)}."
    for own, theirs in zip(first, second, strict=False):
        if own != theirs:
            case = list(a.cases)[min(own - theirs)[0]]
            return f"{text} The case {case} is held out with other cases."
    return text


def _protocol(run: StoredRun) -> str:
    protocol, seed = run.metrics["protocol"], run.metrics["settings"]["seed"]
    name, folds, repeats = (protocol[key] for key in ("name", "folds", "repeats"))
    if name == "outside":
        return "an outside cohort scored with atlas="
    drawn = f", protocol.repeats={repeats}, seed={seed}" if name == "kfold" else ""
    return f"protocol={name} ({folds // repeats} folds{drawn})"
