"""Self-contained HTML pages. All text is escaped."""

from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from pcle_torch.data.files import write_text
from pcle_torch.report import wording

_pages = Environment(
    loader=PackageLoader("pcle_torch.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_pages.filters.update(number=wording.number, span=wording.span, measure=wording.title)


@dataclass(frozen=True)
class Card:
    """One case in a row of a query and its neighbours."""

    title: str
    picture: str | None
    patient: str | None = None
    label: str | None = None
    distance: float | None = None


def write_page(path: Path, template: str, **values: object) -> Path:
    write_text(path, _pages.get_template(template).render(**values))
    return path
