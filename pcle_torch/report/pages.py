"""Self-contained HTML pages. All text is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from pcle_torch.advice import plainly
from pcle_torch.io.files import write_text
from pcle_torch.report import wording
from pcle_torch.report.answer.timeline import AGAINST, FOR, NO_CLASS
from pcle_torch.report.answer.verdict import verdict
from pcle_torch.report.scale_bar import ScaleBar
from pcle_torch.report.stars import Ray

environment = Environment(
    loader=ChoiceLoader([PackageLoader("pcle_torch.report", x) for x in ("templates", "static")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
environment.globals.update(FOR=FOR, AGAINST=AGAINST, NO_CLASS=NO_CLASS)
environment.filters.update(
    number=wording.number,
    marked=wording.marked,
    span=wording.span,
    measure=wording.title,
    cell=wording.cell,
    percent=wording.percent,
    plainly=plainly,
    verdict=verdict,
)


@dataclass(frozen=True)
class Card:
    """One case in a row of a query and its neighbours."""

    title: str
    picture: str | None
    patient: str | None = None
    label: str | None = None
    distance: float | None = None
    star: Sequence[Ray] = ()
    colour: str | None = None
    """Its class's."""
    rulers: Sequence[ScaleBar] = ()


def render(template: str, **values: object) -> str:
    return environment.get_template(template).render(**values)


def write_page(path: Path, template: str, **values: object) -> Path:
    write_text(path, render(template, **values))
    return path
