"""How measures and methods are named and printed."""

from pcle_torch.pipeline.method import is_control

CONTROL = " (control)"
CONTROLS = "A control only checks the method that it is named after, and is not ranked."
_WORDS = {
    "knn": "neighbour vote:",
    "svm": "SVM:",
    "auc": "AUC",
    "ppv": "PPV",
    "npv": "NPV",
    "brier": "Brier score",
}
_NAMES = {
    "kendall_tau": "Kendall τ-b",
    "kendall_tau_c": "Kendall τ-c",
    "concept_auc": "Concept AUC, median of folds",
    "concept_auc_all_pairs": "Concept AUC, all pairs",
}


def number(value: float | None, absent: str = "undefined") -> str:
    return absent if value is None else f"{value:.3f}"


def cell(value: object) -> str:
    """A table's cell, in a page."""
    if isinstance(value, float):
        return "< 0.001" if 0 < value < 0.0005 else number(value)
    return "undefined" if value is None else str(value)


def percent(share: float) -> str:
    """A probability, which is never shown as certain."""
    return "over 99%" if share > 0.995 else "under 1%" if share < 0.005 else f"{share:.0%}"


def clock(seconds: float) -> str:
    """A time in a recording, as "1:07.5"."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def span(interval: tuple[float, float] | None) -> str:
    return "" if interval is None else f"{interval[0]:.3f} to {interval[1]:.3f}"


def title(measure: str) -> str:
    """`knn_sensitivity:benign` as "Neighbour vote: sensitivity (benign)"."""
    name, _, subject = measure.partition(":")
    text = " ".join(_WORDS.get(word, word) for word in name.removesuffix("_by_patient").split("_"))
    return _NAMES.get(name, text[0].upper() + text[1:]) + (f" ({subject})" if subject else "")


def marked(method: str) -> str:
    """A method's name as it is shown."""
    return method + CONTROL * is_control(method)


def by_patient(measure: str) -> bool:
    return measure.partition(":")[0].endswith("_by_patient")
