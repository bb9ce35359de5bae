"""How far an estimated class can be trusted, in the few words that stand beside it."""

from dataclasses import dataclass
from typing import Literal

from pcle_torch.atlas.results import QueryResult, contradiction
from pcle_torch.report.wording import percent

SMALL_REGION = "The box is smaller than the tissue that the atlas judges. Draw a larger one."


@dataclass(frozen=True)
class Verdict:
    trust: Literal["plain", "uncertain", "unreliable"]
    reasons: list[str]
    """Why it is not plain. Findings speak for themselves."""
    dissent: list[str]
    """The other classes that findings have."""
    outweighed: str | None
    """Why the class that is called is not the most probable one."""
    shares: list[tuple[str, float]]
    """The class that is called, then the others from the most probable."""


def verdict(result: QueryResult) -> Verdict:
    """For a result that has a class."""
    shares = sorted(result.probabilities.items(), key=lambda x: (x[0] != result.label, -x[1]))
    grave = ["This is unlike the cases in the atlas."] if result.unfamiliar else []
    grave += [SMALL_REGION] if SMALL_REGION in result.warnings else []
    mild = [f"None of the nearest cases is {result.label}."] if contradiction(result) else []
    outweighed = _outweighed(result, shares)
    dissent = list(dict.fromkeys(x.label for x in result.findings if x.label != result.label))
    doubted = mild or dissent or outweighed
    return Verdict(
        "unreliable" if grave else "uncertain" if doubted else "plain",
        grave + mild,
        dissent,
        outweighed,
        shares,
    )


def _outweighed(result: QueryResult, shares: list[tuple[str, float]]) -> str | None:
    (called, own), (likeliest, most) = shares[0], max(shares, key=lambda x: x[1])
    if own >= most:
        return None
    text = f"Called {called}, although {likeliest} is more probable ({percent(most)})."
    if result.threshold is None:
        return f"{text} The atlas has few {called} cases, and would otherwise miss them."
    limit = f"{100 * result.threshold:.3g}%"
    if own >= result.threshold:
        return f"{text} This atlas is set to call {called} from {limit} on, so as to miss fewer."
    return f"{text} This atlas is set to call {likeliest} only from {limit} on."
